"""The temporal network's linear paths, solved by ridge regression before any training step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from ..model.base import CONTEXT, WINDOW
from ..model.temporal.network import OUTLIER_LIMIT, TemporalNetwork
from ..utils.progress import track_progress
from .clips import FUTURE, Clips, FramePool, FrameRange, sample_frame_ranges

PENALTIES = torch.logspace(0, 7, 15)
MAX_FRAMES = 2**18
"""More frames barely change the solution. The validation limit is a quarter of this."""
MAX_FILTER_VALUES = 2**26
"""A filter has only WINDOW weights, which are shared across features, so it needs fewer samples."""
SPAN = 512
HORIZONS = range(1, TemporalNetwork.max_horizon + 1)


@dataclass
class Moments:
    """The sufficient statistics of a batch of independent least-squares problems."""

    gram: Tensor
    """(..., inputs, inputs)"""
    cross: Tensor
    """(horizon, ..., inputs, outputs)"""

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.gram + other.gram, self.cross + other.cross)

    def to_float64(self, device: torch.device) -> "Moments":
        return Moments(self.gram.to(device).double(), self.cross.to(device).double())

    def average_problems(self) -> "Moments":
        return Moments(self.gram.mean(0, keepdim=True), self.cross.mean(1, keepdim=True))

    def subtract_fit(self, weights: Tensor) -> "Moments":
        """Return the statistics for predicting the residual of `weights`."""
        return Moments(self.gram, self.cross - self.gram @ weights)


def solve_ridge(moments: Moments, penalties: Tensor) -> Tensor:
    """Ridge regression with a penalty for each horizon: (horizon, ..., inputs, outputs)."""
    eye = torch.eye(moments.gram.shape[-1])
    weights = torch.empty_like(moments.cross)
    for penalty in torch.unique(penalties):
        factor = torch.linalg.cholesky(moments.gram + penalty * eye)
        weights[penalties == penalty] = torch.cholesky_solve(moments.cross[penalties == penalty], factor)
    return weights


def select_penalties(train: Moments, validation: Moments) -> Tensor:
    """For each horizon, return the penalty whose solution on `train` has the lowest squared error on `validation`."""
    # In the eigenbasis of the Gram matrix a penalty only rescales rows, so each candidate is cheap to evaluate.
    eigenvalues, eigenvectors = torch.linalg.eigh(train.gram)
    # The penalty must exceed the rounding error of the sums, which could also make the matrix indefinite.
    candidates = PENALTIES.clamp(min=1e-6 * float(eigenvalues.max()))
    shrinkage = 1 / (eigenvalues.clamp(min=0)[..., None] + candidates)
    validation_gram = eigenvectors.mT @ validation.gram @ eigenvectors
    errors = []
    for train_cross, validation_cross in zip(train.cross, validation.cross, strict=True):
        rows, validation_rows = eigenvectors.mT @ train_cross, eigenvectors.mT @ validation_cross
        quadratic = (validation_gram * (rows @ rows.mT)) @ shrinkage
        error = shrinkage * (quadratic - 2 * (rows * validation_rows).sum(-1, keepdim=True))
        errors.append(error.flatten(0, -2).sum(0))
    return candidates[torch.stack(errors).argmin(1)]


@torch.no_grad()
def fit_linear(
    network: TemporalNetwork, train: list[FrameRange], validation: list[FrameRange], *, show: bool
) -> Tensor:
    """Fit the linear paths of `network` on the `train` ranges, with penalties selected on `validation`.

    Return the `mix` that the same penalties give on both subsets, for use after epoch selection.
    """
    subsets = sample_frame_ranges(train, MAX_FRAMES), sample_frame_ranges(validation, MAX_FRAMES // 4)
    filter_subsets = [sample_frame_ranges(ranges, MAX_FILTER_VALUES // network.dim) for ranges in subsets]
    _fit_components(network, FramePool(filter_subsets[0], network))
    sum_device = network.mean.device if network.mean.is_cuda else torch.device("cpu")  # MPS has no float64.
    with track_progress("Solving the linear part", sum(map(len, (*filter_subsets, *subsets))), show=show) as advance:

        def sum_moments(compute: Callable[[TemporalNetwork, Clips], Moments], ranges: list[FrameRange]) -> Moments:
            total = Moments(torch.zeros(()).double(), torch.zeros(()).double())
            for frame_range in ranges:
                clips = FramePool([frame_range], network).iterate_clips(SPAN)
                total += reduce(Moments.__add__, (compute(network, clip) for clip in clips)).to_float64(sum_device)
                advance("")
            return total.to_float64(torch.device("cpu"))

        _fit_filter(network, *(sum_moments(_compute_filter_moments, ranges) for ranges in filter_subsets))
        train_moments, validation_moments = (sum_moments(_compute_mix_moments, ranges) for ranges in subsets)
        penalties = select_penalties(train_moments, validation_moments)
        network.mix.copy_(solve_ridge(train_moments, penalties).float())
        return solve_ridge(train_moments + validation_moments, penalties).float()


def _fit_components(network: TemporalNetwork, pool: FramePool) -> None:
    dim, rank = network.basis.shape
    if rank == dim:
        network.basis.copy_(torch.eye(dim))
    else:
        directions = torch.svd_lowrank(pool.frames.cpu().clamp(-OUTLIER_LIMIT, OUTLIER_LIMIT), q=rank)[2]
        network.basis[:, : directions.shape[1]] = directions  # Fewer than `rank` if frames are few.
    clips = pool.get_spaced_clips(128, 8)
    motion = network.compute_motion(clips.inputs)
    network.motion_size.copy_(motion.square().mean((0, 1, 3)).sqrt().clamp(min=1e-3)[:, None])
    change = (clips.get_targets(HORIZONS)[0] - clips.get_targets([0])[0]) @ network.basis
    network.change_size.copy_(change.square().mean((1, 2, 3)).sqrt())


def _fit_filter(network: TemporalNetwork, train: Moments, validation: Moments) -> None:
    """Fit one filter shared by all features, then a ridge-regularised residual filter for each feature."""
    pooled = [train.average_problems(), validation.average_problems()]
    shared = solve_ridge(pooled[0], select_penalties(*pooled))
    train, validation = train.subtract_fit(shared), validation.subtract_fit(shared)
    network.taps.copy_((shared + solve_ridge(train, select_penalties(train, validation)))[..., 0].float())


def _compute_filter_moments(network: TemporalNetwork, clip: Clips) -> Moments:
    """Return one regression problem per feature, from its window to its change."""
    windows = clip.frames[0].T.contiguous().unfold(1, WINDOW + FUTURE, 1)
    past = windows[..., :WINDOW].contiguous()
    change = (windows[..., WINDOW:] - past[..., CONTEXT:]) * clip.valid_mask[0, WINDOW:].unfold(0, FUTURE, 1)
    return Moments(past.mT @ past, (past.mT @ change).permute(2, 0, 1)[..., None])


def _compute_mix_moments(network: TemporalNetwork, clip: Clips) -> Moments:
    """Return the regression problem from the component motion to the filter's residual in component space."""
    motion = network.compute_motion(clip.inputs)[0].flatten(1)
    current = clip.inputs[:, CONTEXT:]
    residuals = []
    for horizon in HORIZONS:
        target, valid_mask = clip.get_targets([horizon])
        residual = (target[0] - current).sub_(network.apply_filter(clip.inputs, horizon))
        residuals.append(residual[0] @ network.basis * valid_mask[0].T)
    return Moments(motion.T @ motion, motion.T @ torch.stack(residuals))
