"""The paper's wide convolutions as matrix products, which are faster than oneDNN's on a CPU without bfloat16."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from ....utils.devices import cpu_has_bfloat16, uses_reduced_float32_precision
from . import winograd
from .backend import Conv

MIN_CHANNEL_COUNT = 64
MIN_ROW_COUNT = 128
"""Batch size times positions. Below either minimum, rearranging the input costs as much as the products save."""


class ProductConvolutions:
    """Caches rearranged, differentiable copies of the weights."""

    def __init__(self) -> None:
        self._transform_weights = functools.cache(winograd.transform_weights)
        self._arrange_taps = functools.cache(_arrange_taps)

    def apply_convolution(self, hidden: Tensor, conv: Conv) -> Tensor:
        """Input and output are (batch, position, channel). The output is position-major in memory."""
        columns = hidden.transpose(0, 1)
        if conv.transposed:
            raw = _convolve_transposed(columns, self._arrange_taps(conv))
        elif conv.stride[0] == 2:
            raw = _convolve_strided(columns, self._arrange_taps(conv))
        else:
            raw = winograd.convolve_tiles(columns, self._transform_weights(conv), conv)
        return raw.transpose(0, 1)


def should_use_products(hidden: Tensor, conv: Conv) -> bool:
    """Winograd's transforms amplify rounding errors, so they require products in at least 32 bits."""
    if not hidden.is_cpu or hidden.dtype.itemsize < 4 or cpu_has_bfloat16() or uses_reduced_float32_precision():
        return False
    batch_size, length, _ = hidden.shape
    is_wide = min(conv.in_channels, conv.out_channels) >= MIN_CHANNEL_COUNT
    is_supported = conv.padding == (1,) and conv.bias is None
    return is_wide and is_supported and length >= winograd.TILE and batch_size * length >= MIN_ROW_COUNT


def _arrange_taps(conv: Conv) -> Tensor:
    """Return the weights as (tap, input channel, output channel)."""
    return (conv.weight.permute(2, 0, 1) if conv.transposed else conv.weight.permute(2, 1, 0)).contiguous()


def _convolve_transposed(columns: Tensor, taps: Tensor) -> Tensor:
    """Even outputs use the middle tap of one position, and odd outputs the outer taps of two adjacent positions."""
    length, batch_size, _ = columns.shape
    rows, (first, middle, last) = columns.flatten(0, 1), taps
    even, odd = rows @ middle, rows @ last
    odd[:-batch_size].addmm_(rows[batch_size:], first)
    return torch.stack([even.view(length, -1), odd.view(length, -1)], dim=1).view(2 * length, batch_size, -1)


def _convolve_strided(columns: Tensor, taps: Tensor) -> Tensor:
    padded = F.pad(columns, (0, 0, 0, 0, 1, 1))
    start_count = len(padded) - len(taps) + 1
    return torch.cat([padded[tap : tap + start_count : 2] for tap in range(len(taps))], dim=2) @ taps.flatten(0, 1)
