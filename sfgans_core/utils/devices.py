"""Device and precision selection, and device memory."""

import contextlib
from collections.abc import Iterator

import torch

from ..errors import SfgansError, is_out_of_memory

MAX_UNCHECKED_BYTES = 2**25
"""Requests up to this size are granted without the cost of a driver query."""


def select_device(name: str | torch.device | None) -> torch.device:
    """Return the device `name`, or by default CUDA, else MPS, else the CPU."""
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    available_types = [device_type for device_type, count in counts.items() if count]
    hint = f"This machine has: {', '.join(available_types)}."
    try:
        device = torch.device(available_types[0] if name is None else name)
    except RuntimeError:
        raise SfgansError(f"{name!r} is not a device. {hint}") from None
    if (device.index or 0) >= counts.get(device.type, 0):
        raise SfgansError(f"Device {device} is not available. {hint}")
    return device


def select_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Return the dtype of matrix products. `auto` selects 16 bits only if that is faster on `device`."""
    if precision not in ("auto", "float32"):
        raise SfgansError(f"Unknown precision {precision!r}. Choose auto or float32.")
    if precision == "auto":
        if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0):
            return torch.float16
        if device.type == "cpu" and cpu_has_bfloat16():
            return torch.bfloat16
    return torch.float32


def cpu_has_bfloat16() -> bool:
    """Return whether the CPU supports bfloat16 natively. Emulation is up to 150 times slower than float32."""
    # The first condition respects ATEN_CPU_CAPABILITY.
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def uses_reduced_float32_precision() -> bool:
    """Return whether the caller has enabled reduced precision for float32 matrix products on the CPU."""
    # Reading the global precision setting can raise an error.
    return torch.backends.mkldnn.matmul.fp32_precision not in ("ieee", "none")  # type: ignore[attr-defined]


def create_autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Return a context that computes in `dtype`, overriding the caller's autocast."""
    if dtype == torch.float32:
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, dtype)


def keep_freed_memory() -> None:
    """Avoid new page faults on each chunk's host memory, which can take as long as its arithmetic.

    glibc returns freed memory to the system, unless it is under twice the largest block of up to 32 MB freed so far.
    """
    torch.empty(2**25 - 2**16, dtype=torch.uint8, device="cpu")


def get_available_bytes(device: torch.device, requested_bytes: int) -> int:
    """Limit `requested_bytes` to half of a GPU's free memory, since a segmenter may share the GPU."""
    if device.type != "cuda" or requested_bytes <= MAX_UNCHECKED_BYTES:
        return requested_bytes
    free_bytes, stats = torch.cuda.mem_get_info(device)[0], torch.cuda.memory_stats_as_nested_dict(device)
    cached_bytes = int(stats["reserved_bytes"]["all"]["current"] - stats["allocated_bytes"]["all"]["current"])
    return min(requested_bytes, (free_bytes + cached_bytes) // 2)


@contextlib.contextmanager
def translate_device_errors(device: torch.device) -> Iterator[None]:
    """Raise `SfgansError` if `device` is out of memory, or is held by another process in exclusive mode."""
    try:
        yield
    except RuntimeError as error:
        if device.type != "cpu" and is_out_of_memory(error):
            cause = "is out of memory"
        elif "busy or unavailable" in str(error):
            cause = "is busy: it is probably in exclusive mode, and another process has it"
        else:
            raise
        raise SfgansError(f"Device {device} {cause}. Stop the other processes on it, or pass --device cpu.") from None


def get_dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
