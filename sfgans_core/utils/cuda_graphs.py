"""CUDA graph replay, for a step whose kernels take longer to launch than to run."""

import functools
import threading
from collections.abc import Callable

import torch
from torch import Tensor

WARMUP_CALL_COUNT = 2
"""The warm-up calls compile kernels and initialize lazy state, such as an optimizer's, which a capture must not do."""
_capture_lock = threading.Lock()
"""PyTorch allows one capture at a time in a process."""


class GraphedFunction[Result]:
    """Each call runs `step` exactly once: eagerly at first, and then, on a CUDA GPU, as a replay.

    A replay runs no Python. So `step` must take tensors of the same shapes each time, never synchronize, enter
    its own autocast, and keep its state in tensors that it updates in place. The next call overwrites its result.
    """

    def __init__(self, step: Callable[..., Result], device: torch.device) -> None:
        self._step, self._device = step, device
        self._call_count = 0

    def __call__(self, *inputs: Tensor) -> Result:
        """`inputs` may be on any device. Do not modify a pinned input until the result has been read."""
        if self._device.type != "cuda" or self._call_count < WARMUP_CALL_COUNT:
            self._call_count += 1
            return self._step(*(tensor.to(self._device) for tensor in inputs))
        with torch.cuda.device(self._device):
            if self._call_count == WARMUP_CALL_COUNT:
                self._capture_graph(inputs)
            self._call_count += 1
            for static_input, tensor in zip(self._static_inputs, inputs, strict=True):
                static_input.copy_(tensor, non_blocking=True)
            self._graph.replay()
        return self._result

    def _capture_graph(self, inputs: tuple[Tensor, ...]) -> None:
        self._static_inputs = [torch.empty_like(tensor, device=self._device) for tensor in inputs]
        self._graph = torch.cuda.CUDAGraph()
        stream = _get_capture_stream(torch.cuda.current_device())
        # Other threads may use the GPU concurrently.
        with _capture_lock, torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._result = self._step(*self._static_inputs)


@functools.cache
def _get_capture_stream(device_index: int) -> torch.cuda.Stream:
    """Return one shared stream per GPU, because cuBLAS keeps a workspace for every stream that it has run on."""
    return torch.cuda.Stream(device_index)  # type: ignore[no-untyped-call]
