"""The generator networks, by the name that `--arch` takes."""

import torch

from .base import Network
from .paper.generator import PaperGenerator
from .paper.inference import PaperPredictor
from .predictor import Predictor
from .temporal.inference import FoldedTemporal
from .temporal.network import TemporalNetwork

NETWORKS: dict[str, type[Network]] = {"temporal": TemporalNetwork, "paper": PaperGenerator}


def create_predictor(network: Network, horizon: int, dtype: torch.dtype) -> Predictor:
    """Return the fastest predictor for `network`. Use float32 if `horizon` is too long for bfloat16."""
    if dtype == torch.bfloat16 and horizon > network.max_bfloat16_horizon:
        dtype = torch.float32
    if isinstance(network, TemporalNetwork):
        return FoldedTemporal(network, horizon, dtype)
    assert isinstance(network, PaperGenerator)
    return PaperPredictor(network, horizon, dtype)
