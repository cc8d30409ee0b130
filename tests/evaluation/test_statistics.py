import numpy as np
import pytest
from scipy import stats

from sfgans_core.evaluation.statistics import VarianceSource, estimate_mean

TRIAL_COUNT = 4000
TRUE_MEAN = 5.0


def simulate_coverage(split_deviation, seed_deviations, seed_counts):
    """The fraction of intervals that contain `TRUE_MEAN`. Each trial draws new split effects around it."""
    rng = np.random.default_rng(0)
    covered_count = 0
    for _ in range(TRIAL_COUNT):
        effects = rng.normal(TRUE_MEAN, split_deviation, len(seed_counts))
        low, high = estimate_mean(map(rng.normal, effects, seed_deviations, seed_counts)).interval
        covered_count += low <= TRUE_MEAN <= high
    return covered_count / TRIAL_COUNT


BALANCED_DESIGNS = {
    "one split, no split effect": (0, [3], [3]),
    "two splits": (3, [3] * 2, [3] * 2),
    "no split effect": (0, [3] * 4, [3] * 4),
    "equal split and seed variance": (3, [3] * 4, [3] * 4),
    "dominant split variance": (6, [1] * 4, [3] * 4),
    "many seeds": (3, [3] * 3, [8] * 3),
    "two seeds": (3, [3] * 5, [2] * 5),
    "one seed": (3, [3] * 4, [1] * 4),
}
UNBALANCED_DESIGNS = {
    "unequal seed variances": (3, [1, 2, 3, 6], [3] * 4),
    "one high-variance split": (1, [1, 1, 1, 8], [3] * 4),
    "fewest seeds at the highest variance": (3, [1, 2, 3, 6], [5, 3, 3, 1]),
    "fewest seeds at the lowest variance": (3, [1, 2, 3, 6], [1, 3, 3, 5]),
}


@pytest.mark.parametrize("design", BALANCED_DESIGNS)
def test_coverage_is_nominal_in_balanced_designs(design):
    assert simulate_coverage(*BALANCED_DESIGNS[design]) == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize("design", UNBALANCED_DESIGNS)
def test_coverage_is_at_least_nominal_in_unbalanced_designs(design):
    assert 0.94 <= simulate_coverage(*UNBALANCED_DESIGNS[design]) <= 0.985


def test_one_split_does_not_cover_the_split_effect():
    assert simulate_coverage(6, [1], [3]) < 0.5


def test_one_split_gives_the_paired_t_interval():
    treatment, baseline = np.array([55.0, 61.5, 58.0]), np.array([50.0, 52.0, 54.5])
    estimate = estimate_mean([treatment - baseline])
    assert estimate.interval == pytest.approx(stats.ttest_rel(treatment, baseline).confidence_interval())
    assert (estimate.spread, estimate.standard_error) == (
        VarianceSource.SEEDS,
        pytest.approx(stats.sem(treatment - baseline)),
    )


def test_several_splits_give_the_t_interval_on_split_means():
    estimate, means = estimate_mean([[1.0, 4.0, 2.5, 8.5], [7.0, 7.5], [-1.0]]), [4.0, 7.25, -1.0]
    assert estimate.interval == pytest.approx(stats.ttest_1samp(means, 0).confidence_interval())
    assert (estimate.spread, estimate.standard_error) == (VarianceSource.SPLITS, pytest.approx(stats.sem(means)))


def test_splits_have_equal_weight():
    assert estimate_mean([[1, 2, 3, 2, 2], [9, 11]]).mean == 6


def test_more_seeds_do_not_hide_a_difference_between_splits():
    few_seeds, many_seeds = (estimate_mean([[1, 3] * count, [21, 23] * count]) for count in (1, 50))
    assert many_seeds.interval == pytest.approx(few_seeds.interval)
    assert not many_seeds.excludes_zero


@pytest.mark.parametrize(
    ("splits", "spread", "standard_error"),
    [
        ([[4.0]], VarianceSource.SINGLE, None),
        ([[0.0, 0.0], [0.0, 0.0]], VarianceSource.CONSTANT, 0.0),
        ([[1.0, 3.0], [0.0, 4.0]], VarianceSource.CONSTANT, 0.0),
        ([[50.3 - 50.0, 60.3 - 60.0, 0.1 + 0.2]], VarianceSource.CONSTANT, 0.0),
        ([[2.0], [2.0]], VarianceSource.CONSTANT, 0.0),
    ],
)
def test_zero_variance_gives_no_interval_and_no_significance(splits, spread, standard_error):
    estimate = estimate_mean(splits)
    assert (estimate.interval, estimate.spread, estimate.excludes_zero) == (None, spread, False)
    assert estimate.standard_error == standard_error
