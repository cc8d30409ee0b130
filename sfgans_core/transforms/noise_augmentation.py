"""The noise augmentation: selects its strength and schedule, and loads its values from the cache."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..cache import Cache
from ..data.autocorrelation import measure_frame_change
from ..data.features import Array
from ..data.readers.npy import get_file_signature, save_array
from ..utils.files import hash_values
from .base import AdditiveNoise, AugmentationPlan, TrainingContext
from .encoders import NPY_HEADER_BYTES, GeneratorEncoder
from .linear_probe import measure_probe_accuracy, select_probe_videos
from .noise import ERROR_HORIZON, NOISE_VERSION, generate_noise, get_noise_frame_count
from .schedule import CLEAN_LOAD_COUNT, NoiseSchedule
from .strength import select_strength

PROBE_ENTRY_BYTES = 32


@dataclass(frozen=True, kw_only=True)
class NoiseAugmentation:
    context: TrainingContext
    cache: Cache
    seed: int
    strength: float | None = None
    """A constant strength. None applies `select_strength`."""
    encoder: GeneratorEncoder | None = None
    """Its generator's errors are added to the noise."""
    is_control: bool = False
    """Whether this is the `noise` arm, which has one fixed time scale."""
    validate_videos: Callable[[], None] = lambda: None
    """Called before the noise is built from the training frames."""

    def create_plan(self) -> AugmentationPlan:
        if reason := self._find_unavailable_reason():
            return AugmentationPlan(f"since {reason}", is_available=False)
        strength, schedule, reason = self._select_strength()
        if strength == 0:
            return AugmentationPlan(reason)

        self.validate_videos()
        noise = AdditiveNoise(self._load_values(), self.context.videos, strength, schedule, self.seed)
        return AugmentationPlan(reason, noise)

    def _find_unavailable_reason(self) -> str | None:
        if self.context.reloads is False:
            return "the codebase loads its features only once"
        if self.context.reloads is None and self.encoder and self.strength is None:
            return "no adapter is in use. --sample-strength X turns it on"
        if all(video.frames <= ERROR_HORIZON for video in self.context.videos):
            return f"no training video has over {ERROR_HORIZON} frames"
        return None

    def _select_strength(self) -> tuple[float, NoiseSchedule, str]:
        if self.strength is not None:
            return self.strength, NoiseSchedule(), "as a control" if self.is_control else "as given"
        choice = select_strength(measure_frame_change(self.context.videos), self._load_probe_accuracy)
        clean_load_count = 0 if self.context.reloads else CLEAN_LOAD_COUNT
        schedule = NoiseSchedule(choice.final_factor, self.context.epoch_count, clean_load_count)
        return choice.strength, schedule, f"since {choice.reason}"

    def _load_probe_accuracy(self) -> float | None:
        videos, read_labels = self.context.videos, self.context.read_labels
        if read_labels is None:
            return None
        labels = {video.name: read_labels(video) for video in select_probe_videos(videos)}

        def write_entry(path: Path) -> None:
            path.write_text(json.dumps(measure_probe_accuracy(videos, lambda video: labels[video.name])) + "\n")

        key = self._create_key("accuracy", [(list(visible), list(visible.values())) for visible in labels.values()])
        with self.cache.open_entry(key, PROBE_ENTRY_BYTES, write_entry) as file:
            accuracy: float | None = json.loads(file.readline())
        return accuracy

    def _load_values(self) -> Array:
        videos, encoder = self.context.videos, self.encoder

        def write_entry(path: Path) -> None:
            save_array(generate_noise(videos, encoder.generator if encoder else None, is_control=self.is_control), path)

        key = self._create_key("noise", encoder and encoder.identity, self.is_control)
        size = 4 * videos[0].dim * get_noise_frame_count(videos[0].dim) + NPY_HEADER_BYTES
        with self.cache.open_entry(key, size, write_entry) as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            return np.memmap(file, dtype, "r", file.tell(), shape)

    def _create_key(self, *parts: object) -> str:
        """Return a cache key that changes with any training file."""
        signatures = [
            (os.path.realpath(video.origin), get_file_signature(Path(video.origin)), video.time_first)
            for video in self.context.videos
        ]
        return hash_values(NOISE_VERSION, signatures, *parts)
