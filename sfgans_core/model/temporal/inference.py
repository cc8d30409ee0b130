"""The fast path of `TemporalNetwork.forecast_frames` at one horizon, with fewer passes over memory.

Constants are folded into the weights, which are cast once, and operations run in place.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..base import CONTEXT
from ..predictor import Predictor
from .network import BOUND_FLOOR, CORRECTION_SCALE, LAGS, OUTLIER_LIMIT, SIZE_FLOOR, TemporalNetwork, filter_features

BLOCK_FRAMES = 16
"""Frames per matrix product in `_compute_motion`. One product per frame takes five times as long."""
ROW_ALIGNMENT = 32
"""Products of 16-bit rows are vectorised only if the row length is a multiple of this."""
MAX_BMM_VALUES = 2**14
"""Up to this many values, the setup of a convolution takes longer than the filtering."""


class FoldedTemporal(Predictor):
    launch_bound = True

    def __init__(self, network: TemporalNetwork, horizon: int, dtype: torch.dtype) -> None:
        super().__init__(network, horizon, dtype)
        index, rank, sizes = horizon - 1, network.basis.shape[1], network.motion_size
        self.taps = network.taps[index]
        self.taps_by_time = self.taps.T.contiguous()
        self.motion_scale = 1 / sizes[:, 0]
        self.product_scale = 1 / (rank * sizes * sizes.T)
        shifted = [F.pad(network.lag_weights, (shift, BLOCK_FRAMES - 1 - shift)) for shift in range(BLOCK_FRAMES)]
        self.block_lag_weights = torch.cat(shifted).to(dtype)

        def pad_components(weights: Tensor, lag_count: int = 1) -> Tensor:
            """Zero-pad the component axis to a multiple of ROW_ALIGNMENT, and cast to `dtype`."""
            components = weights.reshape(len(weights), lag_count, rank)
            return F.pad(components, (0, -rank % ROW_ALIGNMENT)).flatten(1).to(dtype)

        self.basis = pad_components(network.basis)
        self.mix = pad_components(pad_components(network.mix[index]).T, LAGS)
        input_weights = [pad_components(network.from_motion.weight, LAGS), network.from_geometry.weight.to(dtype)]
        self.input_layer = torch.cat(input_weights, dim=1), network.from_motion.bias.to(dtype)
        self.hidden_layer = [weights.to(dtype) for weights in network.trunk[2].parameters()]

        # The bias is the last row.
        head = torch.cat([network.head_weight[index].T, network.head_bias[index, None]])
        head[:, : rank + LAGS] *= CORRECTION_SCALE * network.change_size[index]
        head[:, rank : rank + LAGS] *= self.motion_scale
        head[-1, rank + LAGS :] += 1
        head = torch.cat([pad_components(head[:, :rank]), head[:, rank:].to(dtype)], dim=1)
        self.head, self.head_sizes = (head[:-1].T, head[-1]), [self.basis.shape[1], *network.head_sizes[1:]]

    def prepare_frames(self, frames: Tensor) -> list[Tensor]:
        (frames,) = super().prepare_frames(frames)
        return [frames, frames.to(self.dtype, copy=True).clamp_(-OUTLIER_LIMIT, OUTLIER_LIMIT) @ self.basis]

    def _predict_standardised(self, prepared: list[Tensor]) -> Tensor:
        frames, components = prepared
        change, filter_gain = self._predict_change(components)
        frame_count = len(frames) - CONTEXT
        if frame_count == 1:
            filtered = (frames * self.taps_by_time).sum(0, keepdim=True)
        elif frames.numel() <= MAX_BMM_VALUES:
            filtered = torch.bmm(self.taps[:, None], frames.T.unfold(1, frame_count, 1).contiguous())[:, 0].T
        else:
            filtered = filter_features(frames[None], self.taps)[0]
        torch.addcmul(frames[CONTEXT:], filtered, filter_gain.float(), out=filtered)
        # Match the memory layout of `filtered`: transposing the product costs nothing.
        return filtered.add_(change @ self.basis.T if filtered.is_contiguous() else (self.basis @ change.T).T)

    def _predict_change(self, components: Tensor) -> tuple[Tensor, Tensor]:
        """Return the change in the components, (time, rank), and the filter gain, (time, 1)."""
        motion = self._compute_motion(components)
        mixed, head = F.linear(motion.flatten(1), self.mix), F.linear(self._compute_hidden(motion), *self.head)
        offset, lag_gains, mix_gain, filter_gain = torch.split(head, self.head_sizes, dim=1)
        change = torch.bmm(lag_gains.contiguous()[:, None], motion)[:, 0]
        return change.add_(offset).addcmul_(mixed, mix_gain), filter_gain

    def _compute_motion(self, components: Tensor) -> Tensor:
        """(CONTEXT + time, rank) -> (time, LAGS, rank)."""
        frame_count, weights = len(components) - CONTEXT, self.block_lag_weights
        if frame_count <= BLOCK_FRAMES:
            return (weights[: frame_count * LAGS, : len(components)] @ components).view(frame_count, LAGS, -1)
        padded = F.pad(components, (0, 0, 0, -frame_count % BLOCK_FRAMES))
        blocks = padded.unfold(0, CONTEXT + BLOCK_FRAMES, BLOCK_FRAMES).mT
        return torch.bmm(weights.expand(len(blocks), -1, -1), blocks).view(-1, LAGS, blocks.shape[2])[:frame_count]

    def _compute_hidden(self, motion: Tensor) -> Tensor:
        upcast = motion.float() if self.dtype == torch.float16 else motion  # Squares would overflow float16.
        products = torch.bmm(upcast, upcast.mT) * self.product_scale
        energy = products.diagonal(dim1=1, dim2=2)
        squares = energy + SIZE_FLOOR
        inverse_rms = squares.rsqrt()
        cosines = products * inverse_rms[:, :, None] * inverse_rms[:, None]
        geometry = torch.cat([squares.log_(), cosines.flatten(1)], dim=1).to(self.dtype)
        bounded = motion * (energy + BOUND_FLOOR).rsqrt_().mul_(self.motion_scale).to(self.dtype)[:, :, None]
        hidden = F.gelu(F.linear(torch.cat([bounded.flatten(1), geometry], dim=1), *self.input_layer))
        return F.gelu(F.linear(hidden, *self.hidden_layer))
