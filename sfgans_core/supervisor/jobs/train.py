"""Prepares the job of a train command: its generators, its run directory and its sampling."""

import contextlib
import shutil
from dataclasses import asdict

from ...cache import Cache
from ...data.preflight import validate_values
from ...errors import log
from ...plugins.call import Call
from ...runs.generator_store import resolve_generator
from ...runs.lock import RunLock
from ...runs.manifest import Run, RunMetadata, Settings
from ...transforms.noise import NOISE_VERSION
from ...utils.files import create_temporary_directory, write_bytes
from ...utils.formatting import format_path
from ..options import RunOptions
from .builder import create_adapter_job, create_workspace, must_transpose
from .dataset import ResolvedDataset
from .job import AdapterJob


def create_training_job(call: Call, dataset: ResolvedDataset, options: RunOptions, cache: Cache) -> AdapterJob:
    output_directory = options.out.resolve()
    # Raise any error in `options` before a generator is fitted.
    with create_temporary_directory(output_directory) as temporary_directory:
        must_transpose(create_workspace(call, temporary_directory, dataset, options.seed), dataset)
    if options.generator or not options.uses_generator:  # A fit validates the values itself.
        validate_values(dataset.all_videos, cache)
    generators = {}
    if options.uses_generator:
        for name, split in dataset.splits.items():
            generators[name] = resolve_generator(f"{call.data.name}-split{name}", split, options.create_fit_config())
    caveats = [caveat for generator in generators.values() for caveat in generator.info.caveats]
    first = next(iter(generators.values()), None)
    excluded_options = ("action", call.adapter.feature_size)
    settings = Settings(
        adapter=call.adapter.name,
        dataset=call.data.name,
        split=call.split,
        training_videos=dataset.hash_splits("train"),
        generators={split: generator.digest for split, generator in generators.items()},
        **asdict(options.create_transform_config()),
        label=options.label,
        overrides=dict(options.overrides),
        script=call.file.as_posix(),
        options={name: value for name, value in call.options.items() if name not in excluded_options},
    )
    record = RunMetadata(
        command=call.python.get_argv(),
        predict_command=call.get_predict_argv(),
        cwd=str(call.python.cwd),
        codebase=str(call.code),
        given=call.given,
        data=str(dataset.root),
        test_videos=dataset.hash_splits("test"),
        trained_on=sorted(dataset.compute_sample_hashes("train")),
        dim=dataset.first_video.dim,
        arch=first.info.arch if first else None,
        steps=options.steps,
        all_data=options.all_data,
        protocol=options.protocol,
        precision=options.precision or "auto",
        caveats=list(dict.fromkeys(caveats)),
        noise_version=NOISE_VERSION,
    )
    run = Run(output_directory / settings.get_directory_name(), settings, record)
    with contextlib.ExitStack() as on_failure:
        lock = RunLock(run.folder, options.overwrite)
        on_failure.callback(lock.release)
        if not run.folder.exists():
            on_failure.callback(shutil.rmtree, run.folder, ignore_errors=True)
        for name, generator in generators.items():
            write_bytes(run.get_generator_path(name), generator.content)
        job = create_adapter_job(call, run, dataset, generators, options, cache)
        job.lock, workspace = lock, job.workspace
        record.code = workspace.code_digests
        record.staged_code = run.get_relative_path(workspace.code)
        record.repairs = [repair.breakage for repair in workspace.repairs]
        record.outputs = [run.get_relative_path(workspace.path(template)) for template in call.adapter.outputs]
        run.save_manifest()
        on_failure.pop_all()
    log.info("Training %s in %s.", call.adapter.name, format_path(run.folder))
    return job
