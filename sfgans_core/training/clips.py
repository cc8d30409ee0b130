"""Training clips, drawn from a bounded pool of frames in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ..data.features import Video
from ..encoding.frames import convert_to_tensor
from ..errors import SfgansError
from ..model.base import CONTEXT, Network

FUTURE = 10
"""Frames in a clip after its last prediction: the paper's rollout length."""
POOL_VALUES = 2**27
"""512 MB of float32. If the training set is larger, the pool holds a random subset at a time."""
RANGE_FRAMES = 2048
"""Long videos are split into ranges of this length, so that a full pool still covers many videos."""
HOLDOUT_DIVISOR = 5
"""1 / HOLDOUT_DIVISOR of the training data is held out for early stopping."""


@dataclass(frozen=True)
class FrameRange:
    video: Video
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Clips:
    frames: Tensor
    """(batch, CONTEXT + span + FUTURE, dim). Each frame range is padded by repeating its edge frames."""
    valid_mask: Tensor
    """(batch, CONTEXT + span + FUTURE): False for padding."""

    @property
    def inputs(self) -> Tensor:
        """The network input: all but the last FUTURE frames."""
        return self.frames[:, :-FUTURE]

    def reverse_half(self) -> "Clips":
        """Return the clips, with the second half of the batch reversed in time."""
        half = len(self.frames) // 2
        return Clips(*(torch.cat([tensor[:half], tensor[half:].flip(1)]) for tensor in (self.frames, self.valid_mask)))

    def get_targets(self, horizons: Iterable[int]) -> tuple[Tensor, Tensor]:
        """Return the target frames, (horizon, batch, span, dim), and their validity mask."""
        span = self.frames.shape[1] - CONTEXT - FUTURE
        slices = [slice(CONTEXT + horizon, CONTEXT + horizon + span) for horizon in horizons]
        frames = torch.stack([self.frames[:, time_slice] for time_slice in slices])
        return frames, torch.stack([self.valid_mask[:, time_slice] for time_slice in slices])


def split_validation_ranges(train: list[Video], validation: list[Video]) -> tuple[list[FrameRange], list[FrameRange]]:
    """Return the training and validation ranges. If `validation` is empty, hold out the last fifth of `train`.

    Lists are usually sorted by subject, so the last fifth resembles a test set more than a random fifth does.
    """
    if validation:
        train_ranges, validation_ranges = create_frame_ranges(train), create_frame_ranges(validation)
    elif len(train) >= HOLDOUT_DIVISOR:
        boundary = len(train) - len(train) // HOLDOUT_DIVISOR
        train_ranges, validation_ranges = create_frame_ranges(train[:boundary]), create_frame_ranges(train[boundary:])
    else:
        train_ranges, validation_ranges = [], []
        for video in train:
            boundary = video.frames - video.frames // HOLDOUT_DIVISOR
            train_ranges += _split_range(video, 0, boundary)
            validation_ranges += _split_range(video, boundary, video.frames)
    if not train_ranges or (validation and not validation_ranges):
        subset = "validation" if train_ranges else "training"
        raise SfgansError(f"The {subset} videos have one frame each. Prediction requires at least two.")
    return train_ranges, validation_ranges or train_ranges


def create_frame_ranges(videos: list[Video]) -> list[FrameRange]:
    return [frame_range for video in videos for frame_range in _split_range(video, 0, video.frames)]


def _split_range(video: Video, start: int, stop: int) -> list[FrameRange]:
    starts = range(start, stop - 1, RANGE_FRAMES)  # A range of one frame has no target.
    return [FrameRange(video, first, min(first + RANGE_FRAMES, stop)) for first in starts]


def sample_frame_ranges(ranges: list[FrameRange], max_frames: int) -> list[FrameRange]:
    """Return `ranges`, or a random subset with about `max_frames` frames if they have more."""
    if sum(map(len, ranges)) <= max_frames:
        return ranges
    shuffled = [ranges[index] for index in torch.randperm(len(ranges))]
    ends = torch.tensor([len(frame_range) for frame_range in shuffled]).cumsum(0)
    return shuffled[: max(1, int((ends <= max_frames).sum()))]


class FramePool:
    """Standardised frames on the network's device: all of `ranges`, or a random subset of about `max_values`."""

    def __init__(self, ranges: list[FrameRange], network: Network, max_values: int | None = None) -> None:
        capacity = (POOL_VALUES if max_values is None else max_values) // network.dim
        self.is_complete = sum(map(len, ranges)) <= capacity
        ranges = sample_frame_ranges(ranges, capacity)
        lengths = torch.tensor([len(frame_range) for frame_range in ranges])
        self.frames = network.mean.new_empty(int(lengths.sum()), network.dim)
        for frame_range, target in zip(ranges, torch.split(self.frames, lengths.tolist()), strict=True):
            frames = convert_to_tensor(frame_range.video.read()[frame_range.start : frame_range.stop], target.device)
            target.copy_(network.standardise_frames(frames))
        self.first_indices = (lengths.cumsum(0) - lengths).repeat_interleave(lengths)
        self.last_indices = (lengths.cumsum(0) - 1).repeat_interleave(lengths)
        self.anchors = (torch.arange(len(self.frames)) < self.last_indices).nonzero()[:, 0]
        """The indices of the frames that have a next frame."""

    def get_clips(self, anchors: Tensor, span: int) -> Clips:
        """Return one clip for each of `anchors`, the index of the frame that makes its first prediction."""
        requested = anchors[:, None] + torch.arange(-CONTEXT, span + FUTURE)
        index = requested.clamp(self.first_indices[anchors, None], self.last_indices[anchors, None])
        # A blocking copy would wait for the GPU to finish the previous step.
        valid_mask = (index == requested).to(self.frames.device, non_blocking=self.frames.is_cuda)
        index = index.to(self.frames.device, non_blocking=self.frames.is_cuda)
        return Clips(self.frames.index_select(0, index.flatten()).view(*index.shape, -1), valid_mask)

    def sample_clips(self, count: int, span: int) -> Clips:
        return self.get_clips(self.anchors[torch.randint(len(self.anchors), (count,))], span)

    def get_spaced_clips(self, count: int, span: int) -> Clips:
        """Return at most `count` evenly spaced clips, deterministically."""
        count = max(1, min(count, len(self.anchors) // span))
        return self.get_clips(self.anchors[torch.arange(count) * len(self.anchors) // count], span)

    def iterate_clips(self, span: int) -> Iterator[Clips]:
        """Yield single clips that cover each frame once. The pool must hold exactly one range."""
        return (self.get_clips(anchors[:1], len(anchors)) for anchors in torch.split(self.anchors, span))
