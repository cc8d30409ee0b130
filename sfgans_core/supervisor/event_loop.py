"""`sfgans run`: starts a command, serves its requests until it ends, and reports the outcome."""

import contextlib
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import SfgansError, log, translate_system_errors
from ..plugins.python_command import PythonCommand, create_hooked_environment, find_python
from ..runs.lock import restore_overwritten_runs
from ..serving.server import Server
from ..utils.nvidia_smi import select_shareable_device
from .options import RunOptions
from .process.child import ChildProcess
from .process.hook_monitor import HookMonitor
from .request_handler import RequestHandler
from .summary import format_summary


@dataclass(frozen=True)
class Outcome:
    status: int
    """The command's exit status, or 1 if it succeeded but sfgans found an error."""
    folders: list[Path]
    """The run directories that the command used."""
    predictions: list[Path]
    errors: list[str]


def run(command: Sequence[str], **options: Any) -> Outcome:
    """Run `command` on transformed features. The keywords are the fields of `RunOptions`."""
    argv = shlex.split(command) if isinstance(command, str) else [str(argument) for argument in command]
    if not argv:
        raise SfgansError("`command` is empty. Pass one, as in: sfgans run -- python main.py --action=train")
    if re.match(r"\w+=", argv[0]):
        raise SfgansError(f"{argv[0]} is not a program. Put it before `sfgans`, or after `env`.")
    with translate_system_errors():
        return _supervise_command(argv, RunOptions(**options))


def _supervise_command(argv: Sequence[str], options: RunOptions) -> Outcome:
    handler = RequestHandler(options)
    _prepare_command(find_python(argv, Path.cwd()), options, handler)
    with Server(handler.answer_request) as server:
        child = ChildProcess(argv, create_hooked_environment(server.address), server.directory)
        handler.attach_child(child, server.directory)
        try:
            with contextlib.closing(child):
                status = _serve_until_exit(server, child, handler)
        finally:  # An overwritten run is restored only after every process that could write to it has ended.
            handler.abort_jobs()
    handler.check_completion(status)
    if options.summary:
        for job in handler.reported_jobs:
            log.info("%s", format_summary(job, options))
    runs = [job.run for job in handler.jobs]
    directories = list(dict.fromkeys(run.folder for run in runs))
    expected = dict.fromkeys(run.folder / path for run in runs for path in run.record.predictions.values())
    predictions = [path for path in expected if any(path.glob("*"))]
    return Outcome(status or (1 if handler.errors else 0), directories, predictions, handler.errors)


def _prepare_command(python: PythonCommand | None, options: RunOptions, handler: RequestHandler) -> None:
    """Validate and prepare what the command line alone determines, before the command starts."""
    if python and (obstacle := python.find_hook_obstacle()):
        raise SfgansError(f"The command would read the original features: {obstacle}")
    restore_overwritten_runs(options.from_run.parent if options.from_run else options.out)
    if options.device and not options.original:
        select_shareable_device(options.device)
    if options.has_data_path and not (python and python.module) and not handler.expects_adapter(python):
        handler.ensure_in_place_job()


def _serve_until_exit(server: Server, child: ChildProcess, handler: RequestHandler) -> int:
    monitor = HookMonitor(child.pid, handler.requires_hook)
    while (status := child.get_status()) is None or (handler.running_jobs and not child.termination_signal):
        with contextlib.suppress(KeyboardInterrupt):  # The child has received the signal too.
            server.handle_request()
            handler.end_exited_jobs()
            for job in handler.running_jobs or filter(None, [handler.in_place_job]):
                with contextlib.suppress(SfgansError), translate_system_errors():  # The first load raises it again.
                    job.warm_up()
            if not handler.running_jobs and (error := monitor.poll_processes()):
                handler.report_error(error)
    if status:
        child.request_termination()
        while not child.has_terminated():  # A script may outlive its shell while it saves a checkpoint.
            with contextlib.suppress(KeyboardInterrupt):
                server.handle_request()
    return status
