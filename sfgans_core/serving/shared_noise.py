"""Sends additive noise to clients: one anonymous file that each process maps, and an offset for each load."""

import os
import uuid
import weakref
import zlib
from collections import Counter
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ..cache import create_anonymous_file
from ..transforms.base import AdditiveNoise
from .server import Message


class SharedNoise:
    def __init__(self, noise: AdditiveNoise) -> None:
        self._noise, time_first = noise, noise.videos[0].time_first
        self._paths = {os.path.realpath(video.origin) for video in noise.videos}
        self._load_counts = Counter[str]()
        self.noisy_load_count = 0
        # In the videos' own orientation, so that the addition reads both arrays sequentially.
        stored = np.ascontiguousarray(noise.values.T if time_first else noise.values, np.float32)
        self._description = {"noise": uuid.uuid4().hex, "shape": stored.shape, "time_first": time_first}
        # The file has no header, because processes that share a descriptor share its position.
        self._file = create_anonymous_file(stored.tofile)
        weakref.finalize(self, self._file.close)

    def applies_to(self, path: Path) -> bool:
        return os.path.realpath(path) in self._paths

    def draw_sample(self, video: str) -> Message:
        """Return the reply fields for the next load of `video`. They depend only on the seed and the load's index."""
        noise, load_index = self._noise, self._load_counts[video]
        self._load_counts[video] += 1
        strength = noise.strength * noise.schedule.get_factor(load_index)
        if strength == 0:
            return {}
        self.noisy_load_count += 1
        rng = np.random.default_rng([noise.seed, zlib.crc32(os.fsencode(video)), load_index])
        start = int(rng.integers(noise.values.shape[1]))
        return {"sample": self._description | {"start": start, "strength": strength}}

    def open_values(self) -> BinaryIO:
        return os.fdopen(os.dup(self._file.fileno()), "rb")
