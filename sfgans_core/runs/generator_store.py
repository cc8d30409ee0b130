"""Finds or fits a split's generator, and rejects one that has leaked the split's test videos."""

__lazy_modules__ = ["sfgans_core.training.fit"]

import hashlib
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import AcquireReturnProxy, FileLock, Timeout

from ..data.layout import Split
from ..encoding.horizon import validate_horizon
from ..encoding.info import GeneratorInfo, read_info
from ..errors import SfgansError, log
from ..training.fit import fit, get_max_horizon
from ..utils.files import hash_values
from ..utils.formatting import format_path, format_truncated_list
from ..utils.nvidia_smi import select_shareable_device


@dataclass(frozen=True, kw_only=True)
class FitConfig:
    """The options of `run` that select or fit a generator."""

    generator: Path | None
    horizon: int
    arch: str | None
    steps: int | None
    all_data: bool
    protocol: str | None
    out: Path
    device: str | None
    precision: str


@dataclass(frozen=True)
class GeneratorFile:
    path: Path
    provenance: str
    """`given`, `reused` or `fitted now`, for the summary."""

    @cached_property
    def info(self) -> GeneratorInfo:
        return read_info(self.path)

    @cached_property
    def content(self) -> bytes:
        return self.path.read_bytes()

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    def check_leakage(self, split: Split, *, all_data: bool, protocol: str | None) -> None:
        """Reject a `split` of another dimension, and a leak that `all_data` or `protocol` does not allow."""
        videos = split.videos(self.info.dim)
        fitted, selected = self.info.find_leaked_videos(videos[name] for name in split.test)
        for leaked, is_allowed, usage, option in (
            (fitted, all_data, "was fitted on", "--all-data"),
            (selected, all_data or protocol, "had its epoch selected on", "--protocol paper"),
        ):
            if leaked and not is_allowed:
                raise SfgansError(
                    f"{split.origin} tests on videos that {format_path(self.path)} {usage}: "
                    f"{format_truncated_list(leaked)}. Use this split's generator, or pass {option} to allow the leak."
                )


def resolve_generator(label: str, split: Split, config: FitConfig) -> GeneratorFile:
    """Return `config.generator`, or else the stored generator of `split`, validated against `split` and `config`."""
    path = config.generator
    generator = GeneratorFile(path.absolute(), "given") if path else _find_or_fit_generator(label, split, config)
    validate_horizon(config.horizon, generator.info.max_horizon, format_path(generator.path))
    generator.check_leakage(split, all_data=config.all_data, protocol=config.protocol)
    return generator


def _find_or_fit_generator(label: str, split: Split, config: FitConfig) -> GeneratorFile:
    arch = config.arch or ("paper" if config.protocol else "temporal")
    signatures = {name: (v.compute_sample_hash(), os.stat(v.origin).st_mtime_ns) for name, v in split.videos().items()}
    key = hash_values(signatures, split.train, split.validation, arch, config.steps, config.all_data, config.protocol)
    path = config.out.resolve() / "generators" / re.sub(r"[^\w.-]", "_", f"{label}-{arch}-{key[:12]}.safetensors")
    if path.exists():
        return GeneratorFile(path, "reused")
    validate_horizon(config.horizon, get_max_horizon(arch), f"a {arch} generator")
    with _acquire_fit_lock(path):
        if path.exists():
            return GeneratorFile(path, "reused")
        fit(
            split,
            arch=arch,
            steps=config.steps,
            all_data=config.all_data,
            protocol=config.protocol,
            device=select_shareable_device(config.device),
            precision=config.precision,
            out=path,
        )
    return GeneratorFile(path, "fitted now")


def _acquire_fit_lock(path: Path) -> AcquireReturnProxy[Any]:
    """Make concurrent runs fit the generator `path` once. If the fitting process is killed, the next one continues."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(f".{path.stem}.lock"))
    try:
        return lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another run, which is fitting %s.", format_path(path))
    return lock.acquire()
