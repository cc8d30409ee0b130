"""Generates temporally smooth noise from the training videos. Arrays here are (dim, time)."""

__lazy_modules__ = ["sfgans_core.encoding.generator"]

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from ..data.autocorrelation import measure_correlation_time
from ..data.features import Array, Video
from ..encoding.generator import Generator
from ..errors import SfgansError
from ..utils.progress import track_progress

NOISE_VERSION = 3
"""Increase it when the same videos would get other noise or another strength. Caches and comparisons check it."""

ERROR_HORIZON = 10
MAX_NOISE_VALUE_COUNT = 2**26
"""Bounds the memory of the noise, and of each of its two components during generation."""
MAX_NOISE_FRAME_COUNT = 2**17
MIN_RANGE_COUNT = 32
BASE_SPACING = 0.4
"""The shortest keyframe spacing, in correlation times of the training features."""
INTERPOLATION_WEIGHTS = {36: 0.5, 6: 0.5, 1: 0.5}
"""The weight of each keyframe spacing, which is a multiple of the shortest and divides the previous one."""
CONTROL_INTERPOLATION_WEIGHTS = {15: 0.7}
MAX_STRENGTH = 10


def generate_noise(videos: Sequence[Video], generator: "Generator | None", *, is_control: bool = False) -> Array:
    """Return the noise that all loads share: interpolated frames, plus the errors of `generator` if it is given."""
    weights = CONTROL_INTERPOLATION_WEIGHTS if is_control else scale_interpolation_spacings(videos)
    noise = interpolate_random_frames(videos, get_noise_frame_count(videos[0].dim), weights)
    if generator:
        errors = compute_generator_errors(generator, videos)
        for start in range(0, noise.shape[1], errors.shape[1]):
            part = noise[:, start : start + errors.shape[1]]
            part += errors[:, : part.shape[1]]
    return noise


def scale_interpolation_spacings(videos: Sequence[Video]) -> dict[int, float]:
    """Return `INTERPOLATION_WEIGHTS` with the spacings converted to frames of `videos`."""
    min_spacing = max(1, round(BASE_SPACING * measure_correlation_time(videos)))
    return {multiple * min_spacing: weight for multiple, weight in INTERPOLATION_WEIGHTS.items()}


def get_noise_frame_count(dim: int) -> int:
    return min(MAX_NOISE_FRAME_COUNT, MAX_NOISE_VALUE_COUNT // dim)


def compute_generator_errors(generator: "Generator", videos: Sequence[Video]) -> Array:
    """Return the frames of `videos` minus their predictions at `ERROR_HORIZON`."""
    errors = _sample_frames(
        videos, lambda clip: clip[:, ERROR_HORIZON:] - generator.encode(clip, ERROR_HORIZON)[:, :-ERROR_HORIZON]
    )
    if not errors.size:
        raise SfgansError(f"Sampling needs a training video of over {ERROR_HORIZON} frames. Pass --no-sample.")
    return errors


def interpolate_random_frames(videos: Sequence[Video], length: int, weights_by_spacing: Mapping[int, float]) -> Array:
    """Sum linear interpolations between random, centred frames. This shifts a video toward other actions."""
    frames, rng = _sample_frames(videos, lambda clip: clip), np.random.default_rng(0)
    frames -= frames.mean(axis=1, keepdims=True)
    noise: Array = np.zeros((len(frames), max(1, length // max(weights_by_spacing))), np.float32)
    for spacing, next_spacing in pairwise([*weights_by_spacing, 1]):
        noise += weights_by_spacing[spacing] * frames.take(rng.integers(frames.shape[1], size=noise.shape[1]), axis=1)
        noise = _upsample_linearly(noise, spacing // next_spacing)
    return noise


def _upsample_linearly(keyframes: Array, factor: int) -> Array:
    """Interpolate `factor` frames from each keyframe toward the next. The last one wraps around to the first."""
    # As a matrix product: NumPy is slow to broadcast over an axis this short.
    endpoints = np.stack([keyframes, np.roll(keyframes, -1, axis=1)], axis=2).reshape(-1, 2)
    fractions = np.arange(factor, dtype=np.float32) / factor
    upsampled: Array = (endpoints @ np.stack([1 - fractions, fractions])).reshape(len(keyframes), -1)
    return upsampled


def check_strength(strength: float) -> None:
    if not 0 <= strength <= MAX_STRENGTH:
        raise SfgansError(f"The sample strength is {strength}. Expected 0 to {MAX_STRENGTH}.")


def _sample_frames(videos: Sequence[Video], transform: Callable[[Array], Array]) -> Array:
    """Concatenate `transform` of each video, or of a random range of each if they exceed `MAX_NOISE_VALUE_COUNT`."""
    rng = np.random.default_rng(0)
    max_length = remaining_count = MAX_NOISE_VALUE_COUNT // videos[0].dim
    if sum(video.frames for video in videos) > remaining_count:
        max_length //= min(MIN_RANGE_COUNT, len(videos))
    parts = []
    with track_progress("Preparing the noise", len(videos)) as advance:
        for video in (videos[index] for index in rng.permutation(len(videos)).tolist()):
            if length := min(video.frames, max_length, remaining_count):
                start = rng.integers(video.frames - length + 1)
                parts.append(transform(video.read()[start : start + length].T.astype(np.float32, order="C")))
                remaining_count -= length
            advance("")
    return np.concatenate(parts, axis=1)
