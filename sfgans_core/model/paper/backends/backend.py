"""The backend interface: a faster implementation of the paper's layers, on the same weights."""

from typing import Protocol

import torch.nn.functional as F
from torch import Tensor, nn

Conv = nn.Conv1d | nn.ConvTranspose1d
Norm = nn.GroupNorm
RELU, LINEAR = 0.0, 1.0
"""Slopes of a leaky ReLU."""
ALIGNMENT = 8
"""Tensor cores require a channel count that is a multiple of this."""


class Backend(Protocol):
    """Between `apply_stem` and `apply_output_head`, activations are (batch, position, channel), in any dtype."""

    def apply_stem(self, frames: Tensor, first_conv: Conv, conv: Conv, norm: Norm) -> Tensor:
        """Return relu(norm(conv(first_conv(frames)))). `frames` is (batch, channel, position)."""

    def apply_layer(
        self, hidden: Tensor, conv: Conv, norm: Norm | None = None, slope: float = RELU, skip: Tensor | None = None
    ) -> Tensor:
        """Return leaky_relu(norm(conv(hidden)), slope) + skip, or conv(hidden) if `norm` is None."""

    def apply_output_head(self, hidden: Tensor, conv: Conv, norm: Norm, slope: float, head: Conv) -> Tensor:
        """Apply the last layer, then the one-channel `head`. Return (batch, 1, position) in float32."""


def sum_taps(taps: Tensor, head: Conv) -> Tensor:
    """Return the output of `head`, from `taps`: the product of each position with each tap, (batch, tap, position)."""
    tap_count, padding = head.kernel_size[0], int(head.padding[0])
    assert head.bias is not None
    width = taps.shape[-1] + 2 * padding
    # Viewing the buffer with a row length of width + 1 shifts row i left by i.
    flattened = F.pad(taps, (padding, padding, 0, 1)).flatten(1)
    skewed = flattened[:, : tap_count * (width + 1)].view(-1, tap_count, width + 1)
    return skewed[..., : width - tap_count + 1].sum(1, keepdim=True) + head.bias
