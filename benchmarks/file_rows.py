"""`encode` on files, compared with `np.load`, a plain encoder and `np.save`."""

import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
from measuring import Row, create_video, measure_median_seconds

from sfgans_core import Generator
from sfgans_core.data.features import Array
from sfgans_core.encoding.export import encode_files

Encode = Callable[[Array], Array]

FILE_COUNT = 4


def measure_file_encoding(fast: Generator, frames: int, horizon: int, baselines: Mapping[str, Encode]) -> Row:
    def encode_plainly(encode: Encode, sources: Path, targets: Path) -> None:
        for path in sources.iterdir():
            np.save(targets / path.name, encode(np.load(path)))

    def run_in_new_directory(variant: Callable[[Path, Path], object]) -> object:
        targets = tempfile.TemporaryDirectory()  # Removed after the measurement.
        variant(Path(sources), Path(targets.name))
        return targets

    variants: dict[str, Callable[[Path, Path], object]] = {"ours": partial(encode_files, fast, horizon=horizon)}
    variants |= {name: partial(encode_plainly, encode) for name, encode in baselines.items()}
    with tempfile.TemporaryDirectory() as sources:
        for index in range(FILE_COUNT):
            np.save(Path(sources) / f"{index}.npy", create_video(fast.info.dim, frames))
        seconds = measure_median_seconds(
            {name: partial(run_in_new_directory, variant) for name, variant in variants.items()}, fast.device, 3
        )
    rates = {name: FILE_COUNT * frames / duration for name, duration in seconds.items()}
    name = f"`{fast.info.arch}`, file to file: D = {fast.info.dim}, horizon {horizon}"
    return Row(name, "frames/s", rates.pop("ours"), rates)
