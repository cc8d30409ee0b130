"""Inference kernels for the generator: float16 convolutions on (batch, position, channel), fused with the norm.

In this layout the inputs of an output position are contiguous, so a convolution is a product with overlapping rows.
"""

# Triton reads a kernel's annotations as its own types, and infers the rest.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls

import functools
from typing import NamedTuple

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from ..backend import ALIGNMENT, RELU, Conv, Norm, sum_taps
from ..stem import fuse_convolutions
from .norm import OPTIONS, compute_moments

SLICE = tl.constexpr(64)
"""Divides every layer's channel count, and the padded row length of every weight matrix."""
PARTS = tl.constexpr(16)
TAPS = tl.constexpr(16)
"""The head's 7 taps, padded to the minimum size of `tl.dot`."""
_ALIGNMENT = tl.constexpr(ALIGNMENT)


class Tile(NamedTuple):
    POSITIONS: int
    CHANNELS: int
    DEPTH: int
    num_warps: int
    num_stages: int

    @property
    def shared_memory(self) -> int:
        return 2 * (self.POSITIONS + self.CHANNELS) * self.DEPTH * self.num_stages


FULL_TILES = [Tile(32, 64, 64, 4, 4), Tile(128, 64, 64, 4, 3), Tile(256, 64, 32, 4, 4), Tile(512, 64, 64, 8, 3)]
"""Tiles for a program that covers all positions of a sample."""
LARGE_TILE = Tile(128, 128, 64, 4, 3)
SMALL_TILE = Tile(64, 64, 64, 4, 6)
MAX_SMALL_TILE_POSITIONS = 4096
"""Up to this many positions per batch, only small tiles occupy all multiprocessors."""
NORM_POSITIONS = 128


@triton.jit
def _compute_affine(total, squares, length, gain, bias, channel):
    """Return the norm as a per-channel scale and shift."""
    mean, inverse_std = compute_moments(total, squares, length)
    scale = tl.load(gain + channel) * inverse_std
    return scale, tl.load(bias + channel) - mean * scale


@triton.jit
def _apply_epilogue(normed, skip, offsets, mask):
    """Apply ReLU if `skip` is None, and otherwise add `skip`."""
    if skip is None:
        out = tl.maximum(normed, 0.0, tl.PropagateNan.ALL).to(tl.float16)
    else:
        out = normed.to(tl.float16) + tl.load(skip + offsets, mask)
    return out


@triton.jit(do_not_specialize=["length", "size", "step", "padding"])
def _convolve_kernel(
    hidden, weight, out, sums, gain, bias, skip, excess, length, channels, depth, size, step, padding,
    POSITIONS: tl.constexpr, CHANNELS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """If `gain` is given, the tile covers all positions and is normalised. `sums` receives its partial statistics.

    The sample `size`, the `step` between positions and `padding` are in units of ALIGNMENT values.
    `excess` is subtracted from position 0.
    """
    slice_count, tile_count = channels // CHANNELS, tl.cdiv(length, POSITIONS)
    tile = tl.program_id(0) // slice_count
    sample = (tile // tile_count).to(tl.int64)
    channel = tl.program_id(0) % slice_count * CHANNELS + tl.arange(0, CHANNELS)
    position = tile % tile_count * POSITIONS + tl.arange(0, POSITIONS)[:, None]
    hidden += sample * size * _ALIGNMENT
    # Channel-major, so that few threads hold the positions of a channel, which makes the reduction cheap.
    product = tl.zeros((CHANNELS, POSITIONS), tl.float32)
    for start in range(0, depth, DEPTH):
        inner = start + tl.arange(0, DEPTH)
        offsets = (position * step - padding) * _ALIGNMENT + inner
        rows = tl.load(hidden + offsets, (offsets >= 0) & (offsets < size * _ALIGNMENT), 0.0)
        product = tl.dot(tl.load(weight + channel[:, None] * depth + inner), rows.T, product)

    offsets, mask = sample * length * channels + (position * channels + channel), position < length
    raw = tl.where(mask, product.T, 0.0)
    if excess is not None:
        raw -= tl.where(position == 0, tl.load(excess + sample * channels + channel), 0.0)
    total, squares = tl.sum(raw, 0), tl.sum(raw * raw, 0)
    if sums is not None:
        tl.store(sums + tile * channels + channel, total)
        tl.store(sums + tl.num_programs(0) * CHANNELS + tile * channels + channel, squares)
    if gain is None:
        tl.store(out + offsets, raw, mask)
    else:
        scale, shift = _compute_affine(total, squares, length, gain, bias, channel)
        tl.store(out + offsets, _apply_epilogue(raw * scale + shift, skip, offsets, mask), mask)


@triton.jit
def _load_normed(raw, sums, gain, bias, length, channels, parts, samples, sample, position, channel):
    """Return a normalised tile of `raw` and its offsets, using the partial `sums` from `_convolve_kernel`."""
    offsets = sample.to(tl.int64) * length * channels + (position * channels + channel)
    values = tl.load(raw + offsets, position < length, 0.0)
    total, squares = tl.zeros((PARTS, SLICE), tl.float32), tl.zeros((PARTS, SLICE), tl.float32)
    for start in range(0, parts, PARTS):
        part = start + tl.arange(0, PARTS)[:, None]
        pointers = sums + (sample * parts + part) * channels + channel
        total += tl.load(pointers, part < parts, 0.0)
        squares += tl.load(pointers + samples * parts * channels, part < parts, 0.0)
    scale, shift = _compute_affine(tl.sum(total, 0), tl.sum(squares, 0), length, gain, bias, channel)
    return values * scale + shift, offsets


@triton.jit(do_not_specialize=["length", "parts", "samples"])
def _normalise_kernel(raw, sums, gain, bias, skip, length, channels, parts, samples, POSITIONS: tl.constexpr):
    """Normalise `raw` in place."""
    channel = tl.program_id(0) * SLICE + tl.arange(0, SLICE)
    position = tl.program_id(1) * POSITIONS + tl.arange(0, POSITIONS)[:, None]
    sample = tl.program_id(2)
    normed, offsets = _load_normed(raw, sums, gain, bias, length, channels, parts, samples, sample, position, channel)
    tl.store(raw + offsets, _apply_epilogue(normed, skip, offsets, position < length), position < length)


@triton.jit(do_not_specialize=["length", "parts", "samples", "size"])
def _head_kernel(raw, sums, gain, bias, weight, taps, length, channels, parts, samples, size, POSITIONS: tl.constexpr):
    """Fuse the norm, ReLU and the products with the head's taps, so that the widest activation is never stored."""
    position = tl.program_id(0) * POSITIONS + tl.arange(0, POSITIONS)[:, None]
    sample, tap = tl.program_id(1), tl.arange(0, TAPS)
    product = tl.zeros((POSITIONS, TAPS), tl.float32)
    for start in range(0, channels, SLICE):
        channel = start + tl.arange(0, SLICE)
        normed, _ = _load_normed(raw, sums, gain, bias, length, channels, parts, samples, sample, position, channel)
        product = tl.dot(_apply_epilogue(normed, None, 0, 0), tl.load(weight + channel[:, None] * TAPS + tap), product)
    tl.store(taps + (sample * size + tap) * length + position, product, (position < length) & (tap < size))


def _arrange_weights(conv: Conv) -> Tensor:
    """Return the weights as (output channel, tap x input channel)."""
    weight = conv.weight.detach()
    if conv.transposed:
        # Inputs q and q + 1 give outputs 2q and 2q + 1, which are stored as one position with twice the channels.
        first, middle, last = weight.permute(2, 1, 0)
        weight = torch.cat([torch.stack(taps, -1) for taps in ((middle, torch.zeros_like(middle)), (last, first))])
    weight = F.pad(weight, (0, 0, 0, -conv.in_channels % ALIGNMENT))
    if conv.bias is not None:
        # The bias is the middle tap of a padding channel that is filled with ones.
        weight[:, conv.in_channels, conv.kernel_size[0] // 2] = conv.bias.detach()
    matrix = weight.mT.flatten(1)
    return F.pad(matrix, (0, -matrix.shape[1] % SLICE.value)).half().contiguous()


def _arrange_head_taps(head: Conv) -> Tensor:
    return F.pad(head.weight.detach()[0], (0, TAPS.value - head.kernel_size[0])).half().contiguous()


class FusedBackend:
    """The backend for these kernels. Caches rearranged copies of the weights."""

    def __init__(self, shared_memory: int) -> None:
        self._full_tiles = [tile for tile in FULL_TILES if tile.shared_memory <= shared_memory]
        self._fuse_convolutions = functools.cache(fuse_convolutions)
        self._arrange_weights = functools.cache(_arrange_weights)
        self._arrange_head_taps = functools.cache(_arrange_head_taps)

    def apply_stem(self, frames: Tensor, first_conv: Conv, conv: Conv, norm: Norm) -> Tensor:
        batch, channels, length = frames.shape
        hidden = frames.new_ones(batch, length, channels + -channels % ALIGNMENT, dtype=torch.float16)
        hidden[..., :channels] = frames.mT
        stem = self._fuse_convolutions(first_conv, conv)
        weight = self._arrange_weights(stem.excess)
        excess = F.linear(hidden.flatten(1)[:, : weight.shape[1]], weight)
        return self.apply_layer(hidden, stem.fused_conv, norm, excess=excess)

    def apply_layer(
        self,
        hidden: Tensor,
        conv: Conv,
        norm: Norm | None = None,
        slope: float = RELU,
        skip: Tensor | None = None,
        excess: Tensor | None = None,
    ) -> Tensor:
        """As in the generator, the norm is followed by ReLU if `skip` is None, and otherwise by the addition."""
        out, sums = self._launch_convolution(hidden, conv, norm, skip, excess)
        if norm is not None and sums is not None:
            batch, length, channels = out.shape
            grid = channels // SLICE.value, triton.cdiv(length, NORM_POSITIONS), batch
            sizes = length, channels, sums.shape[2], batch
            _normalise_kernel[grid](out, sums, norm.weight, norm.bias, skip, *sizes, NORM_POSITIONS, **OPTIONS)
        return out

    def apply_output_head(self, hidden: Tensor, conv: Conv, norm: Norm, slope: float, head: Conv) -> Tensor:
        raw, sums = self._launch_convolution(hidden, conv, norm, None, None)
        assert sums is not None
        (batch, length, channels), size = raw.shape, head.kernel_size[0]
        taps = sums.new_empty(batch, size, length)
        grid = triton.cdiv(length, NORM_POSITIONS), batch
        tensors = raw, sums, norm.weight, norm.bias, self._arrange_head_taps(head), taps
        _head_kernel[grid](*tensors, length, channels, sums.shape[2], batch, size, NORM_POSITIONS, **OPTIONS)
        return sum_taps(taps, head)

    def _launch_convolution(
        self, hidden: Tensor, conv: Conv, norm: Norm | None, skip: Tensor | None, excess: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the output and, if the norm remains to be applied, its statistics: (2, batch, part, channel)."""
        weight, (batch, input_length, width) = self._arrange_weights(conv), hidden.shape
        stride, padding = (1, 0) if conv.transposed else (conv.stride[0], int(conv.padding[0]))
        length, (channels, depth) = input_length // stride, weight.shape
        tile = self._select_tile(batch, length, channels, norm is not None and not conv.transposed)
        tile_count = triton.cdiv(length, tile.POSITIONS)
        out, sums = hidden.new_empty(batch, length, channels), None
        epilogue: tuple[Tensor | None, ...] = None, None, None
        if norm is not None and tile_count == 1 and not conv.transposed:
            epilogue = norm.weight, norm.bias, skip
        elif norm is not None:
            sums = norm.weight.new_empty(2, batch, tile_count * channels // conv.out_channels, conv.out_channels)
        row_units = width // ALIGNMENT
        grid = (batch * tile_count * channels // tile.CHANNELS,)
        sizes = length, channels, depth, input_length * row_units, stride * row_units, padding * row_units
        _convolve_kernel[grid](hidden, weight, out, sums, *epilogue, excess, *sizes, **tile._asdict(), **OPTIONS)
        return out.view(batch, -1, conv.out_channels), sums

    def _select_tile(self, batch: int, length: int, channels: int, fuses_norm: bool) -> Tile:
        if length <= FULL_TILES[0].POSITIONS:
            return FULL_TILES[0]
        if batch * length <= MAX_SMALL_TILE_POSITIONS:
            return SMALL_TILE
        if fuses_norm and (candidates := [tile for tile in self._full_tiles if length <= tile.POSITIONS]):
            return candidates[0]
        return LARGE_TILE if channels % LARGE_TILE.CHANNELS == 0 and length > SMALL_TILE.POSITIONS else SMALL_TILE
