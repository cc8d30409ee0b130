import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sfgans_core.training.selection import LowestError, PaperRule


def create_epochs(validation, train=None):
    """Return epochs from one score each, or from rows of three metrics, where higher is better. Prepend epoch 0."""
    epochs = [{} for _ in validation]
    for subset, rows in (("validation", validation), ("train", validation if train is None else train)):
        for epoch, row in zip(epochs, rows, strict=True):
            mse, psnr, ssim = np.broadcast_to(row, 3)
            epoch |= {f"{subset}/mse": 5000 - 10 * mse, f"{subset}/psnr": 20 + psnr, f"{subset}/ssim": ssim / 1000}
    return [epochs[0], *epochs]


def test_of_the_25_best_the_epoch_nearest_its_training_score_is_kept():
    validation = np.arange(101.0)
    train = (validation + 50) % 101
    train[[75, 76]] = 75, 74  # Index 75 agrees perfectly but is the 26th best, and 76 is the 25th.
    assert PaperRule().select_epoch(create_epochs(validation, train)) == 1 + 76


def test_each_metric_counts_the_same_whatever_its_units():
    # MSE has by far the widest range, and has the same weight as each of the other two.
    assert PaperRule().select_epoch(create_epochs([(100, 0, 0), (0, 1, 1)])) == 2
    assert PaperRule().select_epoch(create_epochs([(100, 1, 0), (0, 0, 1)])) == 1


def test_a_short_run_keeps_one_of_its_better_half():
    # The worst epoch's two scores agree exactly, as they do in any run that improves.
    assert PaperRule().select_epoch(create_epochs([0, 5, 8, 10], train=[0, 10, 7, 6])) == 3


@pytest.mark.parametrize(("validation", "expected"), [([3], 1), ([3] * 40, 1), ([(3, 1, 0), (3, 2, 0), (3, 0, 0)], 2)])
@pytest.mark.filterwarnings("error")
def test_a_constant_metric_is_ignored(validation, expected):
    assert PaperRule().select_epoch(create_epochs(validation)) == expected


def test_convergence_is_25_epochs_without_a_new_best_in_any_metric():
    rule, start = PaperRule(), [(5, 5, 0), (0, 0, 5)]
    assert not rule.has_converged(create_epochs(start + [(1, 1, 1)] * 24))
    assert rule.has_converged(create_epochs(start + [(1, 1, 1)] * 25))
    assert not rule.has_converged(create_epochs([0])[:1])


@given(seed=st.integers(0, 999), count=st.integers(1, 90))
def test_the_chosen_epochs_weights_were_never_dropped(seed, count):
    rng, rule = np.random.default_rng(seed), PaperRule()
    validation = rng.normal(size=(count, 1)) + 0.3 * rng.normal(size=(count, 3))
    epochs = create_epochs(validation, rng.normal(size=(count, 3)))
    chosen = rule.select_epoch(epochs)
    assert all(chosen in rule.select_candidates(epochs[:end]) for end in range(chosen + 1, len(epochs) + 1))


def test_the_weights_of_dominated_epochs_are_dropped():
    assert PaperRule().select_candidates(create_epochs(np.arange(60.0))) == set(range(36, 61))


def test_the_lowest_error_is_kept_and_five_worse_epochs_end_the_fit():
    rule, epochs = LowestError(), [{"validation/error": error} for error in (3, 1, 2, 2, 2, 2, 2)]
    assert (rule.select_epoch(epochs), rule.select_candidates(epochs)) == (1, {1})
    assert rule.has_converged(epochs)
    assert not rule.has_converged(epochs[:-1])
