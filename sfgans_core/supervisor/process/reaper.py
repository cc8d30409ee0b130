"""A process that outlives a killed supervisor, to terminate its command and remove its socket.

It reads a one-byte signal number from stdin, forwards it to the process tree, and waits up to `TERMINATION_TIMEOUT`.
On EOF, which the supervisor's death also causes, it sends SIGKILL to the process tree.
"""

import contextlib
import os
import select
import shutil
import signal
import sys
import time

import psutil

MIN_POLL_INTERVAL = 0.25
MAX_CPU_FRACTION = 0.01
"""The fraction of one core that polling may use. A poll takes longer on a machine with many processes."""
TERMINATION_TIMEOUT = 30.0
"""In seconds. Slurm gives a job the same time to save a checkpoint."""


def is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


class ProcessTree:
    """A process, the group that it leads, and each descendant that was ever seen, orphans included."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._processes: set[psutil.Process] = set()
        with contextlib.suppress(psutil.Error):
            self._processes.add(psutil.Process(pid))

    def poll_processes(self) -> set[psutil.Process]:
        """Add new descendants, drop exited processes, and return the running ones."""
        running: set[psutil.Process] = set()
        for process in sorted(self._processes, key=lambda process: process.pid):  # usually parents first
            with contextlib.suppress(psutil.Error):
                if process not in running and process.is_running():  # False if the pid was reused.
                    running |= {process, *process.children(recursive=True)}
        self._processes = {process for process in running if is_running(process.pid)}
        return self._processes

    def adopt_process_group(self) -> None:
        """Add the members of the process group, which include processes orphaned between two polls."""
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getpgid(pid) == self._pid:
                    self._processes.add(psutil.Process(pid))

    def send_signal(self, signal_number: int) -> None:
        """Signal each process of the tree exactly once."""
        for process in self.poll_processes():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getpgid(process.pid) != self._pid:
                    process.send_signal(signal_number)
        with contextlib.suppress(OSError):
            os.killpg(self._pid, signal_number)


def _wait_for_stdin(timeout: float) -> bool:
    return bool(select.select([0], [], [], timeout)[0])


def _reap_process_tree(pid: int, temporary_directory: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm sends it to every process of a job.
    tree = ProcessTree(pid)
    interval = MIN_POLL_INTERVAL
    while not _wait_for_stdin(interval):
        start_time = time.process_time()
        tree.poll_processes()
        interval = max(MIN_POLL_INTERVAL, (time.process_time() - start_time) / MAX_CPU_FRACTION)
    if message := os.read(0, 1):
        tree.adopt_process_group()
        tree.send_signal(message[0])
        deadline = time.monotonic() + TERMINATION_TIMEOUT
        while tree.poll_processes() and time.monotonic() < deadline and not _wait_for_stdin(0.02):
            pass
    tree.send_signal(signal.SIGKILL)
    if _wait_for_stdin(0):
        shutil.rmtree(temporary_directory, ignore_errors=True)


if __name__ == "__main__":
    _reap_process_tree(int(sys.argv[1]), sys.argv[2])
