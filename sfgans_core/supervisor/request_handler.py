"""Answers the `start`, `load` and `end` requests of the wrapped Python processes, and tracks their jobs."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..cache import Cache
from ..errors import SfgansError, log, translate_system_errors
from ..plugins.call import Action, Call
from ..plugins.python_command import PythonCommand, parse_python
from ..plugins.registry import detect_call, find_plugin, load_working_plugins
from ..plugins.workspace_setup import write_script
from ..serving.server import Message, Reply
from ..utils.formatting import format_path, format_truncated_list
from . import isolation_checks
from .jobs.builder import create_help_workspace
from .jobs.in_place import InPlaceOverrides, create_in_place_job
from .jobs.job import AdapterJob, InPlaceJob, Job
from .jobs.predict import create_isolated_job
from .options import NO_ADAPTER, RunOptions
from .process.child import ChildProcess
from .process.reaper import is_running

NO_ADAPTER_ADVICE = "For any other program, pass --data DATA --split K, or --features DIR --generator FILE."


class RequestHandler:
    def __init__(self, options: RunOptions) -> None:
        self._options, self._cache = options, Cache()
        if options.adapter:
            self._plugins = [] if options.adapter == NO_ADAPTER else [find_plugin(options.adapter)]
        else:
            self._plugins = load_working_plugins()
        self.jobs: list[AdapterJob] = []
        """A request identifies its job by its index here."""
        self.in_place_job: InPlaceJob | None = None
        self.errors: list[str] = []
        self._launches: dict[AdapterJob, tuple[PythonCommand, Message]] = {}
        self._hook_ran = self._printed_help = False

    def attach_child(self, child: ChildProcess, temporary_directory: Path) -> None:
        self._child, self._temporary_directory = child, temporary_directory
        self._overrides = InPlaceOverrides(self._options, temporary_directory)

    @property
    def running_jobs(self) -> list[AdapterJob]:
        return [job for job in self.jobs if job.pids]

    @property
    def reported_jobs(self) -> Sequence[Job]:
        return self.jobs or ([self.in_place_job] if self.in_place_job else [])

    def report_error(self, error: str) -> None:
        if error not in self.errors:  # Each worker of a DataLoader raises the same one.
            self.errors.append(error)
            log.error("%s", error)

    @contextlib.contextmanager
    def _report_errors(self) -> Iterator[None]:
        try:
            yield
        except SfgansError as error:
            self.report_error(str(error))

    def ensure_in_place_job(self) -> None:
        self.in_place_job = self.in_place_job or create_in_place_job(self._options, self._cache)

    def answer_request(self, request: Message) -> Reply:
        self._hook_ran = True
        with self._report_errors(), translate_system_errors():
            job = self.jobs[int(request["job"])] if request["job"] else None
            if request["kind"] == "load":
                return job.answer_load(request) if job else self._answer_load_in_place(request)
            if request["kind"] == "start":
                with self._child.allow_interrupts():
                    return self._answer_start(request, job), None
            if job:
                job.module_files.update(request["modules"])
                self._end_process(job, request["pid"], request["succeeded"])
            return {}, None
        return {"error": True}, None

    def _answer_start(self, request: Message, parent: AdapterJob | None) -> Message:
        python = parse_python(request["command"], Path(request["cwd"]))
        if python.module and "script" not in request:
            return {"find": python.module}
        if request.get("script"):
            python = replace(python, script=Path(request["script"]))
        call = self._detect_call(python)
        if parent:
            isolation_checks.check_nested_script(call, parent.workspace)
            return {}
        if call:
            return self._launch_call(call, request["pid"])
        if self.jobs:
            isolation_checks.check_unrecognized_script(python, self.jobs[-1].call, self.jobs[-1].run)
        # A tool such as conda must not cause a generator to be fitted.
        is_tool = python.script and not python.script.is_relative_to(Path.cwd()) and self.expects_adapter(python)
        if self._options.has_data_path and not is_tool:
            self.ensure_in_place_job()
            return self._overrides.create_start_reply(python)
        if not self.expects_adapter(python):
            names = format_truncated_list((plugin.name for plugin in self._plugins), 30)
            raise SfgansError(
                f"No adapter recognises {format_path(python.script) if python.script else 'this command'}. "
                f"If it is a copy of a known codebase, pass --adapter NAME ({names}). {NO_ADAPTER_ADVICE}"
            )
        return {}

    def _launch_call(self, call: Call, pid: int) -> Message:
        if {"-h", "--help"} & set(call.python.arguments):
            self._printed_help = True
            workspace = create_help_workspace(call, self._temporary_directory / "help")
            return {"launch": write_script(workspace).create_launch_request({}, None)}
        self.end_exited_jobs()
        # The ranks of torchrun share one job.
        job = next((job for job in self.running_jobs if self._launches[job][0] == call.python), None)
        if job is None:
            isolation_checks.check_absolute_outputs(call)
            trained_directories = [job.run.folder for job in self.jobs if job.call.action is Action.TRAIN]
            job = create_isolated_job(call, self._options, self._cache, trained_directories)
            with contextlib.ExitStack() as on_failure:
                on_failure.callback(job.record_outcome, succeeded=False)
                environment = {"SFGANS_JOB": str(len(self.jobs))}
                launch = write_script(job.workspace).create_launch_request(environment, job.workspace.seed)
                self._launches[job] = call.python, {"launch": launch}
                self.jobs.append(job)
                on_failure.pop_all()
        job.pids.add(pid)
        return self._launches[job][1]

    def _answer_load_in_place(self, request: Message) -> Reply:
        if self._options.has_data_path and not self.in_place_job:
            with self._child.allow_interrupts():
                self.ensure_in_place_job()
        if self.in_place_job:
            reply = self.in_place_job.answer_load(request)
            if self.in_place_job.load_count:
                self._overrides.check_applied()
            return reply
        if isolation_checks.looks_like_features(request["path"]):
            raise SfgansError(f"{request['path']} was loaded by a script that has no adapter. {NO_ADAPTER_ADVICE}")
        return {}, None

    def _end_process(self, job: AdapterJob, pid: int, succeeded: bool) -> None:
        if pid in job.pids:
            job.pids.remove(pid)
            job.succeeded &= (
                succeeded and not self._child.termination_signal
            )  # A stopped script may exit with status 0.
            if not job.pids:
                job.record_outcome(job.succeeded)

    def end_exited_jobs(self) -> None:
        """End the jobs of processes that were killed, or that called `os._exit`."""
        exited = [(job, pid) for job in self.running_jobs for pid in job.pids if not is_running(pid)]
        for job, pid in exited:
            with self._report_errors():
                self._end_process(job, pid, pid == self._child.pid and self._child.get_status() == 0)

    def abort_jobs(self) -> None:
        for job in self.running_jobs:
            job.record_outcome(succeeded=False)
        for job in self.jobs:
            if job.lock:
                job.lock.release()

    def check_completion(self, status: int) -> None:
        """Report a command that exited with `status` 0, but read no transformed features or missed an override."""
        if not (status or self.errors or self.jobs or self._printed_help):
            with self._report_errors():
                if not self._hook_ran:
                    raise SfgansError(
                        "The hook never ran, so no features were replaced. The command must start Python on this "
                        "machine, outside any container, without -I, -E or -S, and without replacing PYTHONPATH."
                    )
                if not self.in_place_job:
                    raise SfgansError(f"The command started no script that has an adapter. {NO_ADAPTER_ADVICE}")
                self.in_place_job.check_loads()
                self._overrides.check_applied()
        if self.in_place_job:
            self.in_place_job.succeeded = not (status or self.errors)

    def _detect_call(self, python: PythonCommand) -> Call | None:
        call = detect_call(python, self._plugins, trusted=bool(self._options.adapter))
        return call and replace(call, overrides=self._options.overrides)

    def expects_adapter(self, python: PythonCommand | None) -> bool:
        """Whether a recognised script may still start, in which case other Python processes are auxiliary."""
        directories = {Path.cwd(), *([python.cwd] if python else [])}
        adapters = [plugin.adapter for plugin in self._plugins if plugin.adapter]
        if self.jobs or (adapters and self._options.adapter) or (python and self._detect_call(python)):
            return True
        return any(adapter.matches_codebase(directory) for adapter in adapters for directory in directories)

    def requires_hook(self, python: PythonCommand) -> bool:
        script = python.script
        if self._options.has_data_path and script and script.suffix == ".py" and script.is_relative_to(Path.cwd()):
            return script.is_file()
        try:
            return self._detect_call(python) is not None
        except SfgansError:
            return True
