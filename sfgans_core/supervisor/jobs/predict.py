"""The job of a script that has an adapter. Prediction and evaluation run in the directory of its training."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ...cache import Cache
from ...data.preflight import validate_values
from ...errors import SfgansError
from ...plugins.call import Action, Call
from ...runs.generator_store import GeneratorFile
from ...runs.manifest import Run
from ...utils.formatting import format_path
from ..options import RunOptions
from .builder import create_adapter_job
from .dataset import ResolvedDataset, resolve_data_root, resolve_dataset
from .derived_runs import combine_runs, derive_run_for_new_videos, find_own_test_dataset, read_parent_run
from .job import AdapterJob
from .run_selection import find_differing_options, find_run
from .train import create_training_job


def create_isolated_job(call: Call, options: RunOptions, cache: Cache, preferred_runs: Collection[Path]) -> AdapterJob:
    """`preferred_runs` are the run directories that the same wrapped command has trained."""
    if options.from_run:
        return _create_job_from_run(call, options, cache)
    dataset = resolve_dataset(call, resolve_data_root(call, options))
    if options.features and not any(split.features.samefile(options.features) for split in dataset.splits.values()):
        raise SfgansError(
            f"The {call.adapter.name} adapter takes features from {format_path(dataset.root)}, and not from --features "
            f"{options.features}. Pass a complete data set with --data, segment new videos with --from RUN, "
            "or run in place with --adapter none."
        )
    if call.action is Action.TRAIN:
        if options.epochs:
            options = replace(options, overrides={**options.overrides, call.adapter.epochs: str(options.epochs)})
        return create_training_job(replace(call, overrides=options.overrides), dataset, options, cache)
    digests = dataset.hash_splits("train")
    runs = {split: find_run(call, split, digests[split], options, preferred_runs) for split in dataset.splits}
    run = combine_runs(runs, call, options.out)
    job = _create_inference_job(call, run, dataset, options, cache)
    for split, generator in job.generators.items():  # The test list may have changed since the training.
        generator.check_leakage(dataset.splits[split], all_data=run.record.all_data, protocol=run.record.protocol)
    return job


def _create_job_from_run(call: Call, options: RunOptions, cache: Cache) -> AdapterJob:
    parent = read_parent_run(call, options)
    if dataset := find_own_test_dataset(call, parent, options):
        return _create_inference_job(_restore_training_options(call, parent, dataset), parent, dataset, options, cache)
    run, dataset = derive_run_for_new_videos(call, parent, options)
    job = _create_inference_job(_restore_training_options(call, parent, dataset), run, dataset, options, cache)
    job.data = None
    job.notes.append("These videos have placeholder labels. Ignore any score that the script prints or plots.")
    if overlap := dataset.compute_sample_hashes("test") & set(parent.record.trained_on):
        run.record.caveats.append(f"{len(overlap)} of these videos are training videos of {parent.folder.name}.")
    return job


def _restore_training_options(call: Call, run: Run, dataset: ResolvedDataset) -> Call:
    """Return `call` with the data set name and the split under which the codebase saved the model of `run`."""
    names = [name for name in call.adapter.options if name in call.parser.flags and name in run.settings.options]
    trained = {name: run.settings.options[name] for name in names}
    if len(dataset.splits) == 1 and (split := call.adapter.split.strip("{}")) in trained:
        (trained[split],) = dataset.splits
    return call.with_options({name: value for name, value in trained.items() if value != call.options[name]})


def _create_inference_job(
    call: Call, run: Run, dataset: ResolvedDataset, options: RunOptions, cache: Cache
) -> AdapterJob:
    """Create a predict or evaluate job with the training settings of `run`."""
    run.check_usable()
    record = run.record
    omitted = {
        name: value
        for name, value in record.given.items()
        if name in call.parser.flags and name not in (*call.given, *call.adapter.options, call.adapter.feature_size)
    }
    # A flag whose value differs from the training's, such as the epoch to test, takes precedence over its `--set`.
    explicit = {name: value for name, value in sorted(call.given.items()) if name not in options.overrides}
    changed_flags = {name: value for name, value in explicit.items() if value != record.given.get(name)}
    overrides = {name: value for name, value in run.settings.overrides.items() if name not in changed_flags}
    differing = find_differing_options(run, changed_flags | call.configured)
    call = replace(call.with_options(omitted), overrides=overrides)
    if (video := dataset.first_video).dim != record.dim:
        raise SfgansError(f"{video.origin} has D = {video.dim}, but {format_path(run.folder)} takes D = {record.dim}.")
    encodes = run.settings.generators and call.action is Action.PREDICT
    generators = {split: GeneratorFile(run.verify_generator(split), "the run's") for split in dataset.splits if encodes}
    if call.action is Action.PREDICT and not generators:  # The encoder rejects non-finite values itself.
        validate_values(dataset.all_videos, cache)
    job = create_adapter_job(call, run, dataset, generators, options, cache)
    inherited = [f"--{name}={value}" for name, value in omitted.items() if name not in overrides]
    if inherited := inherited + [f"--set {name}={value}" for name, value in overrides.items()]:
        job.notes.append(f"Taken from the training: {' '.join(inherited)}.")
    code_digests = job.workspace.code_digests
    if changed := [file for file, digest in code_digests.items() if record.code.get(file, digest) != digest]:
        job.notes.append(f"Changed since the training: {', '.join(changed)}.")
    trained = run.settings.options | run.settings.overrides
    if trained_with := [f"{name}={trained[name]}" for name in differing if trained[name] is not None]:
        job.notes.append(f"The training had other values: {', '.join(trained_with)}.")
    if record.status != "finished":
        job.notes.append("This run's training has not finished.")
    return job
