"""Inference with a fitted network, at a fixed horizon and dtype."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from .base import Network


class Predictor(ABC):
    """Inference in two stages, so that a stream prepares each frame only once. Call both with autocast disabled."""

    launch_bound = False
    """Whether kernel launch time exceeds kernel execution time on a GPU."""

    def __init__(self, network: Network, horizon: int, dtype: torch.dtype) -> None:
        self.network, self.horizon, self.dtype = network, horizon, dtype

    def __reduce__(self) -> tuple[type["Predictor"], tuple[Network, int, torch.dtype]]:
        """Derived weights and compiled kernels are rebuilt, and not pickled."""
        return type(self), (self.network, self.horizon, self.dtype)

    def __call__(self, frames: Tensor) -> Tensor:
        return self.predict_frames(self.prepare_frames(frames))

    def prepare_frames(self, frames: Tensor) -> list[Tensor]:
        """Return the per-frame tensors, time axis first. `frames` is (time, dim), and is overwritten."""
        return [frames.sub_(self.network.mean).div_(self.network.scale)]

    def predict_frames(self, prepared: list[Tensor]) -> Tensor:
        """CONTEXT + time prepared frames -> (time, dim), in the original feature units."""
        return self._predict_standardised(prepared).mul_(self.network.scale).add_(self.network.mean)

    @abstractmethod
    def _predict_standardised(self, prepared: list[Tensor]) -> Tensor:
        """CONTEXT + time prepared frames -> (time, dim), standardised."""
