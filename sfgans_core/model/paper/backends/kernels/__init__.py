"""Triton kernels for the paper's networks. Import the submodules only if `are_kernels_usable` returns True."""

import functools

import torch

from .....errors import log

MIN_COMPUTE_CAPABILITY = (8, 0)
BREAK_EVEN_VALUES = 2**24
"""Window count times `dim`: about one second of plain PyTorch, the time to load Triton and its cached kernels."""
LAUNCH_VALUES = 2**16
"""The minimum count for one pass, because the time of a smaller pass is all launch overhead."""

_total_value_count = 0


def should_load_kernels(window_count: int, dim: int, step_count: int) -> bool:
    """Add this call's workload to the process total, and return whether the total reaches BREAK_EVEN_VALUES."""
    global _total_value_count
    # A single window implies a stream: its length is unbounded, and its CUDA graph fixes the first choice.
    _total_value_count += (
        BREAK_EVEN_VALUES if window_count == 1 else step_count * max(window_count * dim, LAUNCH_VALUES)
    )
    return _total_value_count >= BREAK_EVEN_VALUES


def are_kernels_usable(device: torch.device) -> bool:
    """Return whether the kernels support `device` and the current autocast dtype."""
    return (
        device.type == "cuda"
        and torch.is_autocast_enabled("cuda")
        and torch.get_autocast_dtype("cuda") == torch.float16
        and torch.cuda.get_device_capability(device) >= MIN_COMPUTE_CAPABILITY
        and _is_triton_usable()
    )


@functools.cache
def _is_triton_usable() -> bool:
    try:
        import triton

        # Builds a small C module, so it fails without a compiler or a writable cache directory.
        return bool(triton.runtime.driver.active.get_current_target().backend == "cuda")
    except Exception as error:
        log.info("The paper's network runs without its fast kernels: %s", error)
        return False
