"""The decoder on label sequences: optimality, the effect of each prior, and degenerate inputs."""

from dataclasses import replace
from itertools import groupby, product

import numpy as np
import pytest

from sfgans_core.evaluation.priors import ClassCosts, estimate_priors
from sfgans_core.evaluation.segments import find_segments
from sfgans_core.evaluation.viterbi import (
    CELLS_PER_MEDIAN_DURATION,
    MAX_LOOKBACK,
    decode_labels,
    find_anchors,
    find_best_path,
    select_boundaries,
)


def expand_runs(text):
    """`a2 b1` gives a, a, b."""
    return [run[0] for run in text.split() for _ in range(int(run[1:]))]


def create_priors(*videos):
    return estimate_priors([expand_runs(video) for video in videos] * 10)


def compute_path_cost(path, frames, boundaries, anchors, costs, segment_costs, mismatch_cost, max_lookback):
    """The documented objective, evaluated one segment at a time."""
    total, start, previous = costs.start[path[0]] + costs.end[path[-1]], 0, None
    for label, intervals in groupby(path):
        end = start + len(list(intervals))
        first_frame, end_frame = boundaries[start], boundaries[end]
        durations = [end_frame - first_frame]
        if end - start > max_lookback:
            durations = range(boundaries[start + max_lookback] - first_frame, len(frames) + 1)
        total += costs.compute_duration_costs(np.log(durations)[:, None])[:, label].min()
        total += segment_costs[label] + mismatch_cost * np.sum(frames[first_frame:end_frame] != label)
        total += 0 if first_frame <= anchors[label] < end_frame else costs.repeat[label]
        total += 0 if previous is None else costs.transition[previous, label]
        start, previous = end, label
    return total


@pytest.mark.parametrize("max_lookback", [1, 2, 3, MAX_LOOKBACK])
@pytest.mark.parametrize("seed", range(20))
def test_the_path_has_the_lowest_cost_of_all_paths(seed, max_lookback):
    rng, class_count = np.random.default_rng(seed), 2 + seed % 2
    run_labels = rng.permutation(np.arange(12 - 2 * class_count) % class_count)
    frames = np.repeat(run_labels, rng.integers(1, 6, len(run_labels)))
    costs = ClassCosts(
        log_duration_mean=rng.uniform(0, 2.5, class_count),
        log_duration_variance=rng.uniform(0.1, 1, class_count),
        transition=rng.uniform(0, 2, (class_count, class_count)),
        **{name: rng.uniform(0, 2, class_count) for name in ("start", "end", "repeat")},
    )
    runs = find_segments(frames, (), False)
    boundaries = select_boundaries(runs, cell_width=1 + seed % 5)
    segment_costs, mismatch_cost = rng.uniform(0, 1, class_count), rng.uniform(0.1, 2)
    problem = frames, boundaries, find_anchors(runs), costs, segment_costs, mismatch_cost, max_lookback
    paths = product(range(class_count), repeat=len(boundaries) - 1)
    expected_cost = min(compute_path_cost(path, *problem) for path in paths)
    assert compute_path_cost(find_best_path(*problem), *problem) == pytest.approx(expected_cost)


@pytest.mark.parametrize(
    ("predicted", "expected"),
    [
        ("a40 b40 c40", "a40 b40 c40"),
        ("a20 c2 a18 b40 c40", "a40 b40 c40"),
        ("b2 a38 b40 c38 a2", "a40 b40 c40"),
        ("a40 b20 x1 b19 c40", "a40 b40 c40"),
        ("a40 x40 c40", "a40 x40 c40"),
        ("b1", "b1"),
        ("x500", "x500"),
        ("", ""),
    ],
)
def test_implausible_runs_are_relabelled_and_plausible_ones_kept(predicted, expected):
    priors = create_priors("a30 b50 c40", "a50 b30 c45", "a40 b40 c30")
    assert decode_labels(expand_runs(predicted), priors) == expand_runs(expected)


def test_a_short_run_is_kept_only_if_its_class_is_short_in_training():
    predicted = expand_runs("a40 b3 a40")
    assert decode_labels(predicted, create_priors("a40 b3 a40", "a50 b4 a30")) == predicted
    assert decode_labels(predicted, create_priors("a80 b80 a80", "a90 b70 a70")) == expand_runs("a83")


def test_the_repeat_cost_removes_the_shorter_occurrence_of_a_class():
    priors = create_priors("a30 b50 c40", "b30 c50 a40", "c30 b60 a50", "b40 a20 c60")
    predicted = expand_runs("a50 b40 a25 c40")
    for repeat_cost, expected in ((0.0, "abac"), (20.0, "abc")):
        costs = replace(priors.costs, repeat=np.full(4, repeat_cost))
        decoded = decode_labels(predicted, replace(priors, costs=costs))
        assert "".join(label for label, _ in groupby(decoded)) == expected


def test_a_class_is_removed_if_similar_training_videos_lack_it():
    predicted = expand_runs("a60 b60 c30")
    cooccurring_priors = create_priors("c30 a60 b60", "d60 e60")
    disjoint_priors = create_priors("a60 b60", "c30 d60 e60")
    assert "c" in decode_labels(predicted, cooccurring_priors)
    assert "c" not in decode_labels(predicted, disjoint_priors)


def test_costs_follow_the_training_frequencies():
    priors = create_priors("a10 b40 a10 c20")
    costs = priors.costs.select_classes(priors.get_class_indices("abc"))
    assert (costs.start.argmin(), costs.end.argmin(), costs.repeat.argmin()) == (0, 2, 0)
    assert costs.transition[1, 0] < costs.transition[1, 2]
    assert list(costs.log_duration_mean.argsort()) == [0, 2, 1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("training_video", ["a1", "a9", "a5 b5"])
def test_degenerate_training_labels_give_finite_costs(training_video):
    priors = estimate_priors([expand_runs(training_video)])
    assert all(np.isfinite(array).all() for array in vars(priors.costs).values())
    assert len(decode_labels(expand_runs("a9 b1 a3 x7"), priors)) == 20


def test_a_prediction_that_changes_at_every_frame_gives_its_majority_segments():
    priors = create_priors("a900 b1100", "a1200 b800", "c30 d20 a1000")
    decoded = decode_labels([*"acad" * 250, *"bcbd" * 250], priors)
    assert [label for label, _ in groupby(decoded)] == ["a", "b"]
    assert decoded.count("a") == pytest.approx(1000, abs=priors.median_duration / CELLS_PER_MEDIAN_DURATION)


def test_a_segment_may_span_more_intervals_than_the_lookback():
    predicted = expand_runs("a9 b1 " * 3 * MAX_LOOKBACK + "a9")
    priors = create_priors("a2000 b20 c10 d20 c10", "a1500 b30 c12 d10 c20")
    assert set(decode_labels(predicted, priors)) == {"a"}


def test_boundaries_are_thinned_only_if_they_outnumber_the_cells():
    runs = find_segments(np.array([0] * 11 + [1, 0, 1] + [2] * 16 + [0] * 5), (), False)
    assert list(select_boundaries(runs, cell_width=7)) == [0, 11, 12, 13, 14, 30, 35]
    assert list(select_boundaries(runs, cell_width=10)) == [0, 14, 30, 35]
