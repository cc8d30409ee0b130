"""A stack of dilated residual layers on one video, as plain matrix products over (rows, maps).

The video is padded with rows that stay zero, and a tap that falls outside it reads the last of them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

Offsets = tuple[int, ...]
"""The frames that a convolution reads, relative to the present one: 0 first, the farthest last."""


class Timeline:
    """What all layers share for one video: its padding, and which rows each tap reads."""

    def __init__(self, frames: int, device: torch.device) -> None:
        # oneDNN plans a product anew for each shape, so allow only 16 sizes for each doubling of length.
        step = 1 << max(3, frames.bit_length() - 5)
        self.frames = frames
        self.rows = (frames // step + 1) * step
        # Each row's number, with a video's length of "last row" on both sides for the taps that fall outside.
        self._rows = torch.full((self.rows + 2 * frames,), self.rows - 1, device=device)
        self._rows[frames : 2 * frames] = torch.arange(frames, device=device)
        self._sources: dict[Offsets, Tensor] = {}

    def within_reach(self, offsets: Offsets) -> Offsets:
        """Without the last taps, if they never land on a frame."""
        while abs(offsets[-1]) >= self.frames:
            offsets = offsets[:-1]
        return tuple(max(-self.frames, min(offset, self.frames)) for offset in offsets)

    def gather(self, x: Tensor, offsets: Offsets) -> Tensor:
        """(rows, maps) to (rows, taps * maps): row t holds the rows t + offset, side by side."""
        if offsets not in self._sources:
            shifted = [self._rows.narrow(0, self.frames + offset, self.rows) for offset in offsets]
            self._sources[offsets] = torch.stack(shifted, dim=1).flatten()
        return x.index_select(0, self._sources[offsets]).view(self.rows, -1)


def dropout_masks(layers: int, like: Tensor) -> Tensor:
    """For each layer, 0 or 2 with equal chance, in the shape of `like`."""
    if not like.is_cpu:
        return like.new_empty(layers, *like.shape).bernoulli_().mul_(2)
    # On a CPU bernoulli_ would take longer than the layers. One random bit an element is enough.
    words = torch.empty(layers * like.numel() // 64, dtype=torch.int64).random_(-(2**63), None)
    bits = np.unpackbits(words.numpy().view(np.uint8))
    return torch.from_numpy(np.add(bits, bits, out=bits)).view(layers, *like.shape).to(like.dtype)


def residual_layers(
    x: Tensor,
    timeline: Timeline,
    offsets: Sequence[Offsets],
    parameters: Sequence[Tensor],
    *,
    dropout: bool,
    dtype: torch.dtype,
) -> Tensor:
    """For each layer, add dropout(mix(relu(convolve(x)))) to the (time, maps) tensor x.

    `parameters` are the convolutions' (layer, tap, out, in) weights and (layer, out) biases. If the layers
    mix, the (layer, out, in) weights and the biases of that follow.
    """
    padded = torch.nn.functional.pad(x.to(dtype), (0, 0, 0, timeline.rows - timeline.frames))
    masks = dropout_masks(len(offsets), padded) if dropout else padded.new_ones(len(offsets), len(padded), 1)
    masks[:, timeline.frames :].zero_()
    result: Tensor = _Layers.apply(
        padded, timeline, [*map(timeline.within_reach, offsets)], masks, *(p.to(dtype) for p in parameters)
    )
    return result[: timeline.frames].to(x.dtype)


class _Layers(torch.autograd.Function):
    """Differentiated by hand: autograd would scatter rows back, where a mirrored gather does the same."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, timeline: Timeline, offsets: list[Offsets], masks: Tensor, *parameters: Tensor
    ) -> Tensor:
        weight, bias, *mix = parameters
        weight = weight.transpose(1, 2).contiguous()
        activations = []
        for layer, taps in enumerate(offsets):
            matrix = weight[layer, :, : len(taps)].flatten(1)
            hidden = torch.addmm(bias[layer], timeline.gather(x, taps), matrix.T).relu_()
            change = torch.addmm(mix[1][layer], hidden, mix[0][layer].T) if mix else hidden
            activations.append((x, hidden))
            x = torch.addcmul(x, change, masks[layer])
        ctx.state = timeline, offsets, masks, parameters, activations
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        timeline, offsets, masks, parameters, activations = ctx.state
        del ctx.state
        weight, _, *mix = parameters
        weight_grad, bias_grad, *mix_grad = grads = [p.new_zeros(p.shape) for p in parameters]
        grad = grad.clone()
        for layer, taps in reversed(list(enumerate(offsets))):
            x, hidden = activations.pop()
            inner = grad * masks[layer]
            if mix:
                torch.mm(inner.T, hidden, out=mix_grad[0][layer])
                torch.sum(inner, 0, out=mix_grad[1][layer])
                inner = inner @ mix[0][layer]
            inner = torch.ops.aten.threshold_backward(inner, hidden, 0)  # ReLU's gradient, in one pass
            mirrored = timeline.gather(inner, tuple(-offset for offset in taps))
            torch.mm(mirrored.T, x, out=weight_grad[layer, : len(taps)].flatten(0, 1))
            torch.sum(inner, 0, out=bias_grad[layer])
            grad.addmm_(mirrored, weight[layer, : len(taps)].flatten(0, 1))
        return grad, None, None, None, *grads
