"""Atomic writes, temporary paths and hashing."""

import contextlib
import errno
import functools
import hashlib
import json
import os
import re
import shutil
import stat
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

from ..errors import SfgansError, WriteError

NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
ABANDONED_SECONDS = 7 * 24 * 3600
"""The age at which another host's temporary files are removed, since its processes cannot be checked."""


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` if the block succeeds, and removed otherwise."""
    with _manage_temporary_path(path.parent, path) as temporary_path:
        yield temporary_path
        temporary_path.replace(path)


@contextlib.contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a private, hidden directory in `parent`, which is removed after the block."""
    with _manage_temporary_path(parent, parent) as temporary_path:
        temporary_path.mkdir(mode=0o700)
        yield temporary_path


@contextlib.contextmanager
def _manage_temporary_path(directory: Path, reported_path: Path) -> Iterator[Path]:
    """Yield a path named by host and PID, so that a later process can remove a killed process's files."""
    temporary_path = directory / f".sfgans-{_get_host_id()}-{os.getpid()}-{uuid.uuid4().hex[:16]}.partial"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_files(directory.absolute())
        yield temporary_path
    except OSError as error:
        is_own_path = error.filename in map(str, (temporary_path, *temporary_path.parents))
        if isinstance(error, SfgansError) or not (is_own_path or error.errno in NO_SPACE_ERRNOS):
            raise
        raise WriteError(error.errno, error.strerror, str(reported_path)) from None
    finally:
        _remove_path(temporary_path)


@functools.cache  # once for each directory, since thousands of files may be written to it
def _remove_abandoned_files(directory: Path) -> None:
    for path in directory.glob(".sfgans-*.partial"):
        with contextlib.suppress(OSError):
            if match := re.fullmatch(r"\.sfgans-(\w+)-(\d{1,9})-\w+\.partial", path.name):
                is_expired = time.time() - path.lstat().st_mtime > ABANDONED_SECONDS
                is_abandoned = not psutil.pid_exists(int(match[2])) if match[1] == _get_host_id() else is_expired
                if is_abandoned:
                    _remove_path(path)


def _remove_path(path: Path) -> None:
    with contextlib.suppress(OSError):
        if stat.S_ISDIR(path.lstat().st_mode):
            shutil.rmtree(path)
        else:
            path.unlink()


@functools.cache
def _get_host_id() -> str:
    """Identify the scope in which PIDs are unique. Containers can share a host name but not a PID namespace."""
    return hash_values(os.uname().nodename, Path("/proc/self/ns/pid").resolve().name)[:8]


def write_bytes(path: Path, content: bytes) -> None:
    """Replace `path` atomically. A link at `path` is replaced, and never written through."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    content = []
    for line in lines:
        try:
            content.append(f"{line}\n".encode())
        except UnicodeEncodeError:
            raise SfgansError(f"Cannot write {path}: the name in {line!a} is not UTF-8. Rename that file.") from None
    write_bytes(path, b"".join(content))


def hash_values(*parts: object) -> str:
    """Return the SHA-256 of the JSON serialization of `parts`."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_file_id(path: Path) -> tuple[int, int] | None:
    """Return the device and inode of `path`, which all links to it share, or None if it cannot be read."""
    with contextlib.suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None


def get_stat_signature(status: os.stat_result) -> tuple[int, ...]:
    """Return a value that changes whenever the file does."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
