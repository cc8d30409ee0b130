"""Instance norm fused with its activation and residual addition: one forward kernel and one backward kernel.

Tensors are (batch, position, channel). A program processes all positions of COLUMNS channels of one sample. It reads
them twice, and the second read hits the cache.
"""

# Triton reads a kernel's annotations as its own types, and infers the rest.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..backend import Norm
from ..channels_last import ChannelsLast

OPTIONS = {"enable_fp_fusion": True}
"""Triton warns unless this is set explicitly, because its default will change."""
TILE = {"ROWS": 128, "COLUMNS": 32, "num_warps": 4, **OPTIONS}


@triton.jit
def compute_moments(total, squares, length):
    """Return the mean and the inverse standard deviation, from the sum and the sum of squares."""
    mean = total / length
    return mean, tl.rsqrt(tl.maximum(squares / length - mean * mean, 0.0) + 1e-5)


@triton.jit
def _get_indices(length, channels, COLUMNS: tl.constexpr):
    """Return this program's channels, their indices in (batch x channel), that axis's size, and their offsets."""
    channel, sample = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS), tl.program_id(1)
    start = sample.to(tl.int64) * length * channels + channel
    return channel, sample * channels + channel, tl.num_programs(1) * channels, start


@triton.jit(do_not_specialize=["length"])
def _forward_kernel(
    raw, gain, bias, skip, out, saved, slope, length, channels, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    channel, column, width, start = _get_indices(length, channels, COLUMNS)
    rows = tl.arange(0, ROWS)[:, None]
    total, squares = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    for row in range(0, length, ROWS):
        value = tl.load(raw + start + (row + rows) * channels, row + rows < length, 0.0).to(tl.float32)
        total += value
        squares += value * value
    mean, inverse_std = compute_moments(tl.sum(total, 0), tl.sum(squares, 0), length)
    tl.store(saved + column, mean)
    tl.store(saved + width + column, inverse_std)

    scale, shift = tl.load(gain + channel), tl.load(bias + channel)
    for row in range(0, length, ROWS):
        offsets, mask = start + (row + rows) * channels, row + rows < length
        value = (tl.load(raw + offsets, mask, eviction_policy="evict_first") - mean) * inverse_std * scale + shift
        value = tl.where(value > 0, value, slope * value)
        if skip is not None:
            value += tl.load(skip + offsets, mask)
        tl.store(out + offsets, value, mask)


@triton.jit(do_not_specialize=["length"])
def _backward_kernel(
    raw, gain, bias, saved, d_out, d_raw, sums, slope, length, channels, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    channel, column, width, start = _get_indices(length, channels, COLUMNS)
    rows = tl.arange(0, ROWS)[:, None]
    mean, inverse_std = tl.load(saved + column), tl.load(saved + width + column)
    scale, shift = tl.load(gain + channel), tl.load(bias + channel)
    products, total = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    for row in range(0, length, ROWS):
        offsets, mask = start + (row + rows) * channels, row + rows < length
        normed = (tl.load(raw + offsets, mask, 0.0) - mean) * inverse_std
        d_value = tl.load(d_out + offsets, mask, 0.0) * tl.where(normed * scale + shift > 0, 1.0, slope)
        products += d_value * normed
        total += d_value
    d_gain, d_bias = tl.sum(products, 0), tl.sum(total, 0)
    tl.store(sums + column, d_gain)
    tl.store(sums + width + column, d_bias)

    for row in range(0, length, ROWS):
        offsets, mask = start + (row + rows) * channels, row + rows < length
        normed = (tl.load(raw + offsets, mask, eviction_policy="evict_first") - mean) * inverse_std
        d_value = tl.load(d_out + offsets, mask) * tl.where(normed * scale + shift > 0, 1.0, slope)
        tl.store(d_raw + offsets, scale * inverse_std * (d_value - d_bias / length - normed * (d_gain / length)), mask)


class FusedNorm(torch.autograd.Function):
    """leaky_relu(norm(raw), slope) + skip."""

    @staticmethod
    def forward(ctx: Any, raw: Tensor, gain: Tensor, bias: Tensor, slope: float, skip: Tensor | None) -> Tensor:
        raw, skip = raw.contiguous(), None if skip is None else skip.contiguous()
        batch, length, channels = raw.shape
        out, saved = torch.empty_like(raw), gain.new_empty(2, batch, channels)
        ctx.grid, ctx.slope, ctx.has_skip = (channels // TILE["COLUMNS"], batch), slope, skip is not None
        with torch.cuda.device_of(raw):
            _forward_kernel[ctx.grid](raw, gain, bias, skip, out, saved, slope, length, channels, **TILE)
        ctx.save_for_backward(raw, gain, bias, saved)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, Tensor, Tensor, None, Tensor | None]:
        raw, gain, bias, saved = ctx.saved_tensors
        d_out, d_raw, sums = d_out.contiguous(), torch.empty_like(raw), torch.empty_like(saved)
        _backward_kernel[ctx.grid](raw, gain, bias, saved, d_out, d_raw, sums, ctx.slope, *raw.shape[1:], **TILE)
        d_gain, d_bias = sums.sum(1)
        return d_raw, d_gain, d_bias, None, d_out if ctx.has_skip else None


class FusedNormBackend(ChannelsLast):
    """The training backend: cuDNN convolutions, with `FusedNorm` between them."""

    def _apply_norm(self, raw: Tensor, norm: Norm, slope: float, skip: Tensor | None) -> Tensor:
        fused: Tensor = FusedNorm.apply(raw, norm.weight, norm.bias, slope, skip)
        return fused
