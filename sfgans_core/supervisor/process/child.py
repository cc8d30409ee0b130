"""The wrapped command as a child process: terminal ownership, signal forwarding and termination."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ...errors import SfgansError
from ...utils.signals import handle_signals
from . import reaper

TERMINATION_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
FORWARDED_SIGNALS = (*TERMINATION_SIGNALS, signal.SIGUSR1, signal.SIGUSR2)


class ChildProcess:
    """A command that receives the supervisor's signals and does not outlive it.

    On a terminal it stays in the supervisor's process group, so that Ctrl-C, Ctrl-Z and `pdb` work as usual.
    Otherwise it leads a new process group, so that it receives each signal once.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], temporary_directory: Path) -> None:
        self.termination_signal: int | None = None
        self._interruptible = False
        try:
            self._process = subprocess.Popen(
                command, env=environment, close_fds=False, start_new_session=_get_foreground_group() is None
            )
        except OSError as error:
            raise SfgansError(f"Cannot run {command[0]}: {error.strerror}.") from None
        self.pid = self._process.pid
        self._reaper = subprocess.Popen(
            [sys.executable, "-m", reaper.__name__, str(self.pid), str(temporary_directory)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            cwd=temporary_directory,
            start_new_session=True,
        )
        self._signal_handlers = contextlib.ExitStack()
        self._signal_handlers.enter_context(handle_signals(FORWARDED_SIGNALS, self._forward_signal))

    def get_status(self) -> int | None:
        """Return the exit status, 128 + N after signal N, or None while the command runs."""
        return_code = self._process.poll()
        return 128 - return_code if return_code is not None and return_code < 0 else return_code

    @contextlib.contextmanager
    def allow_interrupts(self) -> Iterator[None]:
        """Raise KeyboardInterrupt on a termination signal, so that it also stops a long operation such as a fit."""
        self._interruptible = True
        try:
            yield
        finally:
            self._interruptible = False

    def request_termination(self) -> None:
        """Signal the remaining processes of a failed command. Poll `has_terminated` for their exit."""
        assert self._reaper.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            # A second SIGTERM could interrupt the checkpoint write that the first one started.
            self._reaper.stdin.write(bytes([0 if self.termination_signal == signal.SIGTERM else signal.SIGTERM]))

    def has_terminated(self) -> bool:
        return self._reaper.poll() is not None

    def close(self) -> None:
        with self._signal_handlers:
            if self.get_status() == 0:
                self._send_signal(signal.SIGTERM)  # Deliberately detached processes keep running.
                self._reaper.kill()
            else:
                self._send_signal(signal.SIGKILL)
            self._reaper.communicate()
            self._process.wait()

    def _send_signal(self, signal_number: int) -> None:
        reaper.ProcessTree(self.pid).send_signal(signal_number)

    def _forward_signal(self, signal_number: int, frame: object) -> None:
        is_from_terminal = signal_number in (signal.SIGINT, signal.SIGQUIT) and _get_foreground_group() == os.getpgrp()
        if not is_from_terminal:  # The terminal signals the whole process group itself.
            self._send_signal(signal_number)
        if signal_number in TERMINATION_SIGNALS:
            self.termination_signal = signal_number
            if self._interruptible:
                raise KeyboardInterrupt


def _get_foreground_group() -> int | None:
    """Return the foreground process group of the controlling terminal, or None without a terminal."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno())
    except OSError:
        return None
