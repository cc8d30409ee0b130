"""The generator's first two convolutions, fused. No nonlinearity separates them, and fusing saves 2/3 of the work."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....utils.devices import create_autocast
from .backend import Conv


class Stem(NamedTuple):
    fused_conv: Conv
    """Omits the constant from the first convolution's bias, which the following norm cancels."""
    excess: Conv
    """Computes, from the leading positions, the error to subtract from `fused_conv` at position 0.

    `fused_conv` evaluates the first convolution at position -1, where the second expects zero padding.
    """


def fuse_convolutions(first: Conv, second: Conv) -> Stem:
    """The result is differentiable with respect to the weights of `first` and `second`."""
    assert first.bias is not None
    with create_autocast(first.weight.device, torch.float32):
        weight, leftmost = F.conv_transpose1d(second.weight, first.weight), second.weight[..., 0]
        excess = torch.tensordot(leftmost, first.weight[..., -int(first.padding[0]) :], 1)
        fused_conv = _create_conv(weight, None, second.stride[0], weight.shape[2] // 2)
        return Stem(fused_conv, _create_conv(excess, leftmost @ first.bias))


def _create_conv(weight: Tensor, bias: Tensor | None, stride: int = 1, padding: int = 0) -> Conv:
    conv = nn.Conv1d(weight.shape[1], len(weight), weight.shape[2], stride, padding, device="meta")
    del conv.weight, conv.bias  # Parameters are leaf tensors, which would stop the gradients.
    vars(conv).update(weight=weight, bias=bias)
    return conv
