"""The overhead of wrapping a training command, per epoch and at start-up, compared with the unwrapped command."""

import contextlib
import functools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from measuring import DIM, Row, get_generators, measure_median_seconds

from sfgans.adapters import mstcn2
from sfgans_core.data.synthetic import write_synthetic

Size = tuple[int, int, int, int]
"""Features, frames, videos and the horizon."""

SFGANS = [sys.executable, "-m", "sfgans.cli"]
SIZES = ((DIM, 1000, 12, 1), (DIM, 10_000, 4, 1))
OTHER_SIZES = ((30, 100_000, 2, 1), (128, 1000, 12, 4), (1022, 100, 24, 1), (1280, 1000, 12, 10))
PAPER_SIZES = ((128, 1000, 12, 1),)
MALLOC_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**40)}
"""Without these, the page faults that glibc's trimming causes vary between processes, by up to a third of an epoch."""
EPOCH_DONE = b"epoch done\n"
EPOCH_ON_REQUEST = """
import sys
from pathlib import Path
import torch
from sfgans.adapters.reference import dataset, network, segmenter

root, device = Path("data"), torch.device(sys.argv[1])
classes, videos = dataset.read_classes(root), dataset.read_videos(root, "train", "1")
truths = [dataset.read_labels(root, video, classes).to(device) for video in videos]
model = network.Segmenter(int(sys.argv[2]), len(classes)).to(device)
optimizer, dtype = segmenter.make_optimizer(model), segmenter.choose_dtype("auto", device)
for _ in sys.stdin:
    for video, truth in zip(videos, truths):
        loss = segmenter.train_step(model, optimizer, dataset.load_features(root, video).to(device), truth, dtype)
    loss.item()
    print("epoch done", flush=True)
"""
CHECKOUT = Path(__file__).parents[1] / "vendor" / "MS-TCN2"
CHECKOUT_ON_REQUEST = """
import sys

class BatchGenerator(BatchGenerator):
    epochs = 0

    def has_next(self):
        if self.index == 0:
            if self.epochs:
                print("epoch done", flush=True)
            self.epochs += 1
            sys.stdin.readline() or sys.exit()
        return super().has_next()
"""


@contextlib.contextmanager
def create_project(
    dim: int, frames: int, videos: int, device: torch.device, arch: str = "temporal", data: str = "data"
) -> Iterator[Path]:
    """Yield a temporary directory with a data set and a generator."""
    with tempfile.TemporaryDirectory() as name:
        write_synthetic(Path(name, data), videos=videos, frames=frames, dim=dim)
        get_generators(arch, dim, device)[0].save(Path(name, "generator"))
        yield Path(name)


def create_environment(directory: Path) -> dict[str, str]:
    return os.environ | {"SFGANS_CACHE_DIR": str(directory / "cache")}


def build_wrapper_argv(device: torch.device, *options: str) -> list[str]:
    return [*SFGANS, "run", "--generator=generator", f"--device={device}", *options, "--"]


def compare_epochs(
    subject: str,
    directory: Path,
    command: Sequence[str],
    options: Sequence[str],
    device: torch.device,
    rounds: int = 25,
) -> Iterator[Row]:
    """Run `command` unwrapped, encoded and sampled. For each line that it reads, it trains an epoch and reports it."""

    def run_epoch(process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout
        process.stdin.write(b"\n")
        if EPOCH_DONE not in process.stdout:
            raise RuntimeError(f"{process.args!r} has ended.")

    variants = {
        "unwrapped": [],
        "encoded": build_wrapper_argv(device, *options, "--no-sample"),
        "sampled": build_wrapper_argv(device, *options, "--sample-strength=1"),
    }
    with contextlib.ExitStack() as processes:
        jobs, environment, pipe = {}, create_environment(directory) | MALLOC_ENVIRONMENT, subprocess.PIPE
        # MS-TCN2 has no option for its device.
        environment |= {"CUDA_VISIBLE_DEVICES": ""} if device.type == "cpu" else {}
        for variant, prefix in variants.items():
            process = subprocess.Popen(
                [*prefix, *command], bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, cwd=directory, env=environment
            )
            jobs[variant] = functools.partial(run_epoch, processes.enter_context(process))
        seconds = measure_median_seconds(jobs, device, rounds)
    for variant in ("encoded", "sampled"):
        name = f"A wrapped epoch, {variant}, {subject}"
        yield Row(name, "ms", 1000 * seconds[variant], {"unwrapped": 1000 * seconds["unwrapped"]})


def measure_epochs(sizes: Sequence[Size], device: torch.device, arch: str = "temporal") -> Iterator[Row]:
    """The built-in MS-TCN++."""
    for dim, frames, videos, horizon in sizes:
        subject = f"{dim} x {frames:,}, horizon {horizon}" + ("" if arch == "temporal" else f", `{arch}`")
        command = sys.executable, "train.py", str(device), str(dim)
        options = "--data=data", "--split=1", f"--horizon={horizon}"
        with create_project(dim, frames, videos, device, arch) as directory:
            (directory / "train.py").write_text(EPOCH_ON_REQUEST)
            yield from compare_epochs(subject, directory, command, options, device, 25 if frames < 100_000 else 7)


def measure_checkout_epochs(device: torch.device) -> Iterator[Row]:
    """A copy of MS-TCN2 that has the adapter's repairs, without which it does not run unwrapped."""
    if not CHECKOUT.exists():
        print(f"Skipped: there is no {CHECKOUT}.", file=sys.stderr)
        return
    for dim, frames, videos, _ in SIZES:
        with create_project(dim, frames, videos, device, data="data/gtea") as directory:
            for file in CHECKOUT.glob("*.py"):
                (directory / file.name).write_bytes(
                    mstcn2.ADAPTER.read_repaired_script(CHECKOUT, Path(file.name))[0].to_bytes()
                )
            with (directory / "batch_gen.py").open("a") as loader:
                loader.write(CHECKOUT_ON_REQUEST)
            command = [sys.executable, "main.py", *(f"--{name}={value}" for name, value in mstcn2.TRAIN_SH.items())]
            yield from compare_epochs(f"{dim} x {frames:,}, the MS-TCN2 checkout", directory, command, [], device)


def measure_startup(device: torch.device) -> Iterator[Row]:
    with create_project(*SIZES[0][:3], device) as directory:

        def run_command(*argv: str, cached: bool = False) -> bytes:
            for output_name in ["sfgans-runs"] if cached else ["sfgans-runs", "cache"]:
                shutil.rmtree(directory / output_name, ignore_errors=True)
            return subprocess.run(
                argv, cwd=directory, env=create_environment(directory), capture_output=True, check=True
            ).stdout

        def measure_start_delay(*prefix: str) -> float:
            before = time.time()
            return float(run_command(*prefix, sys.executable, "start.py")) - before

        yield Row(
            "`sfgans --help`", "s", measure_median_seconds({"": lambda: run_command(*SFGANS, "--help")}, device)[""], {}
        )

        load = "import numpy; numpy.load('data/features/video_00.npy')"
        (directory / "start.py").write_text(f"import time; print(time.time()); {load}")
        prefix = build_wrapper_argv(device, "--data=data", "--split=1", "--sample-strength=1")
        yield Row(
            "`run` until the script starts", "s", statistics.median(measure_start_delay(*prefix) for _ in range(3)), {}
        )

        train = [sys.executable, "-m", "sfgans.adapters.reference.segmenter", "--action=train", "--data=data"]
        train += ["--split=1", "--epochs=1", f"--device={device}"]
        variants = {
            "unwrapped": lambda: run_command(*train),
            "the first time": lambda: run_command(*build_wrapper_argv(device), *train),
            "again": lambda: run_command(*build_wrapper_argv(device), *train, cached=True),
        }
        seconds = measure_median_seconds(variants, device, rounds=3)
        unwrapped = {"unwrapped": seconds.pop("unwrapped")}
        for variant, duration in seconds.items():
            yield Row(f"A whole command of one epoch, sampled, {variant}", "s", duration, unwrapped)


ROWS: dict[str, Callable[[torch.device], Iterator[Row]]] = {
    "wrapped-epoch": functools.partial(measure_epochs, SIZES),
    "wrapped-widths": functools.partial(measure_epochs, OTHER_SIZES),
    "wrapped-paper": functools.partial(measure_epochs, PAPER_SIZES, arch="paper"),
    "wrapped-checkout": measure_checkout_epochs,
    "start-up": measure_startup,
}
