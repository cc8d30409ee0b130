"""Finds scripts that a wrapped shell has started with the hook disabled."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import psutil

from ...plugins.python_command import PythonCommand, is_python, parse_python
from .reaper import MAX_CPU_FRACTION, ProcessTree

MIN_POLL_INTERVAL = 0.05


class HookMonitor:
    def __init__(self, pid: int, requires_hook: Callable[[PythonCommand], bool]) -> None:
        self._tree, self._requires_hook = ProcessTree(pid), requires_hook
        self._next_poll_time = 0.0
        self._unhooked_pids: set[int] = set()

    def poll_processes(self) -> str | None:
        """If a poll is due and finds an unhooked script, kill it and return the error message."""
        if time.monotonic() < self._next_poll_time:
            return None
        start_time, previous_pids, self._unhooked_pids = time.thread_time(), self._unhooked_pids, set()
        for process in self._tree.poll_processes():
            with contextlib.suppress(psutil.Error):
                if error := self._find_hook_error(process):
                    # Two polls must agree, because a process has an empty environment while it starts or exits.
                    if process.pid in previous_pids:
                        process.kill()
                        return error
                    self._unhooked_pids.add(process.pid)
        interval = 0 if self._unhooked_pids else (time.thread_time() - start_time) / MAX_CPU_FRACTION
        self._next_poll_time = time.monotonic() + max(MIN_POLL_INTERVAL, interval)
        return None

    def _find_hook_error(self, process: psutil.Process) -> str | None:
        argv = process.cmdline()
        if not (argv and is_python(argv[0])):
            return None
        python = parse_python(argv, Path(process.cwd()))
        python = replace(python, script=python.script or python.get_local_module_file())
        obstacle = python.find_hook_obstacle(process.environ())
        if obstacle and self._requires_hook(python):
            return f"{python.script} was stopped, since it would have read the original features: {obstacle}"
        return None
