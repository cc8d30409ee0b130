"""Progress on stderr: a bar in a terminal, and periodic lines in a log file."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import Progress

FIRST_LOG_DELAY_SECONDS = 2.0
LOG_INTERVAL_SECONDS = 20.0


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(1, round(seconds))} s"
    return f"{round(seconds / 60)} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


@contextlib.contextmanager
def track_progress(label: str, total: int, done: int = 0, *, show: bool = True) -> Iterator[Callable[[str], None]]:
    """Yield a function to call after each unit of work, with a note to show beside the count."""
    if not show:
        yield lambda note: None
    elif sys.stderr.isatty():
        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(label, total=total, completed=done)
            yield lambda note: bar.update(task, advance=1, description=f"{label} {note}")
    else:
        yield _ProgressLogger(label, total, done).log_step


class _ProgressLogger:
    def __init__(self, label: str, total: int, done_count: int) -> None:
        self.label, self.total, self.done_count, self.initial_count = label, total, done_count, done_count
        self.start_time = time.monotonic()
        self.next_log_time = self.start_time + FIRST_LOG_DELAY_SECONDS

    def log_step(self, note: str) -> None:
        self.done_count += 1
        if (now := time.monotonic()) >= self.next_log_time:
            self.next_log_time = now + LOG_INTERVAL_SECONDS
            seconds = (now - self.start_time) / (self.done_count - self.initial_count) * (self.total - self.done_count)
            line = f"{self.label}: {self.done_count}/{self.total}, about {format_duration(seconds)} left. {note}"
            print(line.rstrip(), file=sys.stderr, flush=True)
