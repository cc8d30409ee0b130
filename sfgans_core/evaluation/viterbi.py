"""Segmental Viterbi decoding of one video's predicted labels, in time and memory linear in its length."""

from collections.abc import Sequence

import numpy as np

from ..data.features import Array
from .priors import ClassCosts, Priors, index_labels
from .segments import Segments, find_group_maxima, find_segments

DECODER_VERSION = 2
"""Increment it when a change here or in `priors.py` alters the output. Comparisons then decode their runs again."""
CELLS_PER_MEDIAN_DURATION = 8
"""Bounds a video's mean number of candidate boundaries within the duration of a median training segment."""
MAX_LOOKBACK = 64
"""The number of intervals between candidate boundaries over which a segment's duration is tracked."""


def decode_labels(labels: Sequence[str], priors: Priors) -> list[str]:
    """Return the lowest-cost relabelling of `labels`, of the same length, using only the classes that occur in it."""
    class_indices: dict[str, int] = {}
    frames = index_labels(labels, class_indices)
    if len(class_indices) < 2:
        return list(labels)
    runs = find_segments(frames, (), last_ends_early=False)
    boundaries = select_boundaries(runs, cell_width=max(1, int(priors.median_duration / CELLS_PER_MEDIAN_DURATION)))
    indices = priors.get_class_indices(class_indices)
    interval_classes = find_best_path(
        frames,
        boundaries,
        find_anchors(runs),
        class_costs=priors.costs.select_classes(indices),
        segment_costs=priors.compute_cooccurrence_costs(indices, np.bincount(frames) / len(frames)),
        mismatch_cost=priors.mismatch_cost,
    )
    return list(map(list(class_indices).__getitem__, np.repeat(interval_classes, np.diff(boundaries)).tolist()))


def select_boundaries(runs: Segments, cell_width: int) -> Array:
    """Return the frame indices at which a segment may start or end, from 0 to the video's length.

    They are the frames where the predicted label changes. If there are more changes than cells of `cell_width`
    frames, each cell keeps only the one between its longest two runs, which bounds the work on a prediction that
    changes at every frame. Other predictions keep all changes, and so their short segments.
    """
    changes, durations = runs.starts[1:], runs.ends - runs.starts
    if len(changes) * cell_width > runs.ends[-1]:
        changes = changes[find_group_maxima(changes // cell_width, durations[:-1] + durations[1:])]
    return np.concatenate([[0], changes, runs.ends[-1:]])


def find_anchors(runs: Segments) -> Array:
    """Return the middle frame of each class's longest run. The class's segment that contains it is no repeat."""
    longest = find_group_maxima(runs.labels, runs.ends - runs.starts)
    anchors: Array = (runs.starts[longest] + runs.ends[longest]) // 2
    return anchors


def find_best_path(
    frames: Array,
    boundaries: Array,
    anchors: Array,
    class_costs: ClassCosts,
    segment_costs: Array,
    mismatch_cost: float,
    max_lookback: int = MAX_LOOKBACK,
) -> Array:
    """Return the class of each interval between `boundaries`, for the segmentation with the lowest total cost.

    A segment of more than `max_lookback` intervals pays the lowest duration cost of any segment that is at least as
    long as its first `max_lookback` intervals. Such segments share one state per class, so each step takes
    constant time.

    Args:
        frames: (time,) predicted class indices.
        boundaries: Ascending frame indices, from 0 to the video's length.
        anchors: (classes,) frame indices, from `find_anchors`.
        class_costs: The duration, repeat, transition, start and end costs of the classes in `frames`.
        segment_costs: (classes,) further costs of each segment.
        mismatch_cost: The cost of each frame whose class differs from `frames`.
        max_lookback: The number of intervals over which the duration cost is exact.
    """
    interval_count, class_count = len(boundaries) - 1, len(anchors)
    classes = np.arange(class_count)
    # Relabelling costs the same for all classes but the predicted one, so agreement is counted as a reward.
    rewards = np.zeros((interval_count + 1, class_count))
    np.add.at(rewards, (np.repeat(np.arange(1, interval_count + 1), np.diff(boundaries)), frames), mismatch_cost)
    # Every segment pays the repeat cost, and the one that contains the anchor is refunded.
    rewards[np.searchsorted(boundaries, anchors, side="right"), classes] += class_costs.repeat
    rewards = rewards.cumsum(axis=0)

    duration_costs = class_costs.compute_duration_costs(np.log(np.arange(len(frames) + 1).clip(min=1))[:, None])
    minimum_costs_from = np.minimum.accumulate(duration_costs[::-1])[::-1]
    opening_costs = segment_costs + class_costs.repeat
    transition = np.where(np.eye(class_count, dtype=bool), np.inf, class_costs.transition + opening_costs)

    # By (boundary, class): the lowest cost of a path that ends there, and of one that starts a segment there.
    # The latter includes the cumulative reward, which is subtracted again where the segment ends.
    exit_costs, entry_costs = np.empty_like(rewards), np.empty_like(rewards)
    entry_costs[0] = class_costs.start + opening_costs
    long_costs = np.full(class_count, np.inf)
    for end in range(1, interval_count + 1):
        first = max(0, end - max_lookback)
        durations = boundaries[end] - boundaries[first:end]
        best = np.minimum((entry_costs[first:end] + duration_costs[durations]).min(axis=0), long_costs)
        if end >= max_lookback:
            np.minimum(long_costs, entry_costs[first] + minimum_costs_from[durations[0]], out=long_costs)
        exit_costs[end] = best - rewards[end]
        entry_costs[end] = (exit_costs[end, :, None] + transition).min(axis=0) + rewards[end]

    # Backtracking recomputes each choice, so that the loop above stores no argmin.
    long_count = max(0, interval_count - max_lookback)
    long_durations = boundaries[max_lookback : max_lookback + long_count] - boundaries[:long_count]
    long_entry_costs = entry_costs[:long_count] + minimum_costs_from[long_durations]
    is_running_minimum = long_entry_costs == np.minimum.accumulate(long_entry_costs)
    best_long_starts = np.maximum.accumulate(np.where(is_running_minimum, np.arange(long_count)[:, None], 0))

    path = np.empty(interval_count, np.intp)
    end, next_costs = interval_count, class_costs.end
    while end:
        label = int((exit_costs[end] + next_costs).argmin())
        first = max(0, end - max_lookback)
        totals = entry_costs[first:end, label] + duration_costs[boundaries[end] - boundaries[first:end], label]
        start = first + int(totals.argmin())
        if first and long_entry_costs[best_long_starts[first - 1, label], label] < totals.min():
            start = int(best_long_starts[first - 1, label])
        path[start:end] = label
        end, next_costs = start, transition[:, label]
    return path
