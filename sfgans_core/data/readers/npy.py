"""Reader of `.npy` headers and values. It never unpickles."""

import functools
import io
import math
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ...utils.files import get_stat_signature
from ..limits import MAX_VIDEO_COUNT
from ..problems import DataError, Problem, translate_read_errors

Array = NDArray[Any]

MAX_HEADER_BYTES = 4096
CHUNK_VALUES = 2**18
_MESSAGES_BY_MAGIC = {
    b"\x80": "is pickled",
    b"PK": "is an archive, as numpy.savez and torch.save write",
    b"version https://git-lfs": "is a Git LFS pointer, whose content was never pulled",
}


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: Literal["C", "F"]
    offset: int


def get_file_signature(path: Path) -> tuple[int, ...]:
    """Return the stat signature of `path`, which must be a regular file."""
    with translate_read_errors(path):
        status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise DataError(Problem("not-an-array", path, "is not a regular file"))
    return get_stat_signature(status)


def read_header(path: Path) -> Header:
    """Return the header of a complete, valid feature file. It is cached until the file changes."""
    return _read_header(path, get_file_signature(path))


def open_features(path: Path) -> Array:
    """Memory-map `path`, in its stored dtype and axis order."""
    header = read_header(path)
    return np.asarray(np.memmap(str(path), header.dtype, "r", header.offset, header.shape, header.order))


def save_array(array: Array, path: Path) -> None:
    """Write `array` to exactly `path`. Given a path, `numpy.save` would append a suffix."""
    with path.open("wb") as file:
        np.save(file, array)


def check_features(shape: tuple[int, ...], dtype: np.dtype[Any], origin: Path | str) -> None:
    if dtype.kind not in "fiub":
        raise DataError(Problem("not-features", origin, f"holds {dtype} values"))
    if len(shape) != 2 or min(shape) < 1:
        raise DataError(Problem("not-features", origin, f"has shape {shape}"))


def create_non_finite_error(origin: Path | str, location: str = "") -> DataError:
    message = f"holds NaN or infinite values, or ones too large to compute with{location}"
    return DataError(Problem("not-finite", origin, message))


def scan_value_range(path: Path) -> tuple[float, float]:
    """Return the minimum and maximum, in one pass and constant memory. Reject values that are not finite in float32."""
    header = read_header(path)
    size, minimum, maximum = math.prod(header.shape), math.inf, -math.inf
    with path.open("rb") as file, np.errstate(over="ignore", invalid="ignore"):
        file.seek(header.offset)
        for start in range(0, size, CHUNK_VALUES):
            content = file.read(min(CHUNK_VALUES, size - start) * header.dtype.itemsize)
            chunk = np.frombuffer(content, header.dtype).astype(np.float32, copy=False)
            chunk_minimum, chunk_maximum = float(chunk.min()), float(chunk.max())
            if not math.isfinite(chunk_maximum - chunk_minimum):
                index = np.unravel_index(start + int(np.isfinite(chunk).argmin()), header.shape, header.order)
                raise create_non_finite_error(path, f", such as at [{index[0]}, {index[1]}]")
            minimum, maximum = min(minimum, chunk_minimum), max(maximum, chunk_maximum)
    return minimum, maximum


@functools.lru_cache(MAX_VIDEO_COUNT)
def _read_header(path: Path, signature: tuple[int, ...]) -> Header:
    with translate_read_errors(path), path.open("rb") as file:
        prefix, size = file.read(MAX_HEADER_BYTES), file.seek(0, io.SEEK_END)
    header = _parse_header(prefix)
    if header is None:
        messages = (message for magic, message in _MESSAGES_BY_MAGIC.items() if prefix.startswith(magic))
        raise DataError(Problem("not-an-array", path, next(messages, "is truncated, or is not a .npy file")))
    if header.dtype.hasobject:
        raise DataError(Problem("not-an-array", path, "holds pickled objects, and not an array of numbers"))
    check_features(header.shape, header.dtype, path)
    if size < (expected_size := header.offset + math.prod(header.shape) * header.dtype.itemsize):
        raise DataError(Problem("not-an-array", path, f"is truncated, with {size:,} of its {expected_size:,} bytes"))
    return header


def _parse_header(prefix: bytes) -> Header | None:
    stream = io.BytesIO(prefix)
    # Version 3 differs from 2 only for structured dtypes, which are not features.
    readers = {(1, 0): np.lib.format.read_array_header_1_0}
    readers[2, 0] = readers[3, 0] = np.lib.format.read_array_header_2_0
    try:
        shape, fortran_order, dtype = readers[np.lib.format.read_magic(stream)](stream)
    except Exception:  # NumPy propagates any exception from Python's tokenizer and parser
        return None
    return Header(shape, dtype, "F" if fortran_order else "C", stream.tell())
