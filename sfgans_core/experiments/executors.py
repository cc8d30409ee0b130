"""Runs a comparison's trials in parallel: on the local GPUs or cores, or as Slurm jobs."""

__lazy_modules__ = ["sfgans_core.utils.devices", "torch"]

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any

import psutil
import submitit
import torch

from ..errors import log
from ..utils.devices import select_device
from ..utils.formatting import format_path
from ..utils.nvidia_smi import query_gpu
from .trial import EXIT_WITH_PARENT_FLAG, Trial

MEMORY_PER_TRIAL = 2 << 30
MEMORY_PER_GPU_TRIAL = 8 << 30
"""Bytes of GPU memory. A trial needs the same amount of host memory."""
MAX_TRIALS_PER_GPU = 4
CORES_PER_GPU_TRIAL = 2
"""One core launches the segmenter's kernels, and one serves its features."""
POLL_INTERVAL_SECONDS = 0.1
SLURM_PARAMETERS = {"timeout_min": 24 * 60, "cpus_per_task": 4, "mem_gb": 32, "name": "sfgans"}

type Slot = dict[str, str]
"""The environment variables that assign a GPU and threads to one concurrent trial."""


class LocalTask:
    """A trial's local process, with the `done` and `cancel` methods of `submitit.Job`."""

    def __init__(self, trial: Trial, slot: Slot) -> None:
        trial.log_path.parent.mkdir(parents=True, exist_ok=True)
        with trial.log_path.open("ab") as output:
            self._process = subprocess.Popen(
                [*trial.get_argv(), EXIT_WITH_PARENT_FLAG],
                env=os.environ | slot,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,  # After Ctrl-C, the trial's status must be pending, not failed.
            )

    def done(self) -> bool:
        return self._process.poll() is not None

    def cancel(self) -> None:
        self._process.communicate()  # Closes stdin, and the trial exits on EOF.


type Task = LocalTask | submitit.Job[Any]


def allocate_local_slots(device: str | None, trial_count: int, *, shares_gpus: bool = False) -> list[Slot]:
    selected_device = select_device(device)
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = psutil.virtual_memory().available
    if selected_device.type == "cuda" and selected_device.index is None:
        max_count = min(trial_count, core_count // CORES_PER_GPU_TRIAL, memory // MEMORY_PER_GPU_TRIAL)
        return _allocate_gpu_slots(max_count if shares_gpus else 0, core_count)
    if selected_device.type != "cpu":
        return [{}]
    # Each trial gets one thread, so that its result does not depend on the number of slots.
    count = max(1, min(core_count, trial_count, memory // MEMORY_PER_TRIAL))
    return [{"OMP_NUM_THREADS": "1"} | ({"CUDA_VISIBLE_DEVICES": ""} if device else {})] * count


def _allocate_gpu_slots(max_count: int, core_count: int) -> list[Slot]:
    """Return a slot per GPU, and up to `max_count` if memory allows: a small segmenter underutilizes a GPU."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",") if visible else [str(index) for index in range(torch.cuda.device_count())]
    capacities = {gpu: _query_trial_capacity(gpu) for gpu in gpus} if max_count > len(gpus) else {}
    extra_slots = [gpu for count in range(2, MAX_TRIALS_PER_GPU + 1) for gpu in capacities if capacities[gpu] >= count]
    slots = (gpus + extra_slots)[: max(max_count, len(gpus))]
    thread_count = os.environ.get("OMP_NUM_THREADS") or str(max(1, core_count // len(slots)))
    return [{"CUDA_VISIBLE_DEVICES": gpu, "OMP_NUM_THREADS": thread_count} for gpu in slots]


def _query_trial_capacity(gpu: str) -> int:
    match = re.fullmatch(r"Default, (\d+)", query_gpu(gpu, "compute_mode,memory.free"))
    return (int(match[1]) << 20) // MEMORY_PER_GPU_TRIAL if match else 1


def run_trials(trials: Sequence[Trial], device: str | None, slurm: bool, *, shares_gpus: bool) -> Generator[Trial]:
    """Yield each trial when its process exits. Closing the generator cancels the running trials."""
    if slurm:
        start_task, slots = _prepare_slurm(trials, device)
    else:
        start_task, slots = LocalTask, allocate_local_slots(device, len(trials), shares_gpus=shares_gpus)
    queued, running = list(trials), dict[int, tuple[Trial, Task]]()
    try:
        while queued or running:
            for index, slot in enumerate(slots):
                if index in running and running[index][1].done():
                    trial, task = running.pop(index)
                    if not slurm:
                        task.cancel()
                    if trial.read_result().status == "pending":
                        log_directory = format_path(trial.log_path.parent)
                        trial.save_failure(f"The trial's process exited with no result. See {log_directory}.")
                    yield trial
                if index not in running and queued:
                    running[index] = queued[0], start_task(queued.pop(0), slot)
            time.sleep(POLL_INTERVAL_SECONDS)
    finally:
        for _, task in running.values():
            with contextlib.suppress(OSError, subprocess.SubprocessError):
                task.cancel()


def _prepare_slurm(trials: Sequence[Trial], device: str | None) -> tuple[Callable[[Trial, Slot], Task], list[Slot]]:
    executor = submitit.AutoExecutor(trials[0].log_path.parent)
    on_cluster = executor.cluster == "slurm"
    executor.update_parameters(**SLURM_PARAMETERS, gpus_per_node=int(on_cluster and device != "cpu"))
    if not on_cluster:
        log.warning("Slurm was not found, so submitit runs the jobs on this machine.")

    def start_task(trial: Trial, slot: Slot) -> Task:
        argv = ["env", *(f"{name}={value}" for name, value in slot.items()), *trial.get_argv()]
        return executor.submit(subprocess.run, argv, cwd=trial.setup.cwd)

    return start_task, [{}] * len(trials) if on_cluster else allocate_local_slots(device, len(trials))
