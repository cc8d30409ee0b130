"""The default generator: features are channels, and convolutions run along the time axis.

A prediction is the current frame plus three terms:
- a causal filter of each feature;
- a linear mix of the recent motion of the leading principal components;
- the correction from a small network, which also outputs the gains of the other two terms.
The first two are solved in closed form (training/linear.py). Only the third is trained by gradient descent.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...utils.devices import create_autocast
from ..base import CONTEXT, WINDOW, Network

MAX_COMPONENTS = 256
HIDDEN_SIZE = 128
LAG_BIN_EDGES = (0, 1, 2, 3, 5, 8, 13, WINDOW)
"""Bin edges, in frames before the current one. The window is averaged within each bin."""
LAGS = len(LAG_BIN_EDGES) - 1
OUTLIER_LIMIT = 30.0
"""In standard deviations. A feature that was almost constant in training must not dominate the others."""
SIZE_FLOOR, BOUND_FLOOR = 0.01, 0.3
"""Added to a lag's mean square: before computing its logarithm and cosines, and before normalising by it."""
CORRECTION_SCALE = 0.3
"""The scale of the small network's output, as a fraction of `change_size`."""
# Without both regularisers, the network memorises a training set of a few thousand frames.
INPUT_NOISE = 1.0
DROPOUT = 0.3
CACHE_BYTES = 2**25


class TemporalNetwork(Network):
    max_horizon = max_bfloat16_horizon = 10
    taps: Tensor
    basis: Tensor
    mix: Tensor
    motion_size: Tensor
    change_size: Tensor
    lag_weights: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__(dim)
        horizon_count, rank = self.max_horizon, min(dim, MAX_COMPONENTS)
        self.register_buffer("taps", torch.zeros(horizon_count, dim, WINDOW))
        self.register_buffer("basis", torch.zeros(dim, rank))
        self.register_buffer("mix", torch.zeros(horizon_count, LAGS * rank, rank))
        # Root mean squares, which make the small network invariant to the rate of change of the features.
        self.register_buffer("motion_size", torch.ones(LAGS, 1))
        self.register_buffer("change_size", torch.ones(horizon_count))
        self.register_buffer("lag_weights", _create_lag_weights())

        self.from_motion = nn.Linear(LAGS * rank, HIDDEN_SIZE)
        self.from_geometry = nn.Linear(LAGS * (LAGS + 1), HIDDEN_SIZE, bias=False)
        self.trunk = nn.Sequential(
            nn.GELU(), nn.Dropout(DROPOUT), nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE), nn.GELU(), nn.Dropout(DROPOUT)
        )
        self.head_sizes = [rank, LAGS, 1, 1]
        # Zero, so that training starts from the closed-form solution.
        self.head_weight = nn.Parameter(torch.zeros(horizon_count, sum(self.head_sizes), HIDDEN_SIZE))
        self.head_bias = nn.Parameter(torch.zeros(horizon_count, sum(self.head_sizes)))

    def apply_filter(self, frames: Tensor, horizon: int) -> Tensor:
        """(batch, CONTEXT + time, dim) -> the change predicted by the per-feature filters."""
        with create_autocast(frames.device, torch.float32):
            return filter_features(frames, self.taps[horizon - 1])

    def compute_motion(self, frames: Tensor) -> Tensor:
        """(batch, CONTEXT + time, dim) -> (batch, time, LAGS, rank): the components and their lagged differences."""
        components = frames.clamp(-OUTLIER_LIMIT, OUTLIER_LIMIT) @ self.basis
        return _multiply_in_float32(self.lag_weights, components.float().unfold(1, WINDOW, 1).mT)

    def forecast_frames(self, frames: Tensor, horizons: Sequence[int]) -> Tensor:
        motion = self.compute_motion(frames)
        relative = motion / self.motion_size
        hidden = self._compute_hidden(relative)
        predictions = []
        for horizon in horizons:
            index = horizon - 1
            head = F.linear(hidden, self.head_weight[index], self.head_bias[index]).float()
            offset, lag_gains, mix_gain, filter_gain = torch.split(head, self.head_sizes, dim=-1)
            correction = offset + _multiply_in_float32(lag_gains[..., None, :], relative)[..., 0, :]
            mixed = motion.flatten(2) @ self.mix[index]
            change = (1 + mix_gain) * mixed + CORRECTION_SCALE * self.change_size[index] * correction
            # The current frame and its filter stay in float32, because they dominate the output.
            prediction = torch.addcmul(frames[:, CONTEXT:], self.apply_filter(frames, horizon), 1 + filter_gain)
            predictions.append(prediction.add_(self._project_to_features(change, like=frames)))
        return torch.stack(predictions) if len(predictions) > 1 else predictions[0][None]

    def _compute_hidden(self, relative: Tensor) -> Tensor:
        """(batch, time, LAGS, rank) -> (batch, time, HIDDEN_SIZE)."""
        # The norms and cosines of the lags distinguish jitter from steady motion independently of the video
        # content, so they generalise to new subjects better than the motion itself.
        products = _multiply_in_float32(relative, relative.mT) / relative.shape[-1]
        energy = products.diagonal(dim1=-2, dim2=-1)
        rms = (energy + SIZE_FLOOR).sqrt()
        cosines = products / (rms[..., None] * rms[..., None, :])
        geometry = torch.cat([2 * rms.log(), cosines.flatten(2)], dim=-1)
        if self.training:
            relative = relative + INPUT_NOISE * torch.randn_like(relative)
        bounded = relative * (energy[..., None] + BOUND_FLOOR).rsqrt()
        hidden: Tensor = self.trunk(self.from_motion(bounded.flatten(2)) + self.from_geometry(geometry))
        return hidden

    def _project_to_features(self, change: Tensor, like: Tensor) -> Tensor:
        """Project `change` to feature space, in the memory layout of `like`. Transposing the product costs nothing."""
        if len(like) == 1 and like.stride(-1) != 1:
            return (self.basis @ change[0].T).T[None]
        return change @ self.basis.T

    def get_chunk_frames(self) -> int:
        cache_frames = 64 * max(1, CACHE_BYTES // (64 * self.estimate_frame_bytes()))
        # On a GPU, transfers dominate, and overlap only across several chunks. CUDA graphs pad to a power of two.
        return cache_frames if self.mean.is_cpu else 4 << cache_frames.bit_length()

    def estimate_frame_bytes(self) -> int:
        return 16 * (self.dim + LAGS * self.basis.shape[1] + HIDDEN_SIZE)


def filter_features(frames: Tensor, taps: Tensor) -> Tensor:
    """Convolve (batch, CONTEXT + time, dim) with `taps`, (dim, WINDOW), giving (batch, time, dim)."""
    # A 2-d convolution is fast in either memory layout, and preserves the layout of `frames`.
    return F.conv2d(frames.mT[:, :, None], taps[:, None, None], groups=len(taps))[:, :, 0].mT


def _create_lag_weights() -> Tensor:
    """Return (LAGS, WINDOW) weights: the current frame, then the differences between adjacent bin averages."""
    lags = range(WINDOW - 1, -1, -1)
    averages = [[(start <= lag < stop) / (stop - start) for lag in lags] for start, stop in pairwise(LAG_BIN_EDGES)]
    differences = [[a - b for a, b in zip(newer, older, strict=True)] for newer, older in pairwise(averages)]
    return torch.tensor([averages[0], *differences])


def _multiply_in_float32(left: Tensor, right: Tensor) -> Tensor:
    with create_autocast(left.device, torch.float32):
        return left @ right
