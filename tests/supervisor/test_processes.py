"""Signals, the terminal, and concurrent runs."""

import os
import pty
import shlex
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from cli_runner import PREDICT, SFGANS, TRAIN, ForkedCommand, create_environment, wait_until

from sfgans_core.runs.manifest import Run
from sfgans_core.supervisor.process.reaper import ProcessTree, is_running

SLEEPING_CODE = (
    "import time; print('pid', os.getpid(), os.environ['SFGANS_SOCKET'], flush=True); time.sleep(120)\nlr = 0.5"
)


def start_sfgans(line, **streams):
    return subprocess.Popen([*SFGANS, *shlex.split(line)], env=create_environment(), text=True, **streams)


@pytest.fixture
def sleeping_run(project):
    """A run whose script, under a shell, has started and sleeps."""
    project.edit("main.py", "lr = 0.5", SLEEPING_CODE)
    with start_sfgans(f"run --original -- bash -c '{TRAIN}; exit $?'", stdout=subprocess.PIPE) as supervisor:
        _, pid, socket = supervisor.stdout.readline().split()
        yield supervisor, int(pid), Path(socket)
        supervisor.kill()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_process_and_the_command_works_again(project, sleeping_run, signal_number):
    supervisor, script_pid, socket = sleeping_run
    supervisor.send_signal(signal_number)
    assert supervisor.wait() == (-signal_number if signal_number == signal.SIGKILL else 128 + signal_number)
    assert wait_until(lambda: not is_running(script_pid) and not socket.parent.exists())
    project.edit("main.py", SLEEPING_CODE, "lr = 0.5")
    project.run("--original")


def test_a_killed_script_gives_its_status_and_an_unfinished_run(project, sleeping_run):
    supervisor, script_pid, _ = sleeping_run
    psutil.Process(script_pid).kill()
    assert supervisor.wait() == 137
    assert Run.from_directory(next(Path("sfgans-runs").glob("gtea*"))).record.status == "unfinished"


def test_a_run_in_training_is_private_and_locked(project, sleeping_run):
    assert sleeping_run[2].parent.stat().st_mode & 0o077 == 0
    assert "Another process is training" in project.run_expecting_error("--original --overwrite")


def test_a_finished_run_survives_a_killed_overwrite(project):
    output_path = project.folder(project.run("--original")) / "models/gtea/split_1/train.npz"
    project.edit("main.py", "lr = 0.5", SLEEPING_CODE)
    with start_sfgans(f"run --original --overwrite -- {TRAIN}", stdout=subprocess.PIPE) as supervisor:
        script_pid = int(supervisor.stdout.readline().split()[1])
        supervisor.kill()
    assert wait_until(lambda: not is_running(script_pid))
    project.edit("main.py", SLEEPING_CODE, "lr = 0.5")
    assert "not finished" not in project.run("--original", PREDICT).stderr and output_path.exists()
    assert "holds a finished run" in project.run_expecting_error("--original")


def test_a_script_that_outlives_its_shell_may_save_a_checkpoint(project):
    # It saves only after its shell has exited, and loads a video first, so the server must still answer.
    project.edit(
        "main.py",
        "lr = 0.5",
        "import signal, time\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]); shell = os.getppid(); print(flush=True)\n"
        "signal.sigwait([signal.SIGTERM])\n"
        "while os.getppid() == shell: time.sleep(0.01)\n"
        "np.save('checkpoint', np.load('data/gtea/features/video_00.npy')); raise SystemExit",
    )
    with start_sfgans(f"run --original -- bash -c '{TRAIN}; exit $?'", stdout=subprocess.PIPE) as supervisor:
        supervisor.stdout.readline()
        supervisor.terminate()
        assert supervisor.wait() == 143
        (run_directory,) = Path("sfgans-runs").glob("gtea*")
        assert (run_directory / "checkpoint.npy").exists() and Run.from_directory(
            run_directory
        ).record.status == "unfinished"


def test_the_workers_of_a_killed_script_end_even_if_they_ignore_sigterm(project):
    worker = "subprocess.Popen(['sh', '-c', 'trap : TERM; echo $$; while :; do sleep 0.1; done'])"
    project.edit("main.py", "lr = 0.5", f"import subprocess; {worker}.wait()")
    with start_sfgans(f"run --original -- {TRAIN}", stdout=subprocess.PIPE) as supervisor:
        worker = psutil.Process(int(supervisor.stdout.readline()))
        parent = worker.parent()
        parent.kill()
        assert wait_until(lambda: not psutil.pid_exists(parent.pid))
        supervisor.kill()  # Avoids waiting for the termination timeout.
    assert wait_until(lambda: not is_running(worker.pid))


def test_an_orphan_in_a_session_of_its_own_stays_in_the_process_tree():
    with subprocess.Popen(["sh", "-c", "setsid sleep 120 & echo $!; wait"], stdout=subprocess.PIPE) as parent:
        orphan, tree = int(parent.stdout.readline()), ProcessTree(parent.pid)
        tree.poll_processes()
        parent.kill()
    tree.send_signal(signal.SIGKILL)
    assert wait_until(lambda: not is_running(orphan))


def test_the_script_owns_the_terminal(project):
    # It waits in short sleeps: a Ctrl-C between input()'s prompt and its read would leave that read blocked.
    sleep_code = "print('again: ', flush=True); import time; [time.sleep(0.05) for _ in range(1200)]"
    project.edit("main.py", "lr = 0.5", f"print('tty', os.isatty(1), input('type: ').upper()); {sleep_code}")
    pid, terminal = pty.fork()
    if pid == 0:
        os.execve(SFGANS[0], [*SFGANS, "run", "--original", "--", *TRAIN.split()], create_environment())
    output = b""
    for prompt, keys in ((b"type: ", b"hello\n"), (b"again: ", b"\x03"), (b"Train failed", b"")):
        while prompt not in output:
            output += os.read(terminal, 4096)
        os.write(terminal, keys)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 130
    assert b"tty True HELLO" in output and output.count(b"KeyboardInterrupt") == 1
    os.close(terminal)


def test_eight_concurrent_runs_fit_their_generator_once_and_share_the_cache(project):
    options = "--steps 2 --no-sample --device cpu --precision float32"
    runs = [ForkedCommand(f"run {options} --seed {seed} -- {TRAIN}") for seed in range(8)]
    results = [run.wait() for run in runs]
    assert sum("fitted now" in run.stderr for run in results) == 1
    (generator,) = Path("sfgans-runs/generators").glob("[!.]*")
    for run in results:
        project.assert_encoded(project.read_received(run)[0], generator=generator)
    assert not list(project.root.rglob("*.partial"))
