"""A synthetic data set in the MS-TCN layout, for the demo and for tests."""

from pathlib import Path

import numpy as np

from ..errors import SfgansError
from ..utils.files import write_lines
from .features import Array

SEGMENT_FRAMES = 40
NEXT_CLASS_PROBABILITY = 0.7
"""The probability that the next class follows an action. Otherwise a random class does."""
CLASS_DISTANCE = 3.0
"""Between class means, in standard deviations of the noise. Fixed, so that difficulty hardly depends on D."""
NOISE_AUTOCORRELATIONS = (0.0, 0.7, 0.97)
"""The lag-1 autocorrelations of the noise's equal-variance components: white noise, motion and drift."""
TRANSITION_DECAY = 0.6


def write_synthetic(
    root: Path,
    *,
    videos: int = 12,
    frames: int = 400,
    dim: int = 32,
    classes: int = 6,
    splits: int = 1,
    seed: int = 0,
    smoothing: float = 0.0,
) -> Path:
    """Write a data set under `root`, and return `root`.

    Video lengths are within 25% of `frames`. The splits have disjoint test sets, of at most 25% of the videos.
    `smoothing`, from 0 to 1, is the decay of an exponential moving average over the frames.
    """
    if not 1 <= splits <= videos or min(videos, classes) < 2 or min(frames, dim) < 1:
        raise SfgansError(
            "A synthetic data set needs at least 2 videos, 2 classes, 1 frame, 1 dimension, 1 split and a video for "
            f"each split, but got {videos=}, {classes=}, {frames=}, {dim=}, {splits=}."
        )
    rng = np.random.default_rng(seed)
    labels = ["background", *(f"action_{index}" for index in range(1, classes))]
    names = [f"video_{index:02}" for index in range(videos)]
    means = rng.standard_normal((classes, dim))
    means *= CLASS_DISTANCE / np.sqrt(2) / np.linalg.norm(means, axis=1, keepdims=True)
    lengths = rng.permutation(np.ceil(np.linspace(0.75, 1.25, videos) * frames).astype(int))

    (root / "features").mkdir(parents=True, exist_ok=True)
    write_lines(root / "mapping.txt", [f"{index} {label}" for index, label in enumerate(labels)])
    for name, length in zip(names, lengths, strict=True):
        class_indices = _draw_class_indices(rng, length, classes)
        signal = _apply_recursive_filter(means[class_indices], TRANSITION_DECAY, gain=1 - TRANSITION_DECAY)
        features = _apply_recursive_filter(signal + _draw_noise(rng, length, dim), smoothing, gain=1 - smoothing)
        np.save(root / "features" / f"{name}.npy", np.ascontiguousarray(features.T, dtype=np.float32))
        write_lines(root / "groundTruth" / f"{name}.txt", [labels[index] for index in class_indices])
    for split in range(splits):
        test = names[split :: max(splits, 4)]
        for part, listed in (("train", [name for name in names if name not in test]), ("test", test)):
            write_lines(root / f"splits/{part}.split{split + 1}.bundle", [f"{name}.txt" for name in listed])
    return root


def _draw_class_indices(rng: np.random.Generator, frames: int, classes: int) -> Array:
    """Return a class index for each frame, starting with background."""
    mean_duration = min(SEGMENT_FRAMES, frames / classes)  # short videos still contain several classes
    class_indices: list[int] = []
    action = 0
    while len(class_indices) < frames:
        class_indices += [action] * int(np.ceil(mean_duration * rng.uniform(0.4, 1.6)))
        action = (action + (1 if rng.random() < NEXT_CLASS_PROBABILITY else int(rng.integers(1, classes)))) % classes
    return np.array(class_indices[:frames])


def _draw_noise(rng: np.random.Generator, frames: int, dim: int) -> Array:
    """Return (time, dim) noise of unit variance."""
    components = [
        _apply_recursive_filter(rng.standard_normal((frames, dim)), decay, gain=np.sqrt(1 - decay**2))
        for decay in NOISE_AUTOCORRELATIONS
    ]
    noise: Array = np.sum(components, axis=0) / np.sqrt(len(components))
    return noise


def _apply_recursive_filter(values: Array, decay: float, gain: float) -> Array:
    filtered = values.copy()
    for frame in range(1, len(values)):
        filtered[frame] = decay * filtered[frame - 1] + gain * values[frame]
    return filtered
