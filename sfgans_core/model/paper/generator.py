"""The paper's generator (section 3.2, figure 2): frames are channels, and kernels slide along features."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..base import WINDOW, Network
from .backends.backend import LINEAR, RELU, Backend, Conv
from .backends.dispatch import select_rollout_backend

STRIDE = 4
"""The combined stride of the two downsampling convolutions."""
INITIAL_WEIGHT_SCALE = 0.1
"""Multiplies PyTorch's initial weights. The norms are scale-invariant, so small weights learn faster at a low rate."""
CPU_CHUNK_VALUES = 8 * 2048
GPU_CHUNK_VALUES = 528 * 2048
"""At D = 2048, a whole number of thread-block waves on the 132 multiprocessors of an H100."""


def create_instance_norm(channels: int) -> nn.GroupNorm:
    """Group norm with one group per channel is instance norm with a learned gain and bias."""
    return nn.GroupNorm(channels, channels)


def create_conv_block(conv: Conv) -> nn.Sequential:
    return nn.Sequential(conv, create_instance_norm(conv.out_channels), nn.ReLU())


def create_conv3(in_channels: int, out_channels: int, stride: int = 1) -> nn.Conv1d:
    return nn.Conv1d(in_channels, out_channels, 3, stride, padding=1, bias=False)  # The norm would cancel a bias.


def create_upsampling_conv(in_channels: int, out_channels: int) -> nn.ConvTranspose1d:
    return nn.ConvTranspose1d(in_channels, out_channels, 3, 2, padding=1, output_padding=1, bias=False)


def list_layers(layers: nn.Sequential) -> list[Any]:
    """Return the layers as `Any`: their types depend on their indices, which a type checker cannot infer."""
    return list(layers)


class ResidualBlock(nn.Module):
    """conv, norm, ReLU, conv, norm, add. Where the width changes, the skip path is a 1x1 convolution."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        last_norm = create_instance_norm(out_channels)
        nn.init.zeros_(last_norm.weight)  # The block initially equals its skip path.
        first_block = create_conv_block(create_conv3(in_channels, out_channels))
        self.body = nn.Sequential(*first_block, create_conv3(out_channels, out_channels), last_norm)
        is_same_width = in_channels == out_channels
        self.skip = nn.Identity() if is_same_width else nn.Conv1d(in_channels, out_channels, 1, bias=False)

    def forward(self, hidden: Tensor) -> Tensor:
        output: Tensor = self.skip(hidden) + self.body(hidden)
        return output


class PaperGenerator(Network):
    max_horizon = 100
    max_bfloat16_horizon = 5

    def __init__(self, dim: int) -> None:
        super().__init__(dim)
        self.layers = nn.Sequential(
            nn.Conv1d(WINDOW, 128, 7, padding=3),
            create_conv_block(create_conv3(128, 128, stride=2)),
            create_conv_block(create_conv3(128, 256, stride=2)),
            *(ResidualBlock(256, 256) for _ in range(4)),
            ResidualBlock(256, 64),
            ResidualBlock(64, 256),
            *(ResidualBlock(256, 256) for _ in range(5)),
            create_conv_block(create_upsampling_conv(256, 128)),
            create_conv_block(create_upsampling_conv(128, 256)),
            nn.Conv1d(256, 1, 7, padding=3),
        )
        for layer in self.modules():
            if isinstance(layer, Conv) and layer.kernel_size != (1,):
                layer.weight.detach().mul_(INITIAL_WEIGHT_SCALE)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def forward(self, windows: Tensor, backend: Backend | None = None) -> Tensor:
        """(batch, WINDOW, dim) -> the next frame, (batch, 1, dim). If `backend` is None, call `layers` directly."""
        # Instance norm needs two positions at the narrowest point.
        padding = max(-self.dim % STRIDE, 2 * STRIDE - self.dim)
        padded = F.pad(windows, (0, padding)) if padding else windows
        with torch.cuda.device(windows.get_device()):  # Triton launches on the current device.
            normalised = self.layers(padded).float() if backend is None else self._apply_backend(backend, padded)
        # Instance norm removes the input's mean and variance, so restore those of the newest frame.
        variance, mean = torch.var_mean(windows[:, -1:], dim=-1, correction=0, keepdim=True)
        return torch.addcmul(mean, normalised[..., : self.dim], (variance + 1e-5).sqrt())

    def _apply_backend(self, backend: Backend, windows: Tensor) -> Tensor:
        first_conv, first_block, *blocks, last_block, head = list_layers(self.layers)
        hidden = backend.apply_stem(windows, first_conv, first_block[0], first_block[1])
        for block in blocks:
            if isinstance(block, ResidualBlock):
                conv, norm, _, last_conv, last_norm = list_layers(block.body)
                skip = backend.apply_layer(hidden, block.skip) if isinstance(block.skip, nn.Conv1d) else hidden
                hidden = backend.apply_layer(hidden, conv, norm)
                hidden = backend.apply_layer(hidden, last_conv, last_norm, LINEAR, skip)
            else:
                hidden = backend.apply_layer(hidden, block[0], block[1])
        return backend.apply_output_head(hidden, last_block[0], last_block[1], RELU, head)

    def select_backend(self, windows: Tensor, step_count: int, cache: dict[torch.dtype, Backend]) -> Backend | None:
        return select_rollout_backend(self.layers, windows, step_count, cache)

    def forecast_frames(
        self, frames: Tensor, horizons: Sequence[int], backends: dict[torch.dtype, Backend] | None = None
    ) -> Tensor:
        """Equation 3: append each prediction to the window, and drop the oldest frame."""
        windows = frames.unfold(1, WINDOW, 1).transpose(2, 3).flatten(0, 1)
        backend = self.select_backend(windows, max(horizons), {} if backends is None else backends)
        predictions = [self(windows, backend)]
        while len(predictions) < max(horizons):
            windows = torch.cat([windows[:, 1:], predictions[-1]], dim=1)
            predictions.append(self(windows, backend))
        selected = torch.stack([predictions[horizon - 1] for horizon in horizons])
        return selected.view(len(horizons), len(frames), -1, self.dim)

    def get_chunk_frames(self) -> int:
        if self.mean.is_cuda:
            return max(1, GPU_CHUNK_VALUES // max(self.dim, 128))
        return max(1, CPU_CHUNK_VALUES // self.dim) * (1 if self.mean.is_cpu else 8)

    def estimate_frame_bytes(self) -> int:
        return 4096 * self.dim
