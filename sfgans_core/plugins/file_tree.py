"""Copies and links files into a run directory. Only inputs are linked, since a write would follow the link."""

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from ..data.layout import read_normalized_lines
from ..data.problems import DataError
from ..data.text import has_exact_lines
from ..runs.manifest import MANIFEST
from ..utils.files import write_atomically, write_bytes, write_lines

MAX_COPY_BYTES = 1 << 20
MAX_CODE_FILE_COUNT = 2000
TEXT_SUFFIXES = (".txt", ".bundle", ".csv")


def list_code_files(root: Path, excluded: Collection[Path]) -> Iterator[Path]:
    """Yield the directories, Python files and small files in `root`. A child with too many paths is not code."""
    for entry in _list_entries(root, excluded):
        paths = list(itertools.islice(walk_tree(entry, excluded), MAX_CODE_FILE_COUNT + 1))
        if len(paths) <= MAX_CODE_FILE_COUNT:
            yield from (p for p in paths if p.is_dir() or p.suffix == ".py" or p.stat().st_size <= MAX_COPY_BYTES)


def walk_tree(path: Path, excluded: Collection[Path] = ()) -> Iterator[Path]:
    """Yield `path` and its descendants, except hidden files, bytecode, Python environments and sfgans's outputs."""
    yield path
    if path.is_dir():
        for entry in _list_entries(path, excluded):
            is_cycle = entry.is_symlink() and path.resolve().is_relative_to(entry.resolve())
            if not is_cycle:
                yield from walk_tree(entry, excluded)


def _list_entries(directory: Path, excluded: Collection[Path]) -> Iterator[Path]:
    if os.access(directory, os.R_OK | os.X_OK):
        for entry in sorted(directory.iterdir()):
            is_ignored = entry.name.startswith(".") or entry.name == "__pycache__" or entry.suffix == ".pyc"
            is_included = not (is_ignored or entry in excluded) and os.access(entry, os.R_OK)
            if is_included and (entry.is_file() or (entry.is_dir() and not _is_generated(entry))):
                yield entry


def _is_generated(directory: Path) -> bool:
    is_environment = any(os.path.exists(directory / marker) for marker in ("pyvenv.cfg", "conda-meta"))
    is_run = re.search("-[0-9a-f]{8}$", directory.name) and os.path.exists(directory / MANIFEST)
    is_comparison = all(os.path.exists(directory / name) for name in ("setup.json", "logs"))
    return bool(is_environment or is_run or is_comparison)


def copy_path(source: Path, target: Path) -> None:
    """Create the directory `target` if `source` is a directory, and else a writable copy of `source`."""
    if source.is_dir():
        target.mkdir(parents=True, exist_ok=True)
        return
    with write_atomically(target) as temporary_path:
        shutil.copyfile(source, temporary_path)
        temporary_path.chmod(source.stat().st_mode & 0o777 | 0o200)


def create_link(source: Path, target: Path) -> None:
    source = source.resolve()
    with contextlib.suppress(OSError):  # Fast path for thousands of label files: `target` does not exist.
        return target.symlink_to(source)
    if target.is_dir() and not target.is_symlink():  # The run was copied with its links dereferenced.
        target.rename(target.with_name(f"{target.name}.copy"))
    if not (target.is_symlink() and target.readlink() == source):
        with write_atomically(target) as temporary_path:
            temporary_path.symlink_to(source)


def write_code(target: Path, content: bytes) -> None:
    if not (target.is_file() and target.read_bytes() == content):
        write_bytes(target, content)
        # Python validates bytecode by the source's size and mtime in seconds, which an edit can leave unchanged.
        shutil.rmtree(target.parent / "__pycache__", ignore_errors=True)


def stage_input(root: Path, source: Path, target: Path) -> list[Path]:
    """Copy the file `source`, or link each file of the directory `source`. Return the files that were normalized.

    The codebases drop the last line of a list that lacks a final newline, so such a file gets a normalized copy.
    """
    normalized = []
    for path in walk_tree(source):
        staged = target / path.relative_to(source)
        if path.is_dir():
            staged.mkdir(parents=True, exist_ok=True)
        elif (lines := _read_lines_if_unnormalized(root, path)) is not None:
            write_lines(staged, lines)
            normalized.append(path)
        elif path == source:  # Prediction on new videos needs the class names, even if the data set is deleted.
            copy_path(path, staged)
        else:
            create_link(path, staged)
    return normalized


def _read_lines_if_unnormalized(root: Path, path: Path) -> list[str] | None:
    if path.suffix not in TEXT_SUFFIXES:
        return None
    try:
        lines = read_normalized_lines(root, path)
    except DataError:  # An unused file must not fail the run, and validation has reported any file in use.
        return None
    return None if has_exact_lines(path, lines) else lines
