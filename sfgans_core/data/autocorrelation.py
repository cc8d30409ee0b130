"""The temporal autocorrelation of features."""

from collections.abc import Sequence

import numpy as np

from .features import Array, Video

LAGS = tuple(2**power for power in range(9))
MAX_VIDEO_COUNT = 64
MAX_FRAME_COUNT = 2048
MAX_FEATURE_COUNT = 128


def measure_frame_change(videos: Sequence[Video]) -> float | None:
    """Return 1 - autocorrelation at lag 1: near 0 for smooth features, 1 for white noise, None for constant videos.

    Repeats of the previous frame are excluded, so that padding or upsampling by repetition does not lower the result.
    """
    differences = np.concatenate([np.diff(clip, axis=0) for clip in _sample_clips(videos)])
    differences = differences[differences.any(axis=1)]
    return float(np.square(differences).mean()) / 2 if differences.size else None


def measure_correlation_time(videos: Sequence[Video]) -> float:
    """Return the lag in frames at which the autocorrelation first falls to 0.5, or the longest measured lag."""
    clips, changes = _sample_clips(videos), {0: 0.0}
    for lag in LAGS:
        if count := sum(clip[lag:].size for clip in clips):
            changes[lag] = float(sum(np.square(clip[lag:] - clip[:-lag]).sum() for clip in clips)) / (2 * count)
    return float(np.interp(0.5, np.maximum.accumulate(list(changes.values())), list(changes)))


def _sample_clips(videos: Sequence[Video]) -> list[Array]:
    """Return a bounded sample of (time, dim) clips, one per video, with unit variance and no constant features."""
    rng = np.random.default_rng(0)
    feature_indices = np.sort(rng.permutation(videos[0].dim)[:MAX_FEATURE_COUNT])
    clips = []
    for index in rng.permutation(len(videos))[:MAX_VIDEO_COUNT].tolist():
        start = rng.integers(max(0, videos[index].frames - MAX_FRAME_COUNT) + 1)
        clips.append(videos[index].read()[start : start + MAX_FRAME_COUNT, feature_indices].astype(np.float64))
    frames = np.concatenate(clips)
    is_varying = np.ptp(frames, axis=0) > 0
    deviations = frames.std(axis=0)[is_varying]
    return [clip[:, is_varying] / deviations for clip in clips]
