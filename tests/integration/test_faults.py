"""Commands that are interrupted, or hit a full disk, a read-only directory or a full GPU, and are then rerun."""

import errno
import itertools
import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import torch
from cli_runner import PREDICT, SFGANS, TRAIN, ForkedCommand, create_environment, get_error_output, snapshot_directory

from sfgans_core import Generator, SfgansError
from sfgans_core.cache import Cache
from sfgans_core.errors import translate_system_errors
from sfgans_core.experiments.results import Setup
from sfgans_core.experiments.trial import Trial
from sfgans_core.training.checkpoints import Checkpoints
from sfgans_core.utils.files import write_bytes, write_lines

CPU_FLOAT32 = "--device cpu --precision float32"
FIT = f"fit data/gtea --split 1 --steps 2 {CPU_FLOAT32} --out OUT/g"
ENCODE = f"encode ../g.safetensors data/gtea/features OUT {CPU_FLOAT32}"
DISK_FULL = OSError(errno.ENOSPC, "No space left on device")
OUT_OF_MEMORY = torch.cuda.OutOfMemoryError(
    "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity"
)


def hash_directory(directory):
    return {
        os.path.relpath(path, directory): digest for path, digest in snapshot_directory(directory, ignoring=()).items()
    }


def signal_at_rename(count, signal_number):
    """Raise `signal_number` at rename number `count`, when a temporary file is complete but not yet renamed."""
    rename, calls = Path.replace, itertools.count(1)

    def signal_then_rename(source, target):
        if next(calls) == count:
            signal.raise_signal(signal_number)
        return rename(source, target)

    Path.replace = signal_then_rename


def create_raising_function(error):
    def raise_error(*arguments, **keywords):
        raise error

    return raise_error


@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda signal_number: signal_number.name
)
@pytest.mark.parametrize(("line", "rename"), [(FIT, 3), (ENCODE, 1)], ids=["fit", "encode"])
def test_after_a_signal_the_same_command_gives_the_same_files_and_no_others(project, line, rename, signal_number):
    project.sfgans(line.replace("OUT", "uninterrupted"))
    is_killed = signal_number == signal.SIGKILL
    result = ForkedCommand(line, lambda: signal_at_rename(rename, signal_number)).wait(
        -signal_number if is_killed else 128 + signal_number
    )
    assert "Traceback" not in result.stderr and bool(list(Path("OUT").rglob("*.partial"))) == is_killed
    assert not [path for path in Path("OUT").glob("[!.]*") if path.is_file()]
    assert ("Resuming" in ForkedCommand(line).wait().stderr) == (line == FIT)
    assert hash_directory("OUT") == hash_directory("uninterrupted")


def test_only_abandoned_temporary_files_are_removed(tmp_path):
    def start_writing():
        signal_at_rename(1, signal.SIGSTOP)
        write_bytes(tmp_path / "slow", b"")

    writer = ForkedCommand("--help", start_writing)
    os.waitpid(writer.process.pid, os.WUNTRACED)
    old, recent, user_file = (tmp_path / f".{name}.partial" for name in ("sfgans-far-1-a", "sfgans-far-1-b", "mine"))
    for path in (old, recent, user_file):
        path.touch()
    for path in (old, user_file):
        os.utime(path, (0, 0))
    write_bytes(tmp_path / "new", b"")
    os.kill(writer.process.pid, signal.SIGCONT)
    writer.wait()
    assert set(tmp_path.iterdir()) == {recent, user_file, tmp_path / "new", tmp_path / "slow"}


@pytest.mark.parametrize(
    "line",
    [FIT, ENCODE, f"run --out OUT --steps 2 {CPU_FLOAT32} -- {TRAIN}", "compare data/gtea --out OUT --device cpu"],
    ids=lambda line: line.split()[0],
)
def test_a_full_disk_is_one_message_that_names_the_path(project, line):
    def fill_disk():
        limit = 300 if line.startswith("compare") else 1200  # the message itself goes to a file
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    message = get_error_output(ForkedCommand(line, fill_disk).wait(1))
    assert "Cannot write" in message and "OUT" in message and not list(project.root.rglob("*.partial"))
    if not line.startswith("compare"):
        project.sfgans(line)


def test_a_file_name_that_is_not_utf8_is_reported(tmp_path):
    with pytest.raises(SfgansError, match=r"caf\\udce9.* is not UTF-8"):
        write_lines(tmp_path / "list", ["plain.txt", os.fsdecode(b"caf\xe9.txt")])


def test_a_finished_run_survives_an_overwrite_on_a_full_disk(project, monkeypatch):
    directory = project.folder(project.run("--original"))
    before = hash_directory(directory)
    with monkeypatch.context() as patch:
        patch.setattr("sfgans_core.supervisor.request_handler.write_script", create_raising_function(DISK_FULL))
        assert "No space left" in project.run_expecting_error("--original --overwrite")
    assert hash_directory(directory) == before
    project.run("--original --overwrite")


def test_read_only_data_and_cache_serve_a_run(project):
    project.run("", f"{TRAIN} --width=1")
    max(Cache().directory.iterdir(), key=os.path.getsize).unlink()
    unprivileged_prefix = (
        ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    )  # Root ignores permissions.
    if unprivileged_prefix and not (
        shutil.which("setpriv") and subprocess.run([*unprivileged_prefix, "true"]).returncode == 0
    ):
        pytest.skip("root ignores file permissions, and setpriv cannot drop that capability")
    directories = [project.data.parent, Cache().directory]
    subprocess.run(["chmod", "-R", "a-w", *directories], check=True)
    before = list(map(hash_directory, directories))
    line = f"run --generator {project.generator} --no-sample {CPU_FLOAT32} -- {TRAIN}"
    result = subprocess.run(
        [*unprivileged_prefix, *SFGANS, *line.split()], env=create_environment(), capture_output=True, text=True
    )
    subprocess.run(["chmod", "-R", "u+w", *directories], check=True)
    assert result.returncode == 0, result.stderr
    project.assert_encoded(project.read_received(result)[0])
    assert list(map(hash_directory, directories)) == before


@pytest.mark.parametrize(
    "error",
    [OUT_OF_MEMORY, RuntimeError("CUDA error: out of memory\nCompile with"), MemoryError()],
    ids=lambda error: type(error).__name__,
)
def test_each_out_of_memory_error_is_one_line(error):
    with pytest.raises(SfgansError, match=r"^Out of memory \([^\n]+\). Free some[^\n]*$"), translate_system_errors():
        raise error


def test_an_internal_error_is_not_translated():
    with pytest.raises(RuntimeError, match="shapes"), translate_system_errors():
        raise RuntimeError("shapes differ")


@pytest.mark.parametrize("line", [FIT, f"run --steps 2 {CPU_FLOAT32} -- {TRAIN}"], ids=["fit", "run"])
def test_a_fit_that_runs_out_of_memory_resumes(project, monkeypatch, line):
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "prune_weights", create_raising_function(OUT_OF_MEMORY))
        assert "Out of memory (CUDA" in get_error_output(project.sfgans(line, status=1))
    assert "Resuming" in project.sfgans(line).stderr


@pytest.mark.parametrize("method", ["__init__", "write_encoded"])
def test_a_run_whose_encoder_runs_out_of_memory_reports_it_once(project, monkeypatch, method):
    project.run()
    with monkeypatch.context() as patch:
        patch.setattr(Generator, method, create_raising_function(OUT_OF_MEMORY))
        assert "Out of memory" in project.run_expecting_error("", PREDICT)
    project.run("", PREDICT)


def test_a_trial_that_runs_out_of_memory_is_a_failure_with_that_reason(project, monkeypatch):
    unset = dict.fromkeys(["adapter", "epochs", "arch", "protocol"])
    given = {"data": str(project.data), "command": TRAIN.split(), "cwd": str(project.root), "overrides": {}}
    setup = Setup(**unset, **given, steps=2, all_data=False, precision="float32")
    trial = Trial(project.root / "c", setup, "encoded:1", "1", 1, setup.command, "cpu")
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "prune_weights", create_raising_function(OUT_OF_MEMORY))
        trial.run_and_save_result()
    assert trial.read_result().status == "failed" and trial.read_result().error.startswith("Out of memory")
    trial.run_and_save_result()
    assert trial.read_result().status == "finished"


def test_a_script_that_would_overwrite_the_users_results_is_rejected_before_the_fit(project):
    project.write("results/gtea/split_1/video_00", "the baseline")
    project.edit("main.py", "lr = 0.5", f"lr = 0.5; results_dir = '{project.root}/results/' + args.dataset")
    assert "main.py, line 25, names" in project.run_expecting_error("--steps 2")
    assert not Path("sfgans-runs").exists()


def test_an_absolute_output_elsewhere_is_reported_first_and_other_paths_are_not(project):
    project.write("models/backbone.pt", "weights")
    paths = ["/results/", f"{project.root}/models/backbone.pt", f"{project.root.parent}/external/models/"]
    project.edit("main.py", "lr = 0.5", f"lr = 0.5; paths = {paths}")
    stderr = project.run("--original").stderr
    assert stderr.count("not isolated") == 1 and f"{paths[2]}. Files written" in stderr.splitlines()[0]


def test_the_server_sends_nothing_but_the_declared_features(project):
    shutil.copy("data/gtea/features/video_00.npy", "data/gtea/other.npy")
    script = """
        import os
        from sfgans_client import exchange_message

        def is_served(name, real_path):
            status = os.stat(real_path)
            request = dict(kind="load", path=os.getcwd() + "/data/gtea/" + name, job=None, pid=os.getpid())
            request["identity"] = [status.st_dev, status.st_ino]
            return exchange_message(os.environ["SFGANS_SOCKET"], request)[1] is not None

        assert is_served("features/video_00.npy", "data/gtea/features/video_00.npy")
        for name in ("other.npy", "features/../other.npy", "features/video_00.npy"):
            assert not is_served(name, "data/gtea/other.npy"), name
    """
    project.write("any.py", script)
    project.run("--adapter none --data data/gtea --split 1", "python any.py")
