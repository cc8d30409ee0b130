"""The construction steps that jobs share: the workspace, the transform and the feature sources."""

__lazy_modules__ = ["sfgans_core.encoding.generator"]

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from ...cache import Cache
from ...data.features import LAYOUTS, Video
from ...data.layout import Split
from ...encoding.generator import Generator, load_generator
from ...errors import SfgansError
from ...plugins.call import Action, Call
from ...plugins.staging import stage_code, stage_data
from ...plugins.workspace import Workspace
from ...plugins.workspace_setup import configure_workspace, find_epoch_count
from ...runs.generator_store import GeneratorFile
from ...runs.manifest import Run, Settings
from ...serving.feature_source import FeatureSource
from ...transforms.base import TrainingContext
from ...transforms.factory import TransformConfig, create_transform
from ...utils.files import hash_file
from ...utils.formatting import format_path
from ...utils.nvidia_smi import select_shareable_device
from ..options import RunOptions
from .dataset import ResolvedDataset
from .job import AdapterJob


def create_help_workspace(call: Call, directory: Path) -> Workspace:
    """Return a workspace with only the repaired code, which is all that `--help` needs."""
    try:
        _ = call.data
    except SfgansError:  # The command names no configuration file.
        adapter = replace(call.adapter, read_config=None, data="data", scripts={call.file.as_posix(): Action.TRAIN})
        call = replace(call, adapter=adapter)
    workspace = Workspace(call, directory, call.data, splits={}, dim=0, seed=None)
    stage_code(workspace)
    return workspace


def create_workspace(
    call: Call, directory: Path, dataset: ResolvedDataset, seed: int | None, **state: Any
) -> Workspace:
    """Stage and configure a workspace in `directory`. `state` contains further fields of `Workspace`."""
    workspace = Workspace(call, directory, dataset.root, dataset.splits, dataset.first_video.dim, seed, **state)
    stage_code(workspace)
    stage_data(workspace)
    configure_workspace(workspace)
    return workspace


def create_generator_loader(file: GeneratorFile, device: str | None, precision: str) -> "Callable[[], Generator]":
    """Return a function that loads `file`, unless it has changed since this call."""
    expected_digest = file.digest

    def load_unchanged() -> "Generator":
        if hash_file(file.path) != expected_digest:
            raise SfgansError(f"{format_path(file.path)} changed after the run started.")
        return load_generator(file.path, select_shareable_device(device), precision)

    return load_unchanged


def get_transform_config(settings: Settings) -> TransformConfig:
    return TransformConfig(**{member.name: getattr(settings, member.name) for member in fields(TransformConfig)})


def create_training_context(
    split: Split, videos: Mapping[str, Video], workspace: Workspace | None = None
) -> TrainingContext:
    held_out = {*split.validation, *(workspace.held_out if workspace else ())}
    training_videos = [videos[name] for name in split.train if name not in held_out]
    if workspace is None:
        return TrainingContext(training_videos)
    adapter = workspace.call.adapter

    def read_visible_labels(video: Video) -> Mapping[int, str]:
        labels = adapter.layout.read_labels(workspace.source, video.name)
        frames = adapter.labelled_frames(workspace, video.name) if adapter.labelled_frames else range(len(labels))
        return {frame: labels[frame] for frame in frames if frame < len(labels)}

    epoch_count, reloads = find_epoch_count(workspace), adapter.reloads
    return TrainingContext(training_videos, read_visible_labels, epoch_count, reloads)


def create_adapter_job(
    call: Call,
    run: Run,
    dataset: ResolvedDataset,
    generators: Mapping[str, GeneratorFile],
    options: RunOptions,
    cache: Cache,
) -> AdapterJob:
    """Create the workspace of `run`, record its paths in the manifest, and create a feature source for each split."""
    settings, record, is_training = run.settings, run.record, call.action is Action.TRAIN
    workspace = create_workspace(
        call, run.folder, dataset, settings.seed, copies=record.copies, wants_last_epoch=settings.label is not None
    )
    record.staged_data = run.get_relative_path(workspace.data)
    config, sources = get_transform_config(settings), {}
    served_splits = {} if call.action is Action.EVALUATE else dataset.splits
    for name, split in served_splits.items():
        if call.adapter.predictions:
            record.predictions[name] = run.get_relative_path(workspace.path(call.adapter.predictions, name))
        loader = None
        if name in generators:
            run_copy = replace(generators[name], path=run.get_generator_path(name))
            loader = create_generator_loader(run_copy, options.device, options.precision or record.precision)
        context = create_training_context(split, dataset.videos[name], workspace) if is_training else None
        transform = create_transform(config, cache, load_generator=loader, split=split, context=context)
        transpose = must_transpose(workspace, dataset)
        sources[name] = FeatureSource(directory=split.features, split=split, transform=transform, transpose=transpose)
    if any(source.transpose for source in sources.values()):
        workspace.notes.append(f"The feature files are {LAYOUTS[dataset.first_video.time_first]}, and are transposed.")
    if settings.derived_from:
        run.save_manifest()
    return AdapterJob(sources, generators, dataset.root, workspace.notes, run=run, workspace=workspace)


def must_transpose(workspace: Workspace, dataset: ResolvedDataset) -> bool:
    expects_time_first = workspace.call.adapter.time_first(workspace)
    is_ambiguous = not dataset.first_video.time_first and len({video.frames for video in dataset.all_videos}) == 1
    if expects_time_first and is_ambiguous and workspace.call.action is Action.TRAIN:
        raise SfgansError(
            f"{workspace.call.file} expects (T, D) files, but all files in {format_path(dataset.root)} have one shape, "
            "so the time axis is ambiguous. Shorten one video by a frame."
        )
    return expects_time_first != dataset.first_video.time_first
