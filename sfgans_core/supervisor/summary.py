"""The final message of `sfgans run`: what each job did, and the next command."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from ..data.layout import Layout
from ..plugins.call import Action
from ..transforms.encoders import GeneratorEncoder
from ..utils.formatting import format_count, format_path, format_truncated_list
from .jobs.job import AdapterJob, Job
from .jobs.run_selection import list_trained_runs
from .options import DEFAULT_OUT, RunOptions

Row = tuple[str, str]


def format_summary(job: Job, options: RunOptions) -> str:
    rows = [*_describe_features(job), *(("Note", note) for note in job.notes)]
    if isinstance(job, AdapterJob):
        title, rows = job.call.action.capitalize(), [*_describe_codebase(job), *rows, *_describe_outputs(job, options)]
    else:
        data_rows = [("Data", f"{format_path(job.data)}, split {split}") for split in job.sources if job.data]
        title, rows = "Command", [("Codebase", "no adapter; the command ran in place"), *data_rows, *rows]
    outcome = "finished" if job.succeeded else "failed"
    return "\n".join([f"{title} {outcome}", *(f"  {label:<12}{text}" for label, text in rows)])


def _describe_codebase(job: AdapterJob) -> Iterator[Row]:
    call, applied_repairs = job.call, job.workspace.repairs
    yield "Codebase", f"{call.adapter.name} ({format_path(call.script.path)})"
    yield "Data", f"{format_path(job.data)}, split {call.split}" if job.data else "new videos"
    for repair, files in applied_repairs.items():
        yield "Repaired", f"{', '.join(files)}: {repair.breakage}"
    if not job.succeeded:
        yield "Hint", "It ran in the run directory, which contains only the code and the data set's standard files."
        if unused := [repair for repair in call.adapter.repairs if repair not in applied_repairs]:
            names = "; ".join(f"{repair.files}: {repair.breakage}" for repair in unused)
            yield "Hint", f"These repairs matched nothing, which is expected if your copy does not need them. {names}"


def _describe_features(job: Job) -> Iterator[Row]:
    for split, generator in job.generators.items():
        encoder = job.sources[split].transform.encoder
        assert isinstance(encoder, GeneratorEncoder)
        details = f"{generator.info.arch}, {generator.provenance}, {encoder.describe_settings()}"
        yield "Generator", f"{format_path(generator.path)} ({details})"
    for source in job.sources.values():
        if source.plan:
            count = f"; {source.noise.noisy_load_count} loads had noise" if source.noise else ""
            yield "Sampling", f"{source.plan.describe_schedule()}, {source.plan.reason}{count}"
    generator_caveats = [caveat for generator in job.generators.values() for caveat in generator.info.caveats]
    for caveat in job.run.record.caveats if isinstance(job, AdapterJob) else generator_caveats:
        yield "Caveat", caveat
    if job.sources:
        videos = {video for source in job.sources.values() for video in source.load_counts}
        kind = "encoded" if job.generators else "of original features"
        yield "Loads", f"{job.load_count} {kind}, from {format_count(len(videos), 'video')}"


def _describe_outputs(job: AdapterJob, options: RunOptions) -> Iterator[Row]:
    run, call = job.run, job.call
    yield "Outputs", format_path(run.folder)
    if not job.succeeded or call.action is Action.EVALUATE:
        return
    expected = {split: run.folder / path for split, path in run.record.predictions.items() if split in job.sources}
    written = {split: directory for split, directory in expected.items() if any(directory.glob("*"))}
    yield from (("Predictions", format_path(directory)) for directory in written.values())
    if call.action is Action.PREDICT and expected and not written:
        directories = format_truncated_list(map(format_path, expected.values()))
        yield "Note", f"The script wrote nothing to {directories}. Is its output path absolute?"
    if job.data:
        has_own_layout = type(call.adapter.layout).read_truth is not Layout.read_truth
        flags = ["--convention", call.adapter.name] if has_own_layout else []
        for split, directory in written.items():
            argv = ["sfgans", "score", format_path(job.data), format_path(directory), "--split", split, *flags]
            yield "Next", shlex.join(argv)
    if call.action is Action.TRAIN and not written and run.record.predict_command:
        yield "Next", _format_predict_command(job, run.record.predict_command, options)


def _format_predict_command(job: AdapterJob, argv: list[str], options: RunOptions) -> str:
    run, cwd = job.run, job.call.python.cwd
    changes_directory = cwd != Path.cwd()
    format_argument = str if changes_directory else format_path
    trained = list_trained_runs(options.out, job.call, next(iter(run.settings.training_videos)))
    flags = ["--original"] if options.original else []
    if sum(other.settings.original == run.settings.original for other in trained) > 1:
        flags += ["--from", format_argument(run.folder)]
    elif changes_directory or options.out != DEFAULT_OUT:
        flags += ["--out", format_argument(run.folder.parent)]
    data = options.data and format_argument(options.data.absolute())
    for flag, value in (("--adapter", options.adapter), ("--device", options.device), ("--data", data)):
        if value:
            flags += [flag, value]
    command = shlex.join(["sfgans", "run", *flags, "--", *argv])
    return f"cd {shlex.quote(str(cwd))} && {command}" if changes_directory else command
