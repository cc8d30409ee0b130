"""CUDA graph replay for encoding: which threads may use it, and a graph cache for chunks of any length."""

import threading

import torch
import torch.nn.functional as F
from torch import Tensor

from ..model.base import CONTEXT
from ..model.predictor import Predictor
from ..utils.cuda_graphs import GraphedFunction
from ..utils.devices import get_available_bytes

MIN_GRAPH_FRAMES = 128
"""A graph for fewer frames is no faster."""
MIN_FREE_BYTES = 2**31
"""A graph retains its memory, so none is captured if the GPU has less than this available."""


def is_graph_allowed() -> bool:
    """Only the main thread uses CUDA graphs: a capture in a worker breaks the training thread's random draws."""
    return threading.current_thread() is threading.main_thread()


class CudaGraphCache:
    """Pads the length of each chunk to a power of two, and caches one graph for each padded length."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._graphs: dict[int, GraphedFunction[Tensor]] = {}
        self._replay_event: torch.cuda.Event | None = None

    def __reduce__(self) -> tuple[type["CudaGraphCache"], tuple[Predictor]]:
        return CudaGraphCache, (self._predictor,)

    def __call__(self, frames: Tensor) -> Tensor:
        frame_count = len(frames) - CONTEXT
        padded_count = max(MIN_GRAPH_FRAMES, 1 << (frame_count - 1).bit_length())
        # A graph captured in inference mode breaks later captures outside it, the caller's own included.
        with torch.inference_mode(False), torch.no_grad():
            # Pad in eager mode too, because the shape determines the rounding of the products.
            padded = F.pad(frames.T, (0, padded_count - frame_count), "replicate").T
            if not self._can_replay(padded_count, frames.device):
                return self._predictor(padded)[:frame_count].clone()
            stream = torch.cuda.current_stream(frames.device)
            if self._replay_event is not None:
                stream.wait_event(self._replay_event)
            graph = self._graphs.setdefault(padded_count, GraphedFunction(self._predictor, frames.device))
            encoded = graph(padded)[:frame_count].clone()
            self._replay_event = stream.record_event()
        return encoded

    def _can_replay(self, padded_count: int, device: torch.device) -> bool:
        if not is_graph_allowed():
            return False
        return padded_count in self._graphs or get_available_bytes(device, MIN_FREE_BYTES) == MIN_FREE_BYTES
