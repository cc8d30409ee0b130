"""The statistics of the training labels that decoding uses, as costs in nats."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..data.features import Array
from .segments import find_segments

# The weights are the same for all data. docs/decoding.md says how they were chosen.
MISMATCH_WEIGHT = 7.0
"""The cost of relabelling as many frames as the median training segment has."""
DURATION_DEGREES_OF_FREEDOM = 10
MEAN_PSEUDOCOUNT = 1.0
VARIANCE_PSEUDOCOUNT = 3.0
MIN_LOG_DURATION_VARIANCE = 0.05
"""Keeps the costs finite where all training segments have the same duration."""
TRANSITION_WEIGHT = 0.5
TRANSITION_PSEUDOCOUNT = 0.1
ENDPOINT_WEIGHT = 0.5
REPEAT_WEIGHT = 1.0
REPEAT_PSEUDOCOUNT = 0.5
COOCCURRENCE_WEIGHT = 2.0
COOCCURRENCE_SHARPNESS = 10.0
"""The inverse temperature of the softmax that weights training videos by their similarity to a prediction."""
COOCCURRENCE_SMOOTHING = 0.02


@dataclass(frozen=True, kw_only=True)
class ClassCosts:
    """Arrays shaped (classes,), except `transition`."""

    log_duration_mean: Array
    log_duration_variance: Array
    transition: Array
    """(previous class, next class)."""
    start: Array
    end: Array
    repeat: Array
    """Of each segment of the class but its primary one."""

    def select_classes(self, indices: Array) -> "ClassCosts":
        return ClassCosts(**{name: array[np.ix_(*[indices] * array.ndim)] for name, array in vars(self).items()})

    def compute_duration_costs(self, log_durations: Array) -> Array:
        """The Student-t negative log-likelihood, less its minimum. The last axis broadcasts to classes."""
        freedom = DURATION_DEGREES_OF_FREEDOM
        deviations = log_durations - self.log_duration_mean
        costs: Array = np.log1p(np.square(deviations) / (self.log_duration_variance * freedom)) * ((freedom + 1) / 2)
        return costs


@dataclass(frozen=True)
class Priors:
    class_indices: Mapping[str, int]
    costs: ClassCosts
    """With one more class than `class_indices`. The last one stands for any label that the training labels lack."""
    median_duration: float
    """Of all training segments, in frames."""
    class_presence: Array
    """(training videos, classes): 1 where the video has the class. An unseen class counts as present in all."""

    @property
    def mismatch_cost(self) -> float:
        """Of relabelling one frame."""
        return MISMATCH_WEIGHT / self.median_duration

    def get_class_indices(self, labels: Iterable[str]) -> Array:
        return np.array([self.class_indices.get(label, len(self.class_indices)) for label in labels])

    def compute_cooccurrence_costs(self, indices: Array, frame_fractions: Array) -> Array:
        """Return the cost of one segment of each class in `indices`, given each one's fraction of a video's frames.

        A class is expensive if the training videos that contain most of the predicted frames' classes lack it.
        """
        presence = self.class_presence[:, indices]
        weights = np.exp(COOCCURRENCE_SHARPNESS * (presence @ frame_fractions))
        costs: Array = -COOCCURRENCE_WEIGHT * np.log(weights @ presence / weights.sum() + COOCCURRENCE_SMOOTHING)
        return costs


def index_labels(labels: Sequence[str], class_indices: dict[str, int]) -> Array:
    """Return the class index of each frame, after adding new labels to `class_indices`."""
    for label in dict.fromkeys(labels):
        class_indices.setdefault(label, len(class_indices))
    return np.fromiter(map(class_indices.__getitem__, labels), np.intp, len(labels))


def estimate_priors(videos: Iterable[Sequence[str]]) -> Priors:
    """Estimate the priors from each training video's frame labels. There must be a video, and none may be empty."""
    class_indices: dict[str, int] = {}
    segments = [find_segments(index_labels(labels, class_indices), (), last_ends_early=False) for labels in videos]
    class_count = len(class_indices) + 1
    transcripts = [video.labels for video in segments]
    classes = np.concatenate(transcripts)
    log_durations = np.log(np.concatenate([video.ends - video.starts for video in segments]))

    def sum_by_class(indices: Array, weights: Array | None = None) -> Array:
        return np.bincount(indices, weights, class_count)

    # Each class's mean and variance are shrunk toward those of all segments.
    segment_counts = sum_by_class(classes)
    sums = sum_by_class(classes, log_durations)
    means = (sums + MEAN_PSEUDOCOUNT * log_durations.mean()) / (segment_counts + MEAN_PSEUDOCOUNT)
    squares = sum_by_class(classes, np.square(log_durations - means[classes]))
    variances = (squares + VARIANCE_PSEUDOCOUNT * log_durations.var()) / (segment_counts + VARIANCE_PSEUDOCOUNT)

    transition_counts = np.zeros((class_count, class_count))
    for transcript in transcripts:
        np.add.at(transition_counts, (transcript[:-1], transcript[1:]), 1)
    first_classes, last_classes = np.array([transcript[[0, -1]] for transcript in transcripts]).T
    class_presence = np.array([sum_by_class(transcript) > 0 for transcript in transcripts], dtype=float)
    repeat_counts = segment_counts - class_presence.sum(axis=0)
    class_presence[:, -1] = 1
    repeat_fractions = (repeat_counts + REPEAT_PSEUDOCOUNT) / (segment_counts + 2 * REPEAT_PSEUDOCOUNT)

    costs = ClassCosts(
        log_duration_mean=means,
        log_duration_variance=np.maximum(variances, MIN_LOG_DURATION_VARIANCE),
        transition=TRANSITION_WEIGHT * _compute_negative_log_frequencies(transition_counts),
        start=ENDPOINT_WEIGHT * _compute_negative_log_frequencies(sum_by_class(first_classes)),
        end=ENDPOINT_WEIGHT * _compute_negative_log_frequencies(sum_by_class(last_classes)),
        repeat=-REPEAT_WEIGHT * np.log(repeat_fractions),
    )
    return Priors(class_indices, costs, float(np.exp(np.median(log_durations))), class_presence)


def _compute_negative_log_frequencies(counts: Array) -> Array:
    """Smoothed, and normalized over the last axis."""
    smoothed = counts + TRANSITION_PSEUDOCOUNT
    costs: Array = -np.log(smoothed / smoothed.sum(axis=-1, keepdims=True))
    return costs
