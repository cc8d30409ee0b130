"""The splits and videos that one call of a codebase uses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from ...data.features import Video
from ...data.layout import Split
from ...data.preflight import validate_labels
from ...errors import SfgansError
from ...plugins.call import Action, Call
from ...utils.files import hash_values
from ...utils.formatting import format_path
from ..options import RunOptions


@dataclass(frozen=True)
class ResolvedDataset:
    root: Path
    splits: Mapping[str, Split]
    dim: int | None = None
    """The feature size, if a trained model determines it."""

    @cached_property
    def videos(self) -> dict[str, dict[str, Video]]:
        return {name: split.videos(self.dim) for name, split in self.splits.items()}

    @property
    def all_videos(self) -> list[Video]:
        return [video for videos in self.videos.values() for video in videos.values()]

    @property
    def first_video(self) -> Video:
        return self.all_videos[0]

    def list_videos(self, split: str, subset: Literal["train", "test"]) -> list[Video]:
        return [self.videos[split][name] for name in getattr(self.splits[split], subset)]

    def hash_splits(self, subset: Literal["train", "test"]) -> dict[str, str]:
        return {split: hash_videos(self.list_videos(split, subset)) for split in self.splits}

    def compute_sample_hashes(self, subset: Literal["train", "test"]) -> set[str]:
        return {video.compute_sample_hash() for split in self.splits for video in self.list_videos(split, subset)}


def hash_videos(videos: Sequence[Video]) -> str:
    """Return a hash of the names and sampled values of `videos`, independent of their directory."""
    return hash_values({video.name: video.compute_sample_hash() for video in videos})[:16]


def resolve_data_root(call: Call, options: RunOptions) -> Path:
    """Return the directory that `--data` names, or else the one that the script would read."""
    if options.split not in (None, call.split):
        raise SfgansError(f"--split is {options.split}, but {call.file} was given split {call.split}. Use one value.")
    root = options.data.absolute() if options.data else call.data
    if not root.is_dir():
        raise SfgansError(
            f"{call.file} reads the data set {format_path(root)}, which is not a directory. Link or copy it there."
        )
    return root


def resolve_dataset(call: Call, root: Path) -> ResolvedDataset:
    layout = call.adapter.layout
    names = layout.split_names(root) if call.split == call.adapter.all_splits else []
    dataset = ResolvedDataset(root, {name: layout.read_split(root, name) for name in names or [call.split]})
    _ = dataset.videos  # Raises now for an invalid header.
    if call.action is Action.TRAIN:
        for split in dataset.splits.values():
            validate_labels(split)
    return dataset
