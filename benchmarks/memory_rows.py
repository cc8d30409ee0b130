"""Peak memory excluding the input and output, for a long video compared with a shorter one."""

import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import torch
from measuring import DIM, Row, create_video, get_generators

from sfgans_core import load_generator
from sfgans_core.encoding.export import encode_files

SHORT_FRAMES, LONG_FRAMES = 25_000, 100_000


def get_private_bytes() -> int:
    """Return the resident size without mapped files, whose pages the kernel can reclaim."""
    usage = psutil.Process().memory_info()
    return int(usage.rss - getattr(usage, "shared", 0))


def measure_peak_bytes(job: Callable[[], object]) -> int:
    with ThreadPoolExecutor(1) as thread:
        future, peak = thread.submit(job), 0
        while not future.done():
            peak = max(peak, get_private_bytes())
            time.sleep(0.001)
        future.result()
    return max(peak, get_private_bytes())


def measure_peaks(directory: Path, device: torch.device, variant: str, frames: int) -> dict[str, float]:
    """Return the peak memory in MB, for the host and for the GPU if one is used."""
    generator, path = load_generator(directory / "generator", device), directory / f"{frames}.npy"
    generator.encode(create_video(DIM, 100))
    before = get_private_bytes()
    if variant == "files":
        peak = measure_peak_bytes(partial(encode_files, generator, path, directory / "encoded.npy", overwrite=True))
    else:
        peak = measure_peak_bytes(partial(generator.encode, np.load(path, mmap_mode="r"))) - 4 * DIM * frames
    on_gpu = {"GPU": torch.cuda.max_memory_allocated(device) / 1e6} if device.type == "cuda" else {}
    return {"host": (peak - before) / 1e6, **on_gpu}


def measure_memory(device: torch.device) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        get_generators("temporal", DIM, device)[0].save(directory / "generator")
        for frames in (SHORT_FRAMES, LONG_FRAMES):
            np.save(directory / f"{frames}.npy", create_video(DIM, frames))
        for variant in ("arrays", "files"):
            # Use a new process for each, because memory retained after one job would change the next measurement.
            with multiprocessing.get_context("spawn").Pool(2) as processes:
                short, long = processes.map(
                    partial(measure_peaks, directory, device, variant), (SHORT_FRAMES, LONG_FRAMES)
                )
            for location in long:
                name = f"`temporal`, extra {location} memory: {variant}, {LONG_FRAMES:,} frames"
                yield Row(name, "MB", long[location], {f"{SHORT_FRAMES:,} frames": short[location]})


ROWS = {"memory": measure_memory}
