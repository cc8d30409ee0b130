"""The interfaces of a feature transform. `factory.create_transform` builds one from a `TransformConfig`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

from ..data.features import Array, Video
from .schedule import NoiseSchedule

LabelReader = Callable[[Video], Mapping[int, str]]
"""Returns the labels of a video that the segmenter sees, by frame index."""


class FeatureEncoder(Protocol):
    """A deterministic function of one video, applied to training and test videos alike."""

    def load_model(self) -> None:
        """Do the slow initialization, if any, before the first load."""

    def open_encoded(self, path: Path) -> BinaryIO:
        """Return the encoding of the feature file `path`, as an open `.npy` file in the same orientation."""

    def prefetch_file(self, path: Path) -> bool:
        """Store the encoding of `path` in the cache. Return False if it cannot be cached."""


@dataclass(frozen=True)
class TrainingContext:
    """The inputs of an augmentation. `videos` contains no test video."""

    videos: Sequence[Video]
    read_labels: LabelReader | None = None
    """None with no adapter."""
    epoch_count: int | None = None
    reloads: bool | None = None
    """Whether the program loads each video in every epoch. None with no adapter."""


@dataclass(frozen=True)
class AdditiveNoise:
    """Each load of one of `videos` gets a random range of `values`, times `strength` and the schedule's factor."""

    values: Array
    """(dim, time)"""
    videos: Sequence[Video]
    strength: float
    schedule: NoiseSchedule
    seed: int


@dataclass(frozen=True)
class AugmentationPlan:
    """The noise that an augmentation selected for one training split, and the reason."""

    reason: str
    noise: AdditiveNoise | None = None
    is_available: bool = True
    """False if the program cannot be given noise at all."""

    @property
    def strength(self) -> float:
        return self.noise.strength if self.noise else 0.0

    def describe_schedule(self) -> str:
        if self.noise:
            return self.noise.schedule.describe_strength(self.strength)
        return "strength 0" if self.is_available else "off"


class Augmentation(Protocol):
    """A random change of training videos, drawn again at each load."""

    def create_plan(self) -> AugmentationPlan:
        """Select the noise. This can take seconds, so it is called while the wrapped script imports its libraries."""


@dataclass(frozen=True)
class FeatureTransform:
    """With no `encoder` and no `augmentation`, the features are served unchanged."""

    encoder: FeatureEncoder | None = None
    augmentation: Augmentation | None = None
