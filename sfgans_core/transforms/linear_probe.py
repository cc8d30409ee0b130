"""Measures how well a linear classifier predicts the labels of single frames, on held-out training videos."""

from collections.abc import Sequence

import numpy as np

from ..data.features import Array, Video
from .base import LabelReader

MAX_FRAME_COUNT = 16384
MAX_VIDEO_COUNT = 128
MIN_FRAMES_PER_CLASS = 4
SHRINKAGE = 0.1
HOLD_OUT_PERIOD = 3
"""Every third video is held out."""


def select_probe_videos(videos: Sequence[Video]) -> list[Video]:
    return [videos[index] for index in np.random.default_rng(0).permutation(len(videos))[:MAX_VIDEO_COUNT].tolist()]


def measure_probe_accuracy(videos: Sequence[Video], read_labels: LabelReader) -> float | None:
    """Return the class-balanced accuracy of linear discriminant analysis, or None with too few labels or videos.

    Whole videos are held out, because wide, smooth features let a probe recognise a frame by its neighbours.
    """
    frames, classes, video_indices = _sample_labelled_frames(select_probe_videos(videos), read_labels)
    is_held_out = video_indices % HOLD_OUT_PERIOD == 1
    train_classes, test_classes = classes[~is_held_out], classes[is_held_out]
    known_classes = np.unique(train_classes)
    if min(len(known_classes), len(np.unique(test_classes))) < 2:
        return None
    if len(frames) < MIN_FRAMES_PER_CLASS * len(known_classes):
        return None
    frames -= frames.mean(axis=0)
    frames /= frames.std(axis=0) + 1e-6

    train_frames, is_member = frames[~is_held_out], train_classes[:, None] == known_classes
    means = (is_member / is_member.sum(axis=0)).astype(np.float32).T @ train_frames
    residuals = train_frames - means[is_member.argmax(axis=1)]
    covariance = residuals.T @ residuals / len(residuals) + SHRINKAGE * np.eye(frames.shape[1], dtype=np.float32)
    weights = np.linalg.solve(covariance, means.T)
    scores = frames[is_held_out] @ weights - (means.T * weights).sum(axis=0) / 2
    is_correct = known_classes[scores.argmax(axis=1)] == test_classes
    return float(np.mean([is_correct[test_classes == label].mean() for label in np.unique(test_classes)]))


def _sample_labelled_frames(videos: Sequence[Video], read_labels: LabelReader) -> tuple[Array, Array, Array]:
    """Return random frames, (frames, dim), and the class index and video index of each."""
    rng = np.random.default_rng(0)
    frames, names = [], []
    for video in videos:
        labels = read_labels(video)
        indices = np.array([index for index in labels if index < video.frames], dtype=int)
        indices = np.sort(rng.permutation(indices)[: MAX_FRAME_COUNT // len(videos)])
        frames.append(video.read()[indices].astype(np.float32))
        names += [labels[index] for index in indices]
    video_indices = np.repeat(np.arange(len(frames)), [len(part) for part in frames])
    return np.concatenate(frames), np.unique(names, return_inverse=True)[1], video_indices
