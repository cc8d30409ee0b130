"""Encoding a video chunk by chunk, so that memory does not grow with its length."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ..errors import is_out_of_memory
from ..model.base import CONTEXT, Network
from ..utils.devices import create_autocast, get_available_bytes, translate_device_errors
from .frames import Frames, check_finite, convert_to_source

Predict = Callable[[Tensor], Tensor]
MAX_SERIAL_COPY_BYTES = 6 * 2**20
"""Up to this size, one thread copies host data for a GPU. PyTorch's thread pool adds wake-up and barrier latency."""


def encode_chunks(
    network: Network, predict: Predict, target: Tensor, frames: Frames, start: int, chunk_frames: int, origin: str
) -> None:
    """Fill `target` with the encoding of `frames[start:]`, at most `chunk_frames` at once. Both are (time, dim).

    A GPU encodes one chunk while the host stores the previous chunk and loads the next.
    """
    device = network.mean.device
    with translate_device_errors(device), create_autocast(device, torch.float32), torch.inference_mode():
        frame_bytes = network.estimate_frame_bytes()
        chunk_frames = max(1, get_available_bytes(device, min(chunk_frames, len(target)) * frame_bytes) // frame_bytes)
        pending_stores: list[Callable[[], None]] = []
        while len(target):
            chunk = target[:chunk_frames]
            try:
                store_chunk = _start_transfer(predict(_load_chunk(frames, start, len(chunk), device)), chunk, origin)
            except RuntimeError as error:
                if len(chunk) == 1 or not is_out_of_memory(error):
                    raise
                chunk_frames = len(chunk) // 2
                continue
            pending_stores.append(store_chunk)
            start, target = start + len(chunk), target[len(chunk) :]
            max_pending = 1 if device.type == "cuda" and len(target) > 0 else 0
            while len(pending_stores) > max_pending:
                pending_stores.pop(0)()


def _load_chunk(frames: Frames, start: int, count: int, device: torch.device) -> Tensor:
    """Copy `count` frames and their CONTEXT to `device`, in float32, preserving the memory layout."""
    source = convert_to_source(frames[max(0, start - CONTEXT) : start + count])
    # A GPU reads pinned memory by DMA, several times faster. PyTorch's cache of pinned buffers is thread-safe.
    pinned = source.is_cpu and device.type == "cuda"
    staged = _allocate_like(source, CONTEXT + count, source.device, pinned=pinned)
    _copy_frames(staged[-len(source) :], source, device)
    if start < CONTEXT:
        _copy_frames(staged[: CONTEXT - start], source[:1], device)
    return staged.to(device, non_blocking=device.type == "cuda")


def _start_transfer(encoded: Tensor, chunk: Tensor, origin: str) -> Callable[[], None]:
    """Start the transfer of `encoded`. Return a function that awaits it, checks it and copies it to `chunk`."""
    if not encoded.is_cpu and _is_time_contiguous(encoded) != _is_time_contiguous(chunk):
        encoded = _allocate_like(chunk, len(chunk), encoded.device).copy_(encoded)
    # The sum detects both a non-finite input frame and an overflow.
    total = encoded.sum().to("cpu", non_blocking=encoded.is_cuda)
    transferred = encoded.to(chunk.device, non_blocking=encoded.is_cuda)
    transfer_event = torch.cuda.current_stream(encoded.device).record_event() if encoded.is_cuda else None
    device = encoded.device

    def store_chunk() -> None:
        if transfer_event is not None:
            transfer_event.synchronize()
        check_finite(total, origin)
        _copy_frames(chunk, transferred, device)

    return store_chunk


def _copy_frames(target: Tensor, source: Tensor, compute_device: torch.device) -> None:
    on_host = source.is_cpu and source.dtype == torch.float32
    if compute_device.type == "cuda" and on_host and target.nbytes <= MAX_SERIAL_COPY_BYTES:
        np.copyto(target.numpy(), source.numpy())
    else:
        target.copy_(source)


def _is_time_contiguous(frames: Tensor) -> bool:
    return frames.stride(0) < frames.stride(1)


def _allocate_like(frames: Tensor, length: int, device: torch.device, *, pinned: bool = False) -> Tensor:
    dim = frames.shape[1]
    strides = (1, length) if _is_time_contiguous(frames) else (dim, 1)
    return torch.empty_strided((length, dim), strides, dtype=torch.float32, device=device, pin_memory=pinned)
