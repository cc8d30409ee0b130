"""Signal handlers, so that SIGTERM from Slurm or `kill` runs the same cleanup as Ctrl-C."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator


@contextlib.contextmanager
def handle_signals(numbers: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    """Install `handler` during the block, on the main thread only. An ignored signal, as under nohup, stays ignored."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as stack:
        for number in numbers:
            if is_main_thread and signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def exit_on_sigterm() -> contextlib.AbstractContextManager[None]:
    """Raise `SystemExit` on SIGTERM. The default action skips `finally`, which leaks temporary files and Slurm jobs."""
    return handle_signals([signal.SIGTERM], lambda number, frame: sys.exit(128 + number))
