"""Encoded features for a program that imports sfgans: `FeatureLoader` and `intercept`.

A forked DataLoader worker cannot use CUDA, and a spawned one inherits no patch, so both query a server
that runs in a thread of the process that holds the generator.
"""

__lazy_modules__ = ["sfgans_core.encoding.generator"]

import contextlib
import functools
import multiprocessing.spawn
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..bootstrap.sfgans_client import Receiver, exchange_message, patch_load
from ..cache import Cache
from ..data.features import Array, list_feature_files, scan_videos
from ..encoding.generator import Generator
from ..errors import SfgansError, translate_system_errors
from ..transforms.base import FeatureTransform, TrainingContext
from ..transforms.factory import TransformConfig, create_transform
from ..transforms.noise import check_strength
from .feature_source import FeatureSource, answer_load
from .responder import LoadResponder
from .server import Message, Reply, Server

StrPath = str | os.PathLike[str]


class FeatureLoader:
    """`load(path)` replaces `np.load(path)` for feature files, in DataLoader workers too.

    `sample` lists the training files. Each load of one of those gets fresh noise, repeatably under `seed`.
    """

    def __init__(
        self,
        generator: "Generator",
        horizon: int = 1,
        *,
        sample: Iterable[StrPath] = (),
        sample_strength: float = 1.0,
        seed: int = 0,
    ) -> None:
        check_strength(sample_strength)
        if isinstance(sample, str | os.PathLike):
            raise SfgansError(f"`sample` must list the training files, and is {sample}. Test videos must get no noise.")
        responder = LoadResponder(transform=_create_transform(generator, horizon, sample, sample_strength, seed))
        responder.prepare_transform()
        if responder.plan and not responder.plan.is_available:
            raise SfgansError(f"`sample` cannot be used, {responder.plan.reason}.")
        address, stop_server = _start_server(lambda request: responder.serve_file(Path(request["path"]), request))
        self._receiver = Receiver(functools.partial(_send_request, address))
        self._server_handle = _ServerHandle(stop_server)

    def __call__(self, path: StrPath, mmap_mode: str | None = None) -> Array:
        request = {"path": os.path.abspath(path)}
        encoded: Array = self._receiver.load_array(np, request, mmap_mode, functools.partial(np.load, path))
        return encoded


@contextlib.contextmanager
def intercept(generator: "Generator", features: StrPath, horizon: int = 1) -> Iterator[None]:
    """Encode every `np.load` of a `.npy` file under `features`, here and in workers that start meanwhile."""
    directory = Path(features).absolute()
    list_feature_files(directory, nested=True)  # Raises if there is no feature file.
    source = FeatureSource(directory=directory, transform=_create_transform(generator, horizon))
    address, stop_server = _start_server(lambda request: answer_load([source], request) or ({}, None))
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(stop_server)
        cleanup.enter_context(_patch_process(address))
        yield
    if not source.load_counts:
        warnings.warn(f"No features were encoded: nothing under {directory} was read with numpy.load.", stacklevel=3)


def _create_transform(
    generator: "Generator", horizon: int, sample: Iterable[StrPath] = (), strength: float = 0, seed: int = 0
) -> FeatureTransform:
    if isinstance(generator, str | os.PathLike):
        raise SfgansError(f"Expected a generator, but got its path. Pass load_generator({str(generator)!r}).")
    generator.check_horizon(horizon)
    videos = scan_videos(sorted(map(Path, sample)), generator.info.dim)
    config = TransformConfig(horizon=horizon, sampled=bool(videos), sample_strength=strength, seed=seed)
    return create_transform(config, Cache(), load_generator=lambda: generator, context=TrainingContext(videos))


def _send_request(address: str, request: Message) -> Reply:
    try:
        reply, served = exchange_message(address, request)
    except OSError:
        raise SfgansError(
            "The feature server is unreachable: its `intercept` block has exited or its FeatureLoader was deleted. "
            "Start and stop DataLoader workers during its lifetime."
        ) from None
    if "error" in reply:
        raise SfgansError(reply["error"])
    return reply, served


def _start_server(answer_request: Callable[[Message], Reply]) -> tuple[str, Callable[[], None]]:
    """Start a server in a thread. Return its address and a function that stops it."""

    def answer_or_return_error(request: Message) -> Reply:
        try:
            with translate_system_errors():
                return answer_request(request)
        except (SfgansError, RuntimeError) as error:
            return {"error": str(error)}, None

    def serve_until_stopped() -> None:
        while not stopped.is_set():
            server.handle_request()
        server.socket.close()

    def stop_server() -> None:
        if os.getpid() == owner_pid:  # A forked worker must not stop its parent's server.
            stopped.set()
            server.remove_directory()

    server, stopped, owner_pid = Server(answer_or_return_error), threading.Event(), os.getpid()
    threading.Thread(target=serve_until_stopped, name="sfgans", daemon=True).start()
    return server.address, stop_server


class _ServerHandle:
    """Calls `stop_server` when it is garbage-collected. Copies in this process share it, and pickling drops it."""

    def __init__(self, stop_server: Callable[[], None]) -> None:
        weakref.finalize(self, stop_server)

    def __deepcopy__(self, memo: object) -> "_ServerHandle":
        return self

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return object, ()


@dataclass(frozen=True)
class _PatchOnUnpickle:
    address: str

    def __reduce__(self) -> tuple[Callable[[str], object], tuple[str]]:
        return _patch_process, (self.address,)


def _patch_process(address: str) -> contextlib.ExitStack:
    """Patch `np.load` here and, through multiprocessing's preparation data, in spawned workers. Closing undoes it."""
    spawn: Any = multiprocessing.spawn
    get_original_data, patches = spawn.get_preparation_data, contextlib.ExitStack()
    patches.callback(patch_load(np, functools.partial(_send_request, address)))
    patches.callback(setattr, spawn, "get_preparation_data", get_original_data)
    spawn.get_preparation_data = lambda name: get_original_data(name) | {address: _PatchOnUnpickle(address)}
    return patches
