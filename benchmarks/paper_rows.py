"""The rows of speed.py for `--arch paper`.

The baselines go through the same encoder and the same optimiser, so only the layer implementation differs.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from file_rows import measure_file_encoding
from measuring import DIM, Row, compute_relative_error, create_video, get_generators, measure_median_seconds
from plain_paper import create_plain_network, create_plain_objective
from torch.utils.flop_counter import FlopCounterMode

from sfgans_core import Generator
from sfgans_core.data.features import Array
from sfgans_core.model.base import CONTEXT, WINDOW
from sfgans_core.model.paper.generator import PaperGenerator
from sfgans_core.training.clips import FUTURE, Clips
from sfgans_core.training.distributed import DistributedContext
from sfgans_core.training.objectives import RetrospectiveCycle
from sfgans_core.training.train_step import TrainStep
from sfgans_core.utils.devices import get_dtype_name, select_dtype

LAYOUTS = {"batched": False, "channels last": True}
MATRIX_SIZE = 2048


def encode_with_loop(generator: Generator, features: Array, horizon: int = 1) -> Array:
    """The naive baseline: one float32 window at a time."""
    network = generator.network
    frames = network.standardise_frames(torch.from_numpy(features).T.to(generator.device))
    padded = torch.cat([frames[:1].expand(CONTEXT, -1), frames])
    predicted = []
    for start in range(len(frames)):
        window = padded[None, start : start + WINDOW]
        for _ in range(horizon):
            window = torch.cat([window[:, 1:], network(window)], dim=1)
        predicted.append(network.unstandardise_frames(window[0, -1]).cpu().numpy())
    return np.stack(predicted, axis=1)


def create_plain_generator(fast: Generator, channels_last: bool = False, compiled: bool = False) -> Generator:
    return Generator(create_plain_network(fast.network, channels_last, compiled), fast.info, fast.device, fast.dtype)


def measure_encoding_row(
    name: str, variants: dict[str, Generator], exact: Generator, features: Array, horizon: int = 1
) -> Row:
    jobs = {variant: partial(generator.encode, features, horizon) for variant, generator in variants.items()}
    rates = {
        variant: features.shape[1] / seconds
        for variant, seconds in measure_median_seconds(jobs, exact.device, 5).items()
    }
    # Check a slice of the full encoding, because a shorter input could select other kernels.
    expected = create_plain_generator(exact).encode(features[:, :50], horizon)
    return Row(name, "frames/s", rates.pop("sfgans"), rates, compute_relative_error(jobs["sfgans"]()[:, :50], expected))


def measure_matrix_bound(fast: Generator, features: Array) -> Row:
    """Compare with the upper bound: the network's FLOPs at the rate of large square products of equal duration."""
    with FlopCounterMode(display=False) as counter:
        fast.network(torch.zeros(1, WINDOW, DIM, device=fast.device))
    size = MATRIX_SIZE if fast.device.type == "cpu" else 4 * MATRIX_SIZE
    matrix = torch.randn(size, size, device=fast.device, dtype=fast.dtype)
    product, frames_per_product = torch.empty_like(matrix), 2 * size**3 / counter.get_total_flops()
    count = round(features.shape[1] / frames_per_product)
    jobs: dict[str, Callable[[], object]] = {
        "sfgans": partial(fast.encode, features),
        "products": lambda: [torch.mm(matrix, matrix, out=product) for _ in range(count)],
    }
    seconds = measure_median_seconds(jobs, fast.device, 15)
    limit = {f"the {fast.precision} matrix rate": count * frames_per_product / seconds["products"]}
    return Row("`paper`, encoding, beside its limit", "frames/s", features.shape[1] / seconds["sfgans"], limit)


def measure_encoding(device: torch.device) -> Iterator[Row]:
    fast, exact = get_generators("paper", DIM, device)
    # Whole chunks, so that torch.compile sees one shape.
    features = create_video(DIM, fast.chunk_frames * (12 if device.type == "cpu" else 20))
    variants = {"sfgans": fast}
    for layout, channels_last in LAYOUTS.items():
        variants |= {
            layout: create_plain_generator(fast, channels_last),
            f"`torch.compile`, {layout}": create_plain_generator(fast, channels_last, True),
        }
    row = measure_encoding_row("`paper`, encoding", variants, exact, features)
    loop = 10 / measure_median_seconds({"loop": partial(encode_with_loop, exact, features[:, :10])}, device)["loop"]
    yield Row(row.name, row.unit, row.ours, {"the loop": loop, **row.baselines}, row.error)
    yield measure_matrix_bound(fast, features)


def measure_widths(device: torch.device) -> Iterator[Row]:
    """Other widths, lengths and horizons."""
    for dim, gpu_frames, cpu_frames, horizon in [
        (2048, 2000, 8, 4),
        (2048, 1000, 4, 10),
        (2048, 100, 8, 1),
        (1280, 5000, 24, 1),
        (1001, 5000, 24, 1),
        (128, 20_000, 200, 1),
        (30, 100_000, 1000, 1),
    ]:
        fast, exact = get_generators("paper", dim, device)
        frames = cpu_frames if device.type == "cpu" else gpu_frames
        variants = {"sfgans": fast} | {
            layout: create_plain_generator(fast, channels_last) for layout, channels_last in LAYOUTS.items()
        }
        name = f"`paper`, D = {dim}, {frames:,} frames, horizon {horizon}"
        yield measure_encoding_row(name, variants, exact, create_video(dim, frames), horizon)


def measure_files(device: torch.device) -> Iterator[Row]:
    for dim, gpu_frames, cpu_frames, horizon in [(DIM, 2000, 16, 1), (1001, 1000, 4, 4), (30, 10_000, 100, 10)]:
        fast = get_generators("paper", dim, device)[0]
        variants = {
            layout: partial(create_plain_generator(fast, last).encode, horizon=horizon)
            for layout, last in LAYOUTS.items()
        }
        yield measure_file_encoding(fast, cpu_frames if device.type == "cpu" else gpu_frames, horizon, variants)


def measure_streaming(device: torch.device) -> Iterator[Row]:
    fast, exact = get_generators("paper", DIM, device)
    for horizon in (1, 10):
        features = create_video(DIM, (20 if device.type == "cpu" else 100) // horizon)
        jobs = {"sfgans": create_stream_job(fast, features, horizon)}
        jobs["the loop"] = partial(encode_with_loop, exact, features, horizon)
        if device.type == "cuda":
            jobs["plain layers in a CUDA graph"] = create_stream_job(create_plain_generator(fast), features, horizon)
        error = compute_relative_error(jobs["sfgans"](), create_plain_generator(exact).encode(features, horizon))
        times = {
            variant: 1000 * seconds / features.shape[1]
            for variant, seconds in measure_median_seconds(jobs, device, 3).items()
        }
        yield Row(f"`paper`, a streamed frame, horizon {horizon}", "ms", times.pop("sfgans"), times, error)


def create_stream_job(generator: Generator, features: Array, horizon: int) -> Callable[[], Array]:
    stream = generator.stream(horizon)
    return lambda: np.stack([stream.push(frame) for frame in features.T], axis=1)


def measure_training(device: torch.device, compiled: bool) -> Iterator[Row]:
    """Whole steps under the paper's objective. Compiling the baseline takes minutes, so it is a row of its own."""
    dtype, batch = select_dtype("auto", device), 4 if device.type == "cpu" else 64
    optimised = RetrospectiveCycle(PaperGenerator(DIM), (1,)).to(device)
    objectives = {"sfgans": optimised}
    for layout, channels_last in LAYOUTS.items():
        # On a CPU, group norm is 50 times slower channels last.
        if device.type != "cpu" or compiled or not channels_last:
            variant = f"{'`torch.compile`' if compiled else 'eager'}, {layout}"
            objectives[variant] = create_plain_objective(optimised, channels_last, compiled)
    valid_mask = torch.ones(batch, WINDOW + FUTURE, dtype=torch.bool, device=device)
    clips = Clips(torch.randn(*valid_mask.shape, DIM, device=device), valid_mask)
    jobs = {
        variant: partial(TrainStep(objective, DistributedContext(device), dtype), clips, 0)
        for variant, objective in objectives.items()
    }
    rates = {variant: batch / seconds for variant, seconds in measure_median_seconds(jobs, device, 7).items()}
    yield Row(f"`paper`, training, batch {batch}, {get_dtype_name(dtype)}", "clips/s", rates.pop("sfgans"), rates)


ROWS: dict[str, Callable[[torch.device], Iterator[Row]]] = {
    "paper-encode": measure_encoding,
    "paper-stream": measure_streaming,
    "paper-widths": measure_widths,
    "paper-files": measure_files,
    "paper-train": partial(measure_training, compiled=False),
    "paper-train-compiled": partial(measure_training, compiled=True),
}
