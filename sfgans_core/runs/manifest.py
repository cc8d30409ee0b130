"""Run directories and their manifests."""

import contextlib
import json
import re
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import importlib_metadata
import msgspec

from ..encoding.horizon import DEFAULT_HORIZON
from ..errors import SfgansError
from ..utils.files import hash_file, hash_values, write_bytes
from ..utils.formatting import format_path

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
DIRECTORY_HASH_KEYS = (
    *("adapter", "dataset", "split", "training_videos", "generators", "horizon", "sampled", "sample_strength"),
    *("control", "label", "seed", "overrides", "script", "options", "derived_from"),
)
"""The settings that a run directory's name hashes in format version 1. With other keys, stored runs get other names."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The values that identify a run."""

    adapter: str
    dataset: str
    split: str
    training_videos: dict[str, str]
    """For each split, a hash of the videos' names, shapes and sampled values."""
    generators: dict[str, str]
    """The SHA-256 of each split's generator file. Empty for original features."""
    horizon: int | None
    sampled: bool
    sample_strength: float | None
    """The value of `--sample-strength`. If None, the strength is selected on the training split."""
    control: str | None
    """The arm without a generator: `default`, `noise`, `smooth`, or `fallback` (original features, before 0.5.0)."""
    label: str | None
    seed: int | None
    overrides: dict[str, str]
    script: str
    options: dict[str, Any]
    """The train script's options."""
    derived_from: list[str] = field(default_factory=list)
    """For a run that applies other runs' models: identifies those runs and the input videos."""

    @property
    def original(self) -> bool:
        return not (self.generators or self.control)

    def get_directory_name(self) -> str:
        features = self.control or "original"
        if self.generators:
            features = f"h{self.horizon}" if self.sampled else f"h{self.horizon}-plain"
        parts = [self.dataset, f"split{self.split}", self.label or features]
        if self.seed is not None:
            parts.append(f"seed{self.seed}")
        if self.derived_from:
            parts.append("applied")
        parts.append(hash_values({key: getattr(self, key) for key in DIRECTORY_HASH_KEYS})[:8])
        return re.sub(r"^\.|[^\w.-]", "_", "-".join(parts))


@dataclass(kw_only=True)
class RunMetadata:
    """A run's provenance and status."""

    command: list[str]
    predict_command: list[str] | None
    cwd: str
    codebase: str
    given: dict[str, Any]
    """The options on the train script's command line."""
    data: str
    test_videos: dict[str, str]
    """For each split, a hash like that in `Settings.training_videos`."""
    trained_on: list[str]
    """A hash of each training video that is independent of its name."""
    dim: int
    arch: str | None
    steps: int | None
    all_data: bool
    protocol: str | None
    precision: str
    caveats: list[str]
    """Warnings that must be shown with the run's scores."""
    strengths: dict[str, float] = field(default_factory=dict)
    """Each split's noise strength."""
    schedules: dict[str, str] = field(default_factory=dict)
    """A description of each split's strength and its decay."""
    strength_reasons: dict[str, str] = field(default_factory=dict)
    noise_version: int = 1
    status: str = "unfinished"
    """`finished` once training has succeeded."""
    fault: str | None = None
    """The error that makes the run unusable, if any."""
    started: str = field(default_factory=lambda: datetime.now(UTC).isoformat())
    sfgans: str = field(default_factory=lambda: importlib_metadata.version("sfgans"))
    repairs: list[str] = field(default_factory=list)
    code: dict[str, str] = field(default_factory=dict)
    """A hash of each unrepaired Python file of `codebase`. A finished run keeps only the files that it used."""
    copies: dict[str, list[int]] = field(default_factory=dict)
    """The size and mtime of each other copied file, to detect whether the run has rewritten it."""
    staged_code: str = ""
    staged_data: str = ""
    outputs: list[str] = field(default_factory=list)
    predictions: dict[str, str] = field(default_factory=dict)
    """`staged_code`, `staged_data`, `outputs` and `predictions` are relative to the run directory."""


@dataclass
class Run:
    folder: Path
    settings: Settings
    record: RunMetadata

    @classmethod
    def from_directory(cls, directory: Path) -> "Run":
        path = directory / MANIFEST
        try:
            stored = json.loads(path.read_bytes())
            if stored["format_version"] != FORMAT_VERSION:
                raise SfgansError(f"{path} has format version {stored['format_version']}. Upgrade sfgans.")
            settings = msgspec.convert(stored["settings"], Settings)
            return cls(directory.resolve(), settings, msgspec.convert(stored["record"], RunMetadata))
        except OSError as error:
            raise SfgansError(f"{directory} is not a run directory. Cannot read {path}: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError):
            raise SfgansError(f"{path} is corrupt, or is not the manifest of a run.") from None

    def save_manifest(self) -> None:
        stored = {"format_version": FORMAT_VERSION, "settings": asdict(self.settings), "record": asdict(self.record)}
        write_bytes(self.folder / MANIFEST, json.dumps(stored, indent=2, default=str).encode() + b"\n")

    def get_relative_path(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def get_generator_path(self, split: str) -> Path:
        return self.folder / f"generator-split{split}.safetensors"

    def verify_generator(self, split: str | None = None) -> Path:
        """Return the generator file of `split`, or of the only split, after verifying its hash."""
        generators, directory = self.settings.generators, format_path(self.folder)
        if not generators:
            raise SfgansError(f"{directory} has no generator: it takes the original features. Train with --horizon H.")
        if split is None and len(generators) > 1:
            raise SfgansError(f"{directory} has a generator file for each split. Pass one of those files.")
        split = next(iter(generators)) if split is None else split
        path = self.get_generator_path(split)
        if not path.is_file() or hash_file(path) != generators.get(split):
            raise SfgansError(f"{format_path(path)} is missing, or is not the generator that this run trained with.")
        return path

    @property
    def is_unusable(self) -> bool:
        return bool(self.record.fault) and self.record.status != "finished"

    def check_usable(self) -> None:
        if self.is_unusable:
            raise SfgansError(f"{format_path(self.folder)} is unusable: {self.record.fault}")

    def find_changed_code(self) -> list[str]:
        """Return the files in `record.code` that the user has edited since training."""
        files = {name: Path(self.record.codebase, name) for name in self.record.code}
        return [n for n, file in files.items() if file.is_file() and hash_file(file)[:16] != self.record.code[n]]

    def format_summary(self) -> str:
        """Return the run's directory and status, with the options and command that trained it."""
        settings, record = self.settings, self.record
        argv = ["--original"] if settings.original else []
        if settings.generators:
            argv.append(f"--horizon {settings.horizon}")
            if not settings.sampled:
                argv.append("--no-sample")
        if settings.sample_strength is not None:
            argv.append(f"--sample-strength {settings.sample_strength:g}")
        if settings.seed is not None:
            argv.append(f"--seed {settings.seed}")
        argv += [f"--set {name}={value}" for name, value in settings.overrides.items()]
        if record.all_data:
            argv.append("--all-data")
        status = "unusable" if self.is_unusable else record.status
        return f"{format_path(self.folder)} ({status}): {' '.join([*argv, '--', *record.command[1:]])}"


def find_containing_run(path: Path) -> Run | None:
    for directory in path.resolve().parents:
        with contextlib.suppress(SfgansError):
            return Run.from_directory(directory)
    return None


class GeneratorReference(NamedTuple):
    path: Path
    horizon: int = DEFAULT_HORIZON
    precision: str = "auto"


def resolve_generator_path(path: Path) -> GeneratorReference:
    """Return the file `path` with default settings, or the generator and settings of the run directory `path`."""
    if not path.is_dir():
        return GeneratorReference(path)
    run = Run.from_directory(path)
    run.check_usable()
    return GeneratorReference(run.verify_generator(), run.settings.horizon or DEFAULT_HORIZON, run.record.precision)
