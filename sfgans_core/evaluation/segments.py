"""Segments (runs of equal labels), and the segmental Edit and F1 metrics (Lea et al., CVPR 2017)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..data.features import Array


@dataclass(frozen=True)
class Segments:
    """A video's segments in order, without background. `ends` are exclusive."""

    labels: Array
    starts: Array
    ends: Array

    def __len__(self) -> int:
        return len(self.labels)


def find_segments(frames: Array, background: Sequence[int], last_ends_early: bool) -> Segments:
    """Split the label ids `frames` into segments, and drop those whose label is in `background`."""
    changes = np.flatnonzero(frames[1:] != frames[:-1]) + 1
    starts, ends = np.append(0, changes), np.append(changes, len(frames) - last_ends_early)
    is_foreground = ~np.isin(frames[starts], background)
    return Segments(frames[starts][is_foreground], starts[is_foreground], ends[is_foreground])


def compute_edit_similarity(truth: Segments, predicted: Segments) -> float:
    """Return 1 - the Levenshtein distance between the two label sequences, divided by the longer one's length."""
    shorter, longer = sorted((truth.labels, predicted.labels), key=len)
    columns = np.arange(len(longer) + 1)
    distances = columns
    for row, label in enumerate(shorter, start=1):
        distances = np.append(row, np.minimum(distances[1:] + 1, distances[:-1] + (longer != label)))
        distances = np.minimum.accumulate(distances - columns) + columns  # all insertions of the row, vectorized
    return 1 - int(distances[-1]) / max(len(longer), 1)


def count_true_positives(truth: Segments, predicted: Segments, thresholds: Sequence[float]) -> list[int]:
    """For each IoU threshold, count the true segments that are the best match of a predicted segment."""
    # Two segments that overlap share the later one's first frame, so there are few candidate pairs.
    frames = np.union1d(truth.starts, predicted.starts)
    true_indices = np.searchsorted(truth.starts, frames, side="right") - 1
    predicted_indices = np.searchsorted(predicted.starts, frames, side="right") - 1
    is_valid = (true_indices >= 0) & (predicted_indices >= 0)
    true_indices, predicted_indices = true_indices[is_valid], predicted_indices[is_valid]

    starts = np.stack([truth.starts[true_indices], predicted.starts[predicted_indices]])
    ends = np.stack([truth.ends[true_indices], predicted.ends[predicted_indices]])
    iou = (ends.min(0) - starts.max(0)) / np.maximum(ends.max(0) - starts.min(0), 1)
    iou *= truth.labels[true_indices] == predicted.labels[predicted_indices]

    best = find_group_maxima(predicted_indices, iou)  # a tie selects the earlier true segment
    return [len(np.unique(true_indices[best][iou[best] >= threshold])) for threshold in thresholds]


def find_group_maxima(groups: Array, values: Array) -> Array:
    """Return the index of the first largest value of each group, in ascending order of group."""
    order = np.argsort(-values, kind="stable")
    return order[np.unique(groups[order], return_index=True)[1]]
