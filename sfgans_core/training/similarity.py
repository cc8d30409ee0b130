"""The paper's three metrics (section 3.5), for frames shaped (..., dim) on a scale of 0 to 255."""

import torch
from torch import Tensor

PEAK = 255.0
C1, C2 = (0.01 * PEAK) ** 2, (0.03 * PEAK) ** 2
MIN_MSE = 1e-10
"""Keeps the PSNR of a perfect prediction finite."""


def compute_mse(target: Tensor, predicted: Tensor) -> Tensor:
    """Equation 5, which sums over the features."""
    return (target - predicted).square().sum(-1)


def compute_psnr(target: Tensor, predicted: Tensor) -> Tensor:
    """Equation 6, which divides by the root of that sum."""
    return 10 * torch.log10(PEAK**2 / compute_mse(target, predicted).clamp(min=MIN_MSE).sqrt())


def compute_ssim(target: Tensor, predicted: Tensor) -> Tensor:
    """Equation 7, with the whole vector as its one window."""
    mean_target, mean_predicted = target.mean(-1), predicted.mean(-1)
    target, predicted = target - mean_target[..., None], predicted - mean_predicted[..., None]
    covariance = (target * predicted).mean(-1)
    variances = target.square().mean(-1) + predicted.square().mean(-1)
    luminance = (2 * mean_target * mean_predicted + C1) / (mean_target**2 + mean_predicted**2 + C1)
    return luminance * (2 * covariance + C2) / (variances + C2)


METRICS = {"mse": compute_mse, "psnr": compute_psnr, "ssim": compute_ssim}


class Similarity:
    """Averages the metrics over frames, and compares the error with the baseline that repeats the current frame."""

    def __init__(self, lowest: float, highest: float, scale: Tensor) -> None:
        self.lowest, self.gain, self.scale = lowest, PEAK / (highest - lowest or 1.0), scale
        self.frame_count = 0
        self.sums = dict.fromkeys(METRICS, 0.0)
        self.error = self.baseline_error = 0.0

    def add_frames(self, current: Tensor, target: Tensor, predicted: Tensor) -> None:
        """Each argument is (time, dim), in the original feature units."""
        self.frame_count += len(target)
        self.error += float(((predicted - target) / self.scale).square().sum())
        self.baseline_error += float(((current - target) / self.scale).square().sum())
        target, predicted = (target - self.lowest) * self.gain, (predicted - self.lowest) * self.gain
        for name, metric in METRICS.items():
            self.sums[name] += float(metric(target, predicted).sum())

    def compute_means(self) -> dict[str, float]:
        """Return the defined metrics: none without frames, and no relative error for constant features."""
        means = {name: total / self.frame_count for name, total in self.sums.items() if self.frame_count}
        if self.baseline_error:
            means["relative_error"] = self.error / self.baseline_error
        return means
