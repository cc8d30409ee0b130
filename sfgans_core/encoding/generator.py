"""A fitted generator: encoding videos, saving and loading."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from ..data.features import Array, Video
from ..errors import SfgansError
from ..model.base import Network
from ..model.networks import NETWORKS, create_predictor
from ..model.predictor import Predictor
from ..utils.devices import get_dtype_name, keep_freed_memory, select_device, select_dtype, translate_device_errors
from ..utils.files import write_bytes
from .chunks import encode_chunks
from .frames import Frames, allocate_output, convert_input, get_output_dtype
from .horizon import validate_horizon
from .info import GeneratorInfo, create_weights_error, open_generator_file, read_info
from .replays import CudaGraphCache
from .stream import Features, Stream
from .writer import BlockWriter

ENCODER_VERSION = 6
"""Part of every cache key. Increment it when the output for an unchanged generator file changes."""

BLOCK_VALUES = 2**24
"""The size of a written block. Two are in memory at once, so up to twice this is written as one, which is faster."""


class Generator:
    """Frame t of an encoded video is the prediction of frame t + horizon from frames t-19..t."""

    def __init__(self, network: Network, info: GeneratorInfo, device: torch.device, dtype: torch.dtype) -> None:
        with translate_device_errors(device):
            self.network = network.to(device).eval().requires_grad_(False)
        keep_freed_memory()
        self.info, self.device, self.dtype = info, device, dtype
        self.chunk_frames = network.get_chunk_frames()
        self._predictors: dict[tuple[int, torch.dtype], Predictor] = {}
        self._graph_caches: dict[Predictor, CudaGraphCache] = {}

    def __repr__(self) -> str:
        return f"<Generator {self.info.arch}, D = {self.info.dim}, {self.precision} on {self.device}>"

    @property
    def precision(self) -> str:
        """The name of the dtype that matrix products run in."""
        return get_dtype_name(self.dtype)

    def check_horizon(self, horizon: int) -> None:
        validate_horizon(horizon, self.info.max_horizon, f"a {self.info.arch} generator")

    def encode(self, features: Features, horizon: int = 1) -> Features:
        """Encode (D, T) `features`, preserving their type, shape and device. The dtype is at least float32."""
        self.check_horizon(horizon)
        frames = convert_input(features, "The input")
        if frames.ndim != 2 or frames.shape[0] != self.info.dim or frames.shape[1] == 0:
            expected = f"(D, T) with D = {self.info.dim} and at least one frame"
            raise SfgansError(f"The input has shape {tuple(frames.shape)}, but the generator takes {expected}.")
        with translate_device_errors(self.device):
            output, target = allocate_output(frames)
        self._encode_into(target.T, frames.T, 0, horizon, "The input")
        return cast(Features, output)

    def stream(self, horizon: int = 1) -> Stream:
        """Start encoding a live video."""
        self.check_horizon(horizon)
        # For one frame on a CPU, the setup of a reduced-precision product costs more than it saves.
        return Stream(self._get_predictor(horizon, self.dtype if self.device.type == "cuda" else torch.float32))

    def encode_blocks(self, video: Video, horizon: int) -> Iterator[tuple[int, Array]]:
        """Yield each block's start frame and its encoding, (time, dim), in the memory layout of `video`."""
        self.check_horizon(horizon)
        if video.dim != self.info.dim:
            raise SfgansError(f"{video.origin} has D = {video.dim}, but the generator takes {self.info.dim}.")
        block_frames = max(1, BLOCK_VALUES // (video.dim * self.chunk_frames)) * self.chunk_frames
        block_frames = video.frames if video.frames <= 2 * block_frames else block_frames
        for start in range(0, video.frames, block_frames):
            frames = video.read()  # A new memory map releases the pages that were already read.
            shape = (min(block_frames, video.frames - start), video.dim)
            block = np.empty(shape, get_output_dtype(frames), order="C" if video.time_first else "F")
            self._encode_into(torch.from_numpy(block), frames, start, horizon, video.origin)
            yield start, block

    def write_encoded(self, video: Video, horizon: int, path: Path) -> None:
        """Write a C-ordered `.npy` file with the orientation of `video` to `path`, non-atomically."""
        with BlockWriter(self.device) as writer:
            writer.write_blocks(video, self.encode_blocks(video, horizon), path)

    def _encode_into(self, target: Tensor, frames: Frames, start: int, horizon: int, origin: str) -> None:
        """Fill `target` with the encoding of `frames[start:]`. Both are (time, dim)."""
        predictor = self._get_predictor(horizon, self.dtype)
        use_graphs = predictor.launch_bound and self.device.type == "cuda"
        predict = self._graph_caches.setdefault(predictor, CudaGraphCache(predictor)) if use_graphs else predictor
        encode_chunks(self.network, predict, target, frames, start, self.chunk_frames, origin)

    def _get_predictor(self, horizon: int, dtype: torch.dtype) -> Predictor:
        if (horizon, dtype) not in self._predictors:
            with translate_device_errors(self.device):
                self._predictors[horizon, dtype] = create_predictor(self.network, horizon, dtype)
        return self._predictors[horizon, dtype]

    def save(self, path: str | Path) -> None:
        """Write a safetensors file. An existing `path` is replaced only if it is a generator file or is empty."""
        check_replaceable(Path(path))
        write_tensors(Path(path), self.network.state_dict(), self.info.create_metadata())


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    write_bytes(path, safetensors.torch.save(tensors, metadata))


def read_tensors(file: Any) -> dict[str, Tensor]:
    """Copy the tensors of an open safetensors `file`, so that later changes to it do not affect them."""
    return {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118


def check_replaceable(path: Path) -> None:
    """Raise unless `path` is absent, a generator file, or an empty file such as mktemp creates."""
    if path.exists() and not (path.is_file() and path.stat().st_size == 0):
        try:
            read_info(path)
        except SfgansError:
            raise SfgansError(f"{path} exists and is not a generator. Pass another output path.") from None


def load_generator(path: str | Path, device: str | torch.device | None = None, precision: str = "auto") -> Generator:
    """Load a file that `fit` or `Generator.save` wrote."""
    device = select_device(device)
    dtype = select_dtype(precision, device)
    with open_generator_file(path, "pt") as (info, file):
        tensors = read_tensors(file)
    if info.arch not in NETWORKS:
        raise SfgansError(f"{path} has the unknown architecture {info.arch!r}. Upgrade sfgans.")
    if "scale" not in tensors or tensors["scale"].shape != (info.dim,):
        raise create_weights_error(path)
    # A network on the meta device allocates no memory and draws no random numbers.
    with torch.device("meta"):
        network = NETWORKS[info.arch](info.dim)
    if (
        _get_schema(tensors) != _get_schema(network.state_dict())
        or info.max_horizon != network.max_horizon
        or not all(tensor.sum().isfinite() for tensor in tensors.values())
        or tensors["scale"].min() <= 0
    ):
        raise create_weights_error(path)
    network.load_state_dict(tensors, assign=True)
    return Generator(network, info, device, dtype)


def _get_schema(tensors: dict[str, Tensor]) -> dict[str, tuple[torch.Size, torch.dtype]]:
    return {name: (tensor.shape, tensor.dtype) for name, tensor in tensors.items()}
