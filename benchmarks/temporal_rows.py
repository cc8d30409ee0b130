"""The `temporal` network's rows, compared with the same network in plain PyTorch."""

import dataclasses
import functools
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from file_rows import Encode, measure_file_encoding
from measuring import DIM, Row, compute_relative_error, create_video, get_generators, measure_median_seconds
from paper_rows import encode_with_loop
from torch import Tensor

from sfgans_core import Generator, fit
from sfgans_core.data.features import Array
from sfgans_core.model.base import CONTEXT, WINDOW
from sfgans_core.training.selection import LowestError
from sfgans_core.utils.devices import create_autocast

FRAMES = 12_288
"""About as long as a video of 50 Salads."""
WIDTHS = ((30, 1), (128, 4), (1022, 1), (1280, 10))
"""D and horizon."""
LENGTHS = (100, 100_000)
STREAM_FRAMES, LOOP_FRAMES = 200, 10
SALADS_VIDEOS, SALADS_FRAMES = 50, 11_552


def create_plain_encoder(generator: Generator, horizon: int, compiled: bool = False) -> Encode:
    """The network's own `forecast`: batched, in the generator's precision, and channels last."""
    network, device = generator.network, generator.device
    size = generator.chunk_frames if device.type == "cpu" else 2**16

    def predict_chunk(frames: Tensor) -> Tensor:
        with create_autocast(device, generator.dtype):
            predicted = network.forecast_frames(network.standardise_frames(frames.contiguous())[None], [horizon])
        return network.unstandardise_frames(predicted[0, 0])

    step = torch.compile(predict_chunk) if compiled else predict_chunk

    @torch.no_grad()
    def encode_video(features: Array) -> Array:
        frames, output = torch.from_numpy(features).to(device), np.empty_like(features)
        encoded = torch.from_numpy(output) if device.type == "cpu" else torch.empty_like(frames)
        for start in range(0, frames.shape[1], size):
            chunk = frames[:, max(0, start - CONTEXT) : start + size]
            chunk = (chunk.clone() if start else F.pad(chunk, (CONTEXT, 0), mode="replicate")).T
            torch._dynamo.maybe_mark_dynamic(chunk, 0)
            encoded[:, start : start + size] = step(chunk).T
        torch.from_numpy(output).copy_(encoded)
        return output

    return encode_video


@functools.lru_cache(1)
def get_plain_encoders(generator: Generator, horizon: int) -> dict[str, Encode]:
    torch.compiler.reset()  # Otherwise, a second D would trigger compilation with a dynamic D.
    return {
        "eager": create_plain_encoder(generator, horizon),
        "`torch.compile`": create_plain_encoder(generator, horizon, True),
    }


def measure_in_memory(dim: int, frames: int, horizon: int, device: torch.device) -> Row:
    (fast, exact), features = get_generators("temporal", dim, device), create_video(dim, frames)
    variants: dict[str, Encode] = {"ours": partial(fast.encode, horizon=horizon), **get_plain_encoders(fast, horizon)}
    rounds = 200 if frames < 1000 else 3 if frames > FRAMES else 7
    seconds = measure_median_seconds(
        {name: partial(variant, features) for name, variant in variants.items()}, device, rounds
    )
    rates = {name: frames / duration for name, duration in seconds.items()}
    part = features[:, :2000]
    error = compute_relative_error(fast.encode(part, horizon), create_plain_encoder(exact, horizon)(part))
    name = f"`temporal`, host array to host array: D = {dim}, {frames:,} frames, horizon {horizon}"
    return Row(name, "frames/s", rates.pop("ours"), rates, error)


def measure_file_to_file(dim: int, horizon: int, device: torch.device) -> Row:
    fast = get_generators("temporal", dim, device)[0]
    return measure_file_encoding(fast, FRAMES, horizon, get_plain_encoders(fast, horizon))


def measure_encoding(device: torch.device) -> Iterator[Row]:
    row = measure_in_memory(DIM, FRAMES, 1, device)
    run_loop = partial(encode_with_loop, get_generators("paper", DIM, device)[1], create_video(DIM, LOOP_FRAMES))
    rate = LOOP_FRAMES / measure_median_seconds({"loop": run_loop}, device)["loop"]
    yield dataclasses.replace(row, baselines={**row.baselines, "the `paper` loop": rate})
    yield measure_in_memory(DIM, LENGTHS[0], 1, device)
    yield measure_file_to_file(DIM, 1, device)


def measure_widths(device: torch.device) -> Iterator[Row]:
    for dim, horizon in WIDTHS:
        for frames in LENGTHS:
            yield measure_in_memory(dim, frames, horizon, device)
        yield measure_file_to_file(dim, horizon, device)


def measure_streaming(device: torch.device) -> Iterator[Row]:
    (fast, exact), features = get_generators("temporal", DIM, device), create_video(DIM, STREAM_FRAMES)
    frames, network, stream = list(features.T.copy()), fast.network, fast.stream()

    def run_loop() -> None:
        window = torch.zeros(WINDOW, DIM, device=device)
        for frame in frames:
            window = torch.cat([window[1:], network.standardise_frames(torch.from_numpy(frame).to(device))[None]])
            network.unstandardise_frames(network.forecast_frames(window[None], [1]).flatten()).cpu().numpy()

    def push_frames() -> Array:
        return np.stack([stream.push(frame) for frame in frames], axis=1)

    error = compute_relative_error(push_frames(), create_plain_encoder(exact, 1)(features))
    seconds = measure_median_seconds({"ours": push_frames, "the loop": run_loop}, device)
    times = {name: 1000 * duration / len(frames) for name, duration in seconds.items()}
    yield Row("`temporal`, a streamed frame", "ms", times.pop("ours"), times, error)


def measure_fit(device: torch.device) -> Iterator[Row]:
    """With early stopping off, so that the time does not depend on the features."""
    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.object(LowestError, "has_converged", return_value=False),
    ):
        features = create_video(DIM, SALADS_FRAMES)
        for index in range(SALADS_VIDEOS):
            np.save(Path(directory, f"{index}.npy"), np.roll(features, index, axis=0))
        start_time = time.perf_counter()
        steps = fit(directory, device=device).info.epochs[-1]["step"]
        seconds = time.perf_counter() - start_time
    yield Row(f"Default fit at the size of 50 Salads, all {steps:,.0f} steps", "s", seconds, {})


ROWS = {
    "temporal-encode": measure_encoding,
    "temporal-stream": measure_streaming,
    "temporal-widths": measure_widths,
    "fit": measure_fit,
}
