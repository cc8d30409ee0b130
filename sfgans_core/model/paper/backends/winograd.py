"""Winograd's convolution, with no stride or bias: 6 outputs of a 3-tap filter take 8 products instead of 18.

A filter and a tile of its input are evaluated at the same points, multiplied there, and interpolated (Lavin and Gray,
"Fast Algorithms for Convolutional Neural Networks", 2016). The backward pass has the same saving.
"""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from .backend import Conv

POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
TILE = len(POINTS) + 1
"""Input positions per tile. The last evaluation point is at infinity."""


def transform_weights(conv: Conv) -> Tensor:
    """Return the filters of `conv` evaluated at each point: (TILE, input channel, output channel)."""
    vandermonde = _create_vandermonde(conv.kernel_size[0]).to(conv.weight)
    return torch.einsum("pt,oit->pio", vandermonde, conv.weight).contiguous()


def convolve_tiles(columns: Tensor, transformed: Tensor, conv: Conv) -> Tensor:
    """Input and output are (position, batch, channel)."""
    length, batch_size, channels = columns.shape
    padding, taps = int(conv.padding[0]), conv.kernel_size[0]
    rows, offsets, factors, interpolation = _create_transforms(length, padding, taps, columns.dtype)
    # One weighted sum of rows pads, splits and transforms the tiles.
    tiles = F.embedding_bag(rows, columns.flatten(1), offsets, mode="sum", per_sample_weights=factors)
    products = torch.bmm(tiles.view(TILE, -1, channels), transformed).view(TILE, -1, batch_size * conv.out_channels)
    outputs = torch.bmm(interpolation, products.transpose(0, 1))
    return outputs.view(-1, batch_size, conv.out_channels)[: length + 2 * padding - taps + 1]


@functools.lru_cache(32)
@torch.inference_mode(False)  # Training could not use tensors that were cached in inference mode.
def _create_transforms(
    length: int, padding: int, taps: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the `embedding_bag` indices, offsets and weights of the input transform, and the output transform."""
    step = TILE - taps + 1
    tile_starts = torch.arange(-padding, length + padding - taps + 1, step, device="cpu")
    rows = (tile_starts[:, None] + torch.arange(TILE, device="cpu")).expand(TILE, -1, -1)
    factors = torch.linalg.inv(_create_vandermonde(TILE)).T[:, None].expand_as(rows)
    valid_mask = (rows >= 0) & (rows < length) & (factors.abs() > 1e-9)
    counts = valid_mask.sum(2).flatten()
    interpolation = _create_vandermonde(step).T.contiguous().to(dtype).expand(len(tile_starts), -1, -1)
    return rows[valid_mask], counts.cumsum(0) - counts, factors[valid_mask].to(dtype), interpolation


def _create_vandermonde(count: int) -> Tensor:
    """Return the (TILE, count) matrix that evaluates a polynomial of `count` coefficients at each point."""
    finite = [[point**power for power in range(count)] for point in POINTS]
    return torch.tensor([*finite, [0] * (count - 1) + [1]], dtype=torch.float64, device="cpu")
