"""GPU queries that create no CUDA context."""

__lazy_modules__ = ["sfgans_core.utils.devices"]

import os
import shutil
import subprocess

from ..errors import SfgansError
from .devices import select_device


def select_shareable_device(name: str | None) -> str:
    """Return the device to encode on. Reject a GPU in exclusive mode, which the wrapped command could not share."""
    device = select_device(name)
    if device.type == "cuda" and is_gpu_exclusive(device.index or 0):
        raise SfgansError(
            f"The GPU {device} is in exclusive mode, so the generator and your command cannot share it. "
            "Pass --device cpu, which affects only the generator."
        )
    return str(device)


def is_gpu_exclusive(index: int) -> bool:
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpu_id = visible_devices.split(",")[index] if visible_devices else str(index)
    return "Exclusive" in query_gpu(gpu_id, "compute_mode")


def query_gpu(gpu: str, field: str) -> str:
    """Return `field` from `nvidia-smi`, or "" if it is not installed. A torch query would allocate GPU memory."""
    if not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits", f"--id={gpu}"]
    return subprocess.run(query, capture_output=True, text=True).stdout.strip()
