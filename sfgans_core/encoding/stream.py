"""Encoding a live video, one frame at a time."""

from typing import TypeVar, cast

import torch
from torch import Tensor

from ..data.features import Array
from ..errors import SfgansError
from ..model.base import CONTEXT
from ..model.predictor import Predictor
from ..utils.cuda_graphs import GraphedFunction
from ..utils.devices import create_autocast, translate_device_errors
from .frames import allocate_output, check_finite, convert_input, convert_to_tensor
from .replays import is_graph_allowed

Features = TypeVar("Features", Array, Tensor)


class Stream:
    """Stores only the last CONTEXT frames. Create one for each video, with `Generator.stream`."""

    def __init__(self, predictor: Predictor) -> None:
        self._dim, self._device = predictor.network.dim, predictor.network.mean.device
        self._window = _Window(predictor)
        self._graphed_predict = GraphedFunction(self._window.predict_frame, self._device)

    def push(self, frame: Features) -> Features:
        """Return the (D,) encoding of `frame`, as `Generator.encode` would. An invalid frame has no effect."""
        source = convert_input(frame, "The frame")
        if source.shape != (self._dim,):
            raise SfgansError(f"The frame has shape {tuple(source.shape)}, but the generator takes ({self._dim},).")
        # A graph captured in inference mode breaks later captures outside it, the caller's own included.
        with translate_device_errors(self._device), torch.inference_mode(False), torch.no_grad():
            output, target = allocate_output(source)
            current = convert_to_tensor(source, target.device)
            # The first frame runs different operations, so it must never be captured, even after repeated failures.
            if self._window.context and is_graph_allowed():
                encoded, context = self._graphed_predict(current)
            else:
                encoded, context = self._window.predict_frame(current.to(self._device))
            target.copy_(encoded)
            check_finite(target, "The frame")
            self._window.store_context(context)
        return cast(Features, output)


class _Window:
    """The prepared frames before the current one. Their addresses are fixed, as a CUDA graph requires."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self.context: list[Tensor] = []

    def predict_frame(self, frame: Tensor) -> tuple[Tensor, list[Tensor]]:
        with create_autocast(frame.device, torch.float32):
            current = self._predictor.prepare_frames(frame[None].clone())
            context = self.context or [tensor.expand(CONTEXT, -1) for tensor in current]
            window = [torch.cat(pair) for pair in zip(context, current, strict=True)]
            return self._predictor.predict_frames(window)[0], [tensor[1:] for tensor in window]

    def store_context(self, context: list[Tensor]) -> None:
        self.context = self.context or [torch.empty_like(tensor) for tensor in context]
        for buffer, tensor in zip(self.context, context, strict=True):
            buffer.copy_(tensor)
