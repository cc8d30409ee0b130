import math

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_laplace
from skimage.metrics import mean_squared_error, peak_signal_noise_ratio, structural_similarity

from sfgans_core.training.losses import (
    apply_laplacian_of_gaussian,
    compute_cycle_mse,
    compute_least_squares,
    compute_masked_mse,
)
from sfgans_core.training.similarity import Similarity, compute_mse, compute_psnr, compute_ssim


def test_masked_mse_excludes_masked_frames():
    predicted = torch.tensor([[1.0, 3.0], [100.0, 100.0], [0.0, 2.0]])
    assert compute_masked_mse(predicted, torch.zeros(3, 2), torch.tensor([True, False, True])) == (1 + 9 + 0 + 4) / 4
    assert compute_masked_mse(predicted, torch.zeros(3, 2), torch.zeros(3, dtype=torch.bool)) == 0


def test_the_cycle_sums_six_pairs():
    real, first_pass, second_pass = torch.tensor([[[0.0], [1.0]], [[1.0], [3.0]], [[3.0], [8.0]]])
    assert compute_cycle_mse(real, first_pass, second_pass) == (1 + 9 + 4) + (4 + 49 + 25)


@pytest.mark.parametrize("dim", [1, 3, 30])
def test_the_laplacian_of_gaussian_is_scipys(dim):
    frames = np.random.default_rng(0).standard_normal((2, 3, dim))
    expected = np.apply_along_axis(gaussian_laplace, -1, frames, sigma=1, mode="nearest")
    np.testing.assert_allclose(apply_laplacian_of_gaussian(torch.from_numpy(frames)), expected, atol=1e-6)


def test_least_squares_is_the_mean_squared_distance_from_the_label():
    scores = torch.tensor([0.5, 3.0])
    assert compute_least_squares(scores, 1) == (0.25 + 4) / 2
    assert compute_least_squares(scores, 0) == (0.25 + 9) / 2


def test_mse_sums_over_features_and_psnr_takes_its_root():
    target, predicted = torch.tensor([10.0, 20.0]), torch.tensor([13.0, 16.0])
    assert compute_mse(target, predicted) == 25
    assert compute_psnr(target, predicted) == pytest.approx(10 * math.log10(255**2 / 5))
    assert compute_psnr(target, target).isfinite()


@pytest.mark.parametrize("seed", range(3))
def test_the_metrics_agree_with_scikit_image(seed):
    rng = np.random.default_rng(seed)
    target = rng.uniform(0, 255, 31)
    predicted = 0.5 * target + rng.normal(20, 30, 31)
    pair = torch.from_numpy(target), torch.from_numpy(predicted)
    assert compute_mse(*pair) == pytest.approx(31 * mean_squared_error(target, predicted))
    # The usual PSNR is 10 log(peak^2 31 / sum), and the paper's is 10 log(peak^2 / sqrt(sum)).
    standard_psnr = peak_signal_noise_ratio(target, predicted, data_range=255)
    assert compute_psnr(*pair) == pytest.approx((standard_psnr + 10 * math.log10(255**2 / 31)) / 2)
    expected_ssim = structural_similarity(target, predicted, win_size=31, data_range=255, use_sample_covariance=False)
    assert compute_ssim(*pair) == pytest.approx(expected_ssim)


def test_similarity_scales_to_255_and_averages_over_frames():
    similarity = Similarity(lowest=-1, highest=50, scale=torch.tensor([1.0, 2.0]))
    similarity.add_frames(*torch.tensor([[[0.0, 0.0]], [[2.0, 4.0]], [[1.0, 2.0]]]))
    similarity.add_frames(*torch.tensor([[[0.0, 0.0]] * 2, [[1.0, 0.0]] * 2, [[1.0, 0.0]] * 2]))
    means = similarity.compute_means()
    assert means["mse"] == pytest.approx((5**2 + 10**2) / 3)
    assert means["relative_error"] == pytest.approx((1 + 1) / (4 + 4 + 1 + 1))
