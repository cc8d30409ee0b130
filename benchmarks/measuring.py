"""Shared benchmark code: table rows, timing, and test generators and videos."""

import functools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
import torch._inductor.config

from sfgans_core import Generator, fit
from sfgans_core.data.features import Array

DIM = 2048

# Otherwise Inductor's worker pool is still starting, on every core, during the measurement.
torch._inductor.config.compile_threads = 1


@dataclass(frozen=True)
class Row:
    name: str
    unit: str
    """A rate if it ends in "/s", and otherwise a cost, such as "ms"."""
    ours: float
    baselines: Mapping[str, float]
    """In the same unit, by name. The table compares with each."""
    error: float | None = None
    """The L2 distance from plain PyTorch in float32, divided by the output norm."""


def measure_median_seconds(
    jobs: Mapping[str, Callable[[], object]], device: torch.device, rounds: int = 5
) -> dict[str, float]:
    """Time `jobs` in round-robin order, after one warm-up round.

    A shared machine's speed drifts, so each result is the first job's median time multiplied by the median ratio
    between the two jobs within a round.
    """
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(1 + rounds):
        for name, job in jobs.items():
            start_time = time.perf_counter()
            result = job()
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            seconds[name].append(time.perf_counter() - start_time)
            del result
    reference_times = np.array(next(iter(seconds.values()))[1:])
    return {
        name: float(np.median(reference_times) * np.median(times[1:] / reference_times))
        for name, times in seconds.items()
    }


def create_video(dim: int, frames: int) -> Array:
    """(D, T) features that drift and jitter around zero."""
    rng = np.random.default_rng(0)
    length = min(frames, 2000)
    drift = np.sin(np.arange(length) * rng.uniform(0, 0.2, (dim, 1)) + rng.uniform(0, 7, (dim, 1)))
    tile = (drift + 0.3 * rng.standard_normal((dim, length))).astype(np.float32)
    return np.ascontiguousarray(np.tile(tile, -(-frames // length))[:, :frames])


@functools.cache
def get_generators(arch: str, dim: int, device: torch.device) -> tuple[Generator, Generator]:
    """Return two generators that share a briefly fitted network: at the default precision, and in float32."""
    fast = fit(
        [create_video(dim, 600 if arch == "temporal" else 5)], arch=arch, objective="mse", steps=1, device=device
    )
    # Perturb the zero-initialised layers, which would mask errors in the layers before them.
    rng = torch.Generator().manual_seed(0)
    for weight in fast.network.parameters():
        weight.add_(torch.randn(weight.shape, generator=rng).to(device), alpha=0.02)
    exact = Generator(fast.network, fast.info, device, torch.float32)
    return Generator(fast.network, fast.info, device, fast.dtype), exact


def compute_relative_error(actual: Array, expected: Array) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
