"""The network interface that training and encoding use."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

WINDOW = 20
"""The prediction at frame t depends on frames t-19..t."""
CONTEXT = WINDOW - 1


class Network(nn.Module):
    """Predicts standardised features. The buffers `mean` and `scale` define the standardisation."""

    max_horizon: ClassVar[int]
    max_bfloat16_horizon: ClassVar[int]
    """At a longer horizon, the relative rounding error of bfloat16 exceeds 1e-2."""
    mean: Tensor
    scale: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("scale", torch.ones(dim))

    def standardise_frames(self, frames: Tensor) -> Tensor:
        return (frames - self.mean).div_(self.scale)

    def unstandardise_frames(self, frames: Tensor) -> Tensor:
        return (frames * self.scale).add_(self.mean)

    def forecast_frames(self, frames: Tensor, horizons: Sequence[int]) -> Tensor:
        """(batch, CONTEXT + time, dim) -> (horizon, batch, time, dim), in float32."""
        raise NotImplementedError

    def get_chunk_frames(self) -> int:
        """Return the number of frames per chunk: small enough for a CPU cache, or large enough to saturate a GPU."""
        raise NotImplementedError

    def estimate_frame_bytes(self) -> int:
        """Return the approximate working memory per frame of a chunk."""
        raise NotImplementedError
