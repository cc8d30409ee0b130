"""The feature encoders: a generator's prediction, and a moving average as a control."""

__lazy_modules__ = ["sfgans_core.encoding.generator"]

import contextlib
import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..cache import Cache, create_anonymous_file
from ..data.features import Array, Video, scan_videos
from ..data.readers.npy import get_file_signature, save_array
from ..encoding.generator import ENCODER_VERSION, Generator
from ..utils.files import hash_values

NPY_HEADER_BYTES = 256
SMOOTHING_FRAMES = 5

CacheEntry = tuple[str, int, Callable[[Path], None]]
"""The key, the approximate size in bytes, and the function that writes the file."""


@dataclass
class GeneratorEncoder:
    """A generator at one horizon, with cached outputs. `load_generator` is called on first use."""

    load_generator: "Callable[[], Generator]"
    horizon: int
    cache: Cache
    _entries: dict[tuple[Path, tuple[int, ...]], CacheEntry] = field(default_factory=dict, init=False)

    @cached_property
    def generator(self) -> "Generator":
        return self.load_generator()

    @cached_property
    def identity(self) -> str:
        """A hash of the generator's weights, precision and device type."""
        generator, weights = self.generator, hashlib.sha256()
        for tensor in generator.network.state_dict().values():
            weights.update(tensor.cpu().numpy().tobytes())
        return hash_values(weights.hexdigest(), generator.precision, generator.device.type, ENCODER_VERSION)

    def describe_settings(self) -> str:
        """Return the horizon, and the precision and device if the generator was loaded."""
        if "generator" not in vars(self):
            return f"horizon {self.horizon}"
        return f"horizon {self.horizon}, {self.generator.precision} on {self.generator.device}"

    def load_model(self) -> None:
        _ = self.generator

    def open_encoded(self, path: Path) -> BinaryIO:
        return self.cache.open_entry(*self._get_entry(path))

    def prefetch_file(self, path: Path) -> bool:
        with self.cache.open_stored_entry(*self._get_entry(path)) or contextlib.nullcontext() as file:
            return file is not None

    def _get_entry(self, path: Path) -> CacheEntry:
        signature = get_file_signature(path)
        if (path, signature) not in self._entries:
            (video,) = scan_videos([path], self.generator.info.dim)
            key = hash_values(os.path.realpath(path), signature, video.time_first, self.identity, self.horizon)
            size = max(path.stat().st_size, 4 * video.frames * video.dim) + NPY_HEADER_BYTES
            self._entries[path, signature] = key, size, partial(self.generator.write_encoded, video, self.horizon)
        return self._entries[path, signature]


@dataclass(frozen=True)
class MovingAverageEncoder:
    videos: Mapping[str, Video]
    """Keyed by name. They determine the orientation of the listed files."""

    def load_model(self) -> None:
        pass

    def open_encoded(self, path: Path) -> BinaryIO:
        video = self.videos.get(path.stem) or scan_videos([path])[0]
        averaged = compute_moving_average(video.read().T)
        stored = np.ascontiguousarray(averaged.T if video.time_first else averaged)
        return create_anonymous_file(partial(save_array, stored))

    def prefetch_file(self, path: Path) -> bool:
        return False


def compute_moving_average(features: Array) -> Array:
    """Return the causal mean of `SMOOTHING_FRAMES` frames. `features` is (dim, time)."""
    padded = np.pad(features.astype(np.float32), ((0, 0), (SMOOTHING_FRAMES - 1, 0)), mode="edge")
    averaged: Array = np.lib.stride_tricks.sliding_window_view(padded, SMOOTHING_FRAMES, axis=1).mean(axis=2)
    return averaged
