"""The terms of the paper's loss (section 3.4). Frames are (..., dim)."""

import torch
import torch.nn.functional as F
from torch import Tensor

LOG_SIGMA = 1.0
LOG_RADIUS = 4


def compute_masked_mse(predicted: Tensor, target: Tensor, valid_mask: Tensor) -> Tensor:
    errors = F.mse_loss(predicted, target, reduction="none").mean(-1)
    return (errors * valid_mask).sum() / valid_mask.sum().clamp(min=1)


def compute_cycle_mse(real: Tensor, first_pass: Tensor, second_pass: Tensor) -> Tensor:
    """Sum the MSEs of (x, x'), (x, x'') and (x', x'') over both directions. Each input is (direction, ..., dim)."""
    pair_sum = F.mse_loss(first_pass, real) + F.mse_loss(second_pass, real) + F.mse_loss(second_pass, first_pass)
    return len(real) * pair_sum


def apply_laplacian_of_gaussian(frames: Tensor) -> Tensor:
    """Return the second derivative of a Gaussian blur along the feature axis, with replicate padding."""
    offsets = torch.arange(-LOG_RADIUS, LOG_RADIUS + 1, device=frames.device) / LOG_SIGMA
    gaussian = torch.exp(-(offsets**2) / 2)
    kernel = (offsets**2 - 1) / LOG_SIGMA**2 * gaussian / gaussian.sum()
    padded = F.pad(frames.flatten(0, -2), (LOG_RADIUS, LOG_RADIUS), mode="replicate")
    return (padded.unfold(-1, len(kernel), 1) * kernel).sum(-1).reshape(frames.shape)


def compute_least_squares(scores: Tensor, label: float) -> Tensor:
    """Return the adversarial loss. `label` is 1 for real, or 0 for fake."""
    return (scores - label).square().mean()
