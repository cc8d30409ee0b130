"""The paper's generator as a `Predictor`."""

import torch
from torch import Tensor

from ...utils.devices import create_autocast
from ..predictor import Predictor
from .backends.backend import Backend
from .generator import PaperGenerator


class PaperPredictor(Predictor):
    """Caches its backends, so that their rearranged weights are computed once."""

    network: PaperGenerator

    def __init__(self, network: PaperGenerator, horizon: int, dtype: torch.dtype) -> None:
        super().__init__(network, horizon, dtype)
        self._backends: dict[torch.dtype, Backend] = {}

    def _predict_standardised(self, prepared: list[Tensor]) -> Tensor:
        (frames,) = prepared
        with create_autocast(frames.device, self.dtype):
            return self.network.forecast_frames(frames[None], [self.horizon], self._backends)[0, 0]
