"""Run directories that use other runs' models: on new videos, or to evaluate several splits together."""

import contextlib
import shlex
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from ...data.features import list_feature_files, scan_videos
from ...data.layout import Split
from ...errors import SfgansError
from ...plugins.call import Action, Call
from ...plugins.file_tree import MAX_COPY_BYTES, copy_path, create_link, walk_tree
from ...runs.manifest import Run
from ...utils.files import hash_values
from ...utils.formatting import format_path, format_truncated_list
from ..options import RunOptions
from .dataset import ResolvedDataset, resolve_data_root, resolve_dataset
from .run_selection import find_conflicting_options

NEW_VIDEOS_DIRECTORY = "new-videos"


def read_parent_run(call: Call, options: RunOptions) -> Run:
    """Read the run that `--from` names, and raise if `call` cannot use its model."""
    assert options.from_run is not None
    parent = Run.from_directory(options.from_run)
    name = format_path(parent.folder)
    parent.check_usable()
    if parent.settings.adapter != call.adapter.name:
        raise SfgansError(f"{name} is a run of {parent.settings.adapter}, but this command uses {call.adapter.name}.")
    if parent.settings.derived_from:
        raise SfgansError(f"{name} only applies another run's model. Pass --from {parent.settings.derived_from[0]}.")
    if call.action is Action.TRAIN:
        argv = call.get_predict_argv()
        advice = f"Wrap the predict command: {shlex.join(argv)}" if argv else "This codebase has no predict command."
        raise SfgansError(f"--from uses the model of {name}, but this command trains. {advice}")
    if conflicts := find_conflicting_options(parent, options):
        raise SfgansError(
            f"--from takes its settings from {name}, which was trained with another {format_truncated_list(conflicts)}."
        )
    return parent


def find_own_test_dataset(call: Call, parent: Run, options: RunOptions) -> ResolvedDataset | None:
    """Return the data set of `call` if its test videos are those of `parent`, and otherwise None."""
    with contextlib.suppress(SfgansError):
        dataset = None if options.features else resolve_dataset(call, resolve_data_root(call, options))
        if dataset and dataset.hash_splits("test").items() <= parent.record.test_videos.items():
            return dataset
    return None


def derive_run_for_new_videos(call: Call, parent: Run, options: RunOptions) -> tuple[Run, ResolvedDataset]:
    """Create a run with the model of `parent`, and a placeholder data set whose test list is the new videos."""
    layout, splits = call.adapter.layout, list(parent.settings.training_videos)
    if call.action is Action.EVALUATE:
        raise SfgansError(
            f"{call.file} can only evaluate the test videos of {format_path(parent.folder)}. "
            "Score predictions for other videos with `sfgans score`."
        )
    if len(splits) > 1 and call.split not in splits:
        raise SfgansError(
            f"{format_path(parent.folder)} has a model for each split, but not for split {call.split}. "
            f"Pass one of these to the script: {format_truncated_list(splits)}."
        )
    split = call.split if call.split in splits else splits[0]
    if options.features:
        files = list_feature_files(options.features.absolute())
    else:
        files = layout.videos_to_segment(resolve_data_root(call, options), call.split)
    videos = scan_videos(files, parent.record.dim)
    videos_hash = hash_values([(video.name, video.compute_fingerprint()) for video in videos])[:16]
    run = _create_derived_run({split: parent}, call, options.out, videos_hash)
    _copy_outputs(parent, run, [parent.folder / path for path in parent.record.predictions.values()])
    root = run.folder / NEW_VIDEOS_DIRECTORY
    features = layout.features(root, split)
    for file in files:
        create_link(file, features / file.name)
    layout.write_stand_ins(root, split, videos, parent.folder / parent.record.staged_data)
    new_split = Split(features, (), tuple(video.name for video in videos), origin=format_path(files[0].parent))
    return run, ResolvedDataset(root, {split: new_split}, parent.record.dim)


def combine_runs(runs: Mapping[str, Run], call: Call, output_directory: Path) -> Run:
    """Return the run that all splits share, or else a derived run with the outputs of each of `runs`."""
    first = next(iter(runs.values()))
    if all(run.folder == first.folder for run in runs.values()):
        return first
    for run in runs.values():
        run.check_usable()
        if (run.settings.horizon, run.settings.overrides) != (first.settings.horizon, first.settings.overrides):
            raise SfgansError(
                f"These runs differ in their settings:\n  {first.format_summary()}\n  {run.format_summary()}"
            )
    combined = _create_derived_run(runs, call, output_directory, "all splits")
    for run in runs.values():
        _copy_outputs(run, combined, ())
    return combined


def _create_derived_run(parents: Mapping[str, Run], call: Call, output_directory: Path, purpose: str) -> Run:
    first = next(iter(parents.values()))
    settings = replace(
        first.settings,
        split=call.split if len(parents) > 1 else next(iter(parents)),
        training_videos={split: run.settings.training_videos[split] for split, run in parents.items()},
        generators={split: run.settings.generators[split] for split, run in parents.items() if run.settings.generators},
        # The start time distinguishes a run from the one that it overwrote.
        derived_from=[*(text for run in parents.values() for text in (run.folder.name, run.record.started)), purpose],
    )
    record = replace(
        first.record,
        all_data=any(run.record.all_data for run in parents.values()),
        caveats=list(dict.fromkeys(caveat for run in parents.values() for caveat in run.record.caveats)),
        fault=None,
        predictions={},
    )
    derived = Run(output_directory.resolve() / settings.get_directory_name(), settings, record)
    for split in settings.generators:
        copy_path(parents[split].verify_generator(split), derived.get_generator_path(split))
    return derived


def _copy_outputs(parent: Run, derived: Run, excluded: Collection[Path]) -> None:
    """Copy the outputs of `parent`. Large files are checkpoints, which are only read, so they are linked."""
    for output in (parent.folder / path for path in parent.record.outputs):
        if output.exists() and output not in excluded:
            for path in walk_tree(output, excluded):
                transfer = create_link if path.is_file() and path.stat().st_size > MAX_COPY_BYTES else copy_path
                transfer(path, derived.folder / path.relative_to(parent.folder))
