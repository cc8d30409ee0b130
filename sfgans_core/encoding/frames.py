"""Conversion between the caller's arrays or tensors and the float32 tensors that networks take."""

import math
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor

from ..data.features import Array
from ..data.readers.npy import create_non_finite_error
from ..errors import SfgansError

Frames = Array | Tensor


def convert_to_source(frames: Frames) -> Tensor:
    """Return a tensor with the memory layout of `frames`. It may share their memory, so never write to it."""
    if isinstance(frames, Tensor):
        return frames.detach()
    if frames.dtype not in (np.float16, np.float32, np.float64) or not frames.flags.aligned or min(frames.strides) < 0:
        with np.errstate(over="ignore"):  # check_finite reports an overflow.
            return torch.from_numpy(np.array(frames, dtype=np.float32))
    if not frames.flags.writeable:
        # PyTorch warns about read-only arrays, but copying a memory-mapped file would halve GPU throughput.
        interface = frames.__array_interface__ | {"data": (frames.ctypes.data, False)}
        frames = np.asarray(SimpleNamespace(__array_interface__=interface, owner=frames))
    return torch.from_numpy(frames)


def convert_to_tensor(frames: Frames, device: torch.device) -> Tensor:
    """Return `frames` in float32 on `device`. The result may share their memory."""
    return convert_to_source(frames).to(device, torch.float32)


def check_finite(frames: Tensor, origin: str) -> None:
    # Any NaN or infinity makes the sum non-finite, and a sum is much faster than an element-wise test.
    if not math.isfinite(frames.sum()):
        raise create_non_finite_error(origin)


def convert_input(features: Frames, origin: str) -> Frames:
    """Return array-like `features` as an array, or a tensor unchanged. Raise unless the dtype is real."""
    frames = features if isinstance(features, Tensor) else np.asarray(features)
    if frames.is_complex() if isinstance(frames, Tensor) else frames.dtype.kind not in "fiub":
        raise SfgansError(f"{origin} has dtype {frames.dtype}. Features must be real numbers.")
    return frames


def get_output_dtype(stored: Array) -> type[np.float32 | np.float64]:
    """Return the float dtype with the item size of `stored`, and at least float32."""
    return np.float64 if stored.itemsize >= 8 else np.float32


def allocate_output(frames: Frames) -> tuple[Frames, Tensor]:
    """Return a C-ordered output with the type, shape and device of `frames`, and a tensor view of it."""
    if isinstance(frames, Tensor):
        output = frames.new_empty(frames.shape, dtype=torch.float64 if frames.itemsize >= 8 else torch.float32)
        return output, output
    array = np.empty(frames.shape, get_output_dtype(frames))
    return array, torch.from_numpy(array)
