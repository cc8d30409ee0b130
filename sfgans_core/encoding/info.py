"""The metadata of a generator file. Reading it does not import torch."""

import contextlib
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec
from safetensors import SafetensorError, safe_open

from ..data.features import Video
from ..data.leakage import find_overlap
from ..errors import SfgansError

FORMAT_VERSION = 1
# One key, because safetensors writes several in an order that changes from run to run.
METADATA_KEY = "sfgans"
MAX_FILE_BYTES = 1 << 30
MAX_METADATA_BYTES = 32 << 20
"""Enough for over 100,000 video names. With MAX_FILE_BYTES, it bounds the memory that loading a file allocates."""
MAX_METRIC_COUNT = 1 << 21
"""The maximum number of cells in the epoch table, including empty cells."""
_EXPECTED_FILE = "Expected a generator file written by `sfgans fit`."

EpochMetrics = dict[str, float]
"""The metrics of one epoch: `step`, `loss/<term>`, `train/<metric>` and `validation/<metric>`."""


@dataclass(frozen=True)
class GeneratorInfo:
    arch: str
    dim: int
    max_horizon: int
    objective: str
    seed: int
    batch: int
    """Clips per step, summed over all processes."""
    precision: str
    """The dtype used in training."""
    all_data: bool
    protocol: str | None
    fitted_on: dict[str, str]
    """Maps the name of each video that determined the weights or the statistics to its fingerprint."""
    selected_on: dict[str, str]
    """The same mapping for the videos used for early stopping and epoch selection."""
    selected_on_test: bool
    lowest: float
    highest: float
    """The training features' range, which the paper's metrics map to 0..255."""
    epochs: list[dict[str, int | float]]
    chosen_epoch: int
    """An index into `epochs`. Epoch 0 is the network before its first step."""

    @property
    def caveats(self) -> list[str]:
        """Warnings that must accompany any score obtained with this generator."""
        caveats = []
        if self.all_data:
            caveats.append("The generator was fitted on all videos, test videos included (--all-data).")
        if self.selected_on_test:
            caveats.append("The generator's epoch was picked on test videos.")
        return caveats

    def find_leaked_videos(self, videos: Iterable[Video]) -> tuple[list[str], list[str]]:
        """Return the names of the `videos` that match `fitted_on`, and `selected_on`, by name or by fingerprint."""
        fingerprints = {video.name: video.compute_fingerprint() for video in videos}
        return find_overlap(fingerprints, self.fitted_on), find_overlap(fingerprints, self.selected_on)

    def create_metadata(self) -> dict[str, str]:
        return {METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})}


def read_info(path: str | Path) -> GeneratorInfo:
    with open_generator_file(path, "numpy") as (info, _):
        return info


@contextlib.contextmanager
def open_generator_file(path: str | Path, framework: str) -> Iterator[tuple[GeneratorInfo, Any]]:
    """Yield the validated metadata and the open safetensors file."""
    if not Path(path).is_file():
        raise SfgansError(f"{path} is not a file. {_EXPECTED_FILE}")
    try:
        _check_size(Path(path))
        with safe_open(path, framework) as file:
            info = _parse_metadata(path, file.metadata() or {})
            _check_tensors(path, file)
            yield info, file
    except (SafetensorError, OSError) as error:
        message = f"{path} is unreadable, truncated or not a safetensors file ({error})."
        raise SfgansError(f"{message} {_EXPECTED_FILE}") from None


def _check_size(path: Path) -> None:
    with path.open("rb") as file:
        header_size, file_size = int.from_bytes(file.read(8), "little"), path.stat().st_size
    # If `header_size` exceeds the file size, safetensors reports the invalid header.
    if file_size > MAX_FILE_BYTES or MAX_METADATA_BYTES < header_size < file_size:
        limits = f"{MAX_FILE_BYTES >> 20} MiB in total and {MAX_METADATA_BYTES >> 20} MiB of metadata"
        raise SfgansError(f"{path} is too large: the limits are {limits}. {_EXPECTED_FILE}")


def create_weights_error(path: str | Path) -> SfgansError:
    return SfgansError(f"{path} has corrupt weights. Copy it again, or fit the generator again.")


def _check_tensors(path: str | Path, file: Any) -> None:
    """Reject invalid dtypes and shapes. The file size does not bound the dimensions of an empty tensor."""
    for tensor in map(file.get_slice, file.keys()):
        if tensor.get_dtype() != "F32" or 0 in tensor.get_shape() or len(tensor.get_shape()) > 8:
            raise create_weights_error(path)


def _parse_metadata(path: str | Path, metadata: dict[str, str]) -> GeneratorInfo:
    if METADATA_KEY not in metadata:
        raise SfgansError(f"{path} is a safetensors file, but not a generator. {_EXPECTED_FILE}")
    with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        stored = json.loads(metadata[METADATA_KEY])
        version = stored.pop("format_version")
        if type(version) is int and version != FORMAT_VERSION:
            raise SfgansError(
                f"{path} has format version {version}, but this sfgans reads version {FORMAT_VERSION}. "
                "Upgrade sfgans, or fit the generator again."
            )
        info = msgspec.convert(stored, GeneratorInfo)
        if version == FORMAT_VERSION and _is_within_limits(info):
            return info
    raise SfgansError(f"{path} has corrupt metadata. Copy it again, or fit the generator again.")


def _is_within_limits(info: GeneratorInfo) -> bool:
    texts = {info.arch, info.objective, info.precision, info.protocol or ""}
    texts.update(info.fitted_on.values(), info.selected_on.values(), *info.epochs)
    metrics = [info.lowest, info.highest, *(value for epoch in info.epochs for value in epoch.values())]
    return (
        all(len(text) <= 64 and text.isprintable() for text in texts)
        and len(info.epochs) * max(map(len, info.epochs)) <= MAX_METRIC_COUNT
        and all(map(math.isfinite, metrics))
        and all("step" in epoch for epoch in info.epochs)
        and info.dim > 0
        and 0 <= info.chosen_epoch < len(info.epochs)
    )
