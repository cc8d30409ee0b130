"""The paper's layers as PyTorch operators in the channels-last memory layout, which suits matrix units."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from . import products
from .backend import ALIGNMENT, LINEAR, RELU, Conv, Norm, sum_taps
from .stem import fuse_convolutions


class ChannelsLast:
    """Caches rearranged, differentiable copies of the weights."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._weights: dict[Conv, Tensor] = {}
        self._fuse_convolutions = functools.cache(fuse_convolutions)
        self._products = products.ProductConvolutions()
        self._repeat_affine = functools.lru_cache(32)(_repeat_affine)  # Holds one batch size for every norm.

    def apply_stem(self, frames: Tensor, first_conv: Conv, conv: Conv, norm: Norm) -> Tensor:
        fused_conv, excess = self._fuse_convolutions(first_conv, conv)
        raw = self.apply_input_conv(frames, fused_conv)
        raw[:, 0] -= F.linear(frames[..., : excess.kernel_size[0]].flatten(1), excess.weight.flatten(1), excess.bias)
        return self._apply_norm(raw, norm, RELU, None)

    def apply_input_conv(self, frames: Tensor, conv: Conv) -> Tensor:
        """Apply `conv` to `frames`, (batch, channel, position)."""
        hidden = frames.mT.to(self._dtype, memory_format=torch.contiguous_format)
        return self.apply_layer(F.pad(hidden, (0, -conv.in_channels % ALIGNMENT)).contiguous(), conv)

    def apply_layer(
        self, hidden: Tensor, conv: Conv, norm: Norm | None = None, slope: float = RELU, skip: Tensor | None = None
    ) -> Tensor:
        if products.should_use_products(hidden, conv):
            raw = self._products.apply_convolution(hidden, conv)
        elif _is_position_major(hidden) and conv.stride[0] == 1:
            # Convolve the batch as one row, in which adjacent positions of a sample are len(hidden) apart.
            row = self._convolve_rows(hidden.transpose(0, 1).flatten(0, 1)[None], conv, len(hidden))
            raw = row.view(-1, len(hidden), conv.out_channels).transpose(0, 1)
        else:
            raw = self._convolve_rows(hidden.contiguous(), conv, 1)
        return raw if norm is None else self._apply_norm(raw, norm, slope, skip)

    def apply_output_head(self, hidden: Tensor, conv: Conv, norm: Norm, slope: float, head: Conv) -> Tensor:
        # A matrix product, because a convolution with one output channel underuses the matrix units.
        tap_count, hidden = head.kernel_size[0], self.apply_layer(hidden, conv, norm, slope)
        axes = (0, 1) if _is_position_major(hidden) else (0, 0)
        taps = hidden.transpose(*axes) @ F.pad(head.weight[0], (0, -tap_count % ALIGNMENT))
        return sum_taps(taps.transpose(*axes)[..., :tap_count].mT.float(), head)

    def _convolve_rows(self, rows: Tensor, conv: Conv, dilation: int) -> Tensor:
        """Convolve `rows` as images of height 1, because only 2-d convolutions support channels last."""
        if conv not in self._weights:
            weight = F.pad(conv.weight, (0, 0, 0, -conv.in_channels % ALIGNMENT))
            self._weights[conv] = weight[:, :, None].to(self._dtype, memory_format=torch.channels_last)
        image, weight = rows[:, None].permute(0, 3, 1, 2), self._weights[conv]
        stride, padding = (1, conv.stride[0]), (0, dilation * int(conv.padding[0]))
        if conv.transposed:
            output = F.conv_transpose2d(image, weight, conv.bias, stride, padding, (0, *conv.output_padding))
        else:
            output = F.conv2d(image, weight, conv.bias, stride, padding, (1, dilation))
        return output.permute(0, 2, 3, 1).squeeze(1)

    def _apply_norm(self, raw: Tensor, norm: Norm, slope: float, skip: Tensor | None) -> Tensor:
        """Apply batch norm to (position, batch x channel): on a CPU, channels-last group norm is 50 times slower.

        The output is position-major in memory, and later layers preserve that layout.
        """
        columns = raw.transpose(0, 1)
        gain, bias = self._repeat_affine(norm, len(raw))
        normed = F.batch_norm(columns.flatten(1), None, None, gain, bias, training=True)
        if skip is not None:
            normed += skip.transpose(0, 1).flatten(1)
        elif slope != LINEAR:
            normed = normed.relu_() if slope == RELU else F.leaky_relu_(normed, slope)
        return normed.view(columns.shape).transpose(0, 1)


def _is_position_major(hidden: Tensor) -> bool:
    return hidden.stride(0) < hidden.stride(1)


def _repeat_affine(norm: Norm, batch_size: int) -> tuple[Tensor, Tensor]:
    return torch.cat([norm.weight] * batch_size), torch.cat([norm.bias] * batch_size)
