"""Writing `.npy` files in the background, block by block, while the next blocks are encoded."""

import os
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from ..data.features import Array, Video
from .frames import get_output_dtype

ACCELERATOR_THREADS = 4
"""A GPU encodes several times faster than one thread writes."""


class BlockWriter:
    """A context manager that queues at most one block per thread. The files are complete after it exits."""

    def __init__(self, device: torch.device) -> None:
        self._thread_count = 1 if device.type == "cpu" else ACCELERATOR_THREADS
        self._pool = ThreadPoolExecutor(self._thread_count)
        self._pending_writes: deque[Future[None]] = deque()

    def __enter__(self) -> "BlockWriter":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._pool.shutdown()
        if error_type is None:
            self._wait_for_writes(0)

    def write_blocks(self, video: Video, blocks: Iterable[tuple[int, Array]], path: Path) -> None:
        """Start writing `blocks`, from `Generator.encode_blocks`, to a C-ordered file oriented like `video`."""
        dtype = np.dtype(get_output_dtype(video.read()))
        shape = (video.frames, video.dim) if video.time_first else (video.dim, video.frames)
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
            header_size = file.tell()
            file.truncate(header_size + video.frames * video.dim * dtype.itemsize)
        for start, block in blocks:
            if video.time_first or len(block) == video.frames:
                rows, offset = block.ravel("K")[None], start * video.dim
            else:
                rows, offset = block.T, start
            self._wait_for_writes(self._thread_count - 1)
            byte_offset, byte_stride = header_size + offset * dtype.itemsize, video.frames * dtype.itemsize
            self._pending_writes.append(self._pool.submit(_write_rows, path, rows, byte_offset, byte_stride))

    def _wait_for_writes(self, max_pending: int) -> None:
        while len(self._pending_writes) > max_pending:
            self._pending_writes.popleft().result()


def _write_rows(path: Path, rows: Array, offset: int, stride: int) -> None:
    # Use pwrite, because a write through a memory map to a full disk kills the process.
    with path.open("r+b", buffering=0) as file:
        for index, row in enumerate(rows.view(np.uint8)):
            written_bytes = 0
            while written_bytes < len(row):
                written_bytes += os.pwrite(
                    file.fileno(), row[written_bytes:].data, offset + index * stride + written_bytes
                )
