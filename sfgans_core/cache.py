"""A disk cache of encoded videos. A full or corrupt cache affects speed only."""

import contextlib
import math
import os
import re
import shutil
import tempfile
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import platformdirs

from .errors import SfgansError
from .utils.files import get_stat_signature, write_atomically

DEFAULT_SIZE = "32G"
RESERVED_DISK_BYTES = 4 << 30  # left free for the segmenter's checkpoints
CHECKSUM_BYTES = 4
ENTRY_PATTERN = "*.sfgans"
RESCAN_SECONDS = 2.0
"""The minimum interval between directory scans, which find the entries of other runs."""


def get_size_limit() -> int:
    text = os.environ.get("SFGANS_CACHE_SIZE") or DEFAULT_SIZE
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([KMGT])I?)?B?", text.strip().upper())
    if not match:
        raise SfgansError(f"SFGANS_CACHE_SIZE is {text!r}. Expected a size such as 500M or 20G, or 0.")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


class Cache:
    """Each entry is a `.npy` file followed by its checksum. Threads may share a cache.

    Training reads every video in every epoch, so LRU eviction would miss every time once the data set exceeds
    `limit`. Entries used since this cache was opened are never evicted, and an entry that does not fit is not stored.
    """

    def __init__(self) -> None:
        self.directory = Path(os.environ.get("SFGANS_CACHE_DIR") or platformdirs.user_cache_path("sfgans")).absolute()
        self.limit = get_size_limit()
        self._open_time = time.time()
        self._lock = threading.Lock()
        self._key_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._verified_signatures: dict[str, tuple[int, ...]] = {}
        """By key, the stat signature at which the entry's checksum was last valid."""
        self._unwritable_keys: set[str] = set()
        self._scan_time = -math.inf
        self._used_bytes = 0
        self._evictable: list[tuple[float, int, Path]] = []
        """The last-use time, size and path of earlier runs' entries, oldest first."""

    def open_entry(self, key: str, size: int, write: Callable[[Path], None]) -> BinaryIO:
        """Open the entry for `key`. On a miss, `write` creates it, with about `size` bytes."""
        return self.open_stored_entry(key, size, write) or create_anonymous_file(write)

    def open_stored_entry(self, key: str, size: int, write: Callable[[Path], None]) -> BinaryIO | None:
        """Like `open_entry`, but return None if the entry cannot be stored. Concurrent misses write `key` once."""
        entry = self.directory / ENTRY_PATTERN.replace("*", key)
        with self._lock:
            key_lock = self._key_locks[key]
        with key_lock:
            with contextlib.suppress(OSError):
                if file := self._open_verified(entry, is_new=False):
                    return file
            try:
                if key not in self._unwritable_keys and self._reserve_space(size):
                    with write_atomically(entry) as temporary_path:
                        write(temporary_path)
                        with temporary_path.open("r+b") as file:
                            file.write(_compute_checksum(file, temporary_path.stat().st_size))
                    return self._open_verified(entry, is_new=True)
            except OSError:
                self._unwritable_keys.add(key)  # otherwise each load of it would be encoded twice
        return None

    def _open_verified(self, entry: Path, *, is_new: bool) -> BinaryIO | None:
        """Open `entry`, or return None if it is corrupt. The checksum is recomputed only if the file has changed."""
        with contextlib.ExitStack() as on_failure:
            # Unbuffered, because another process receives the descriptor with its offset.
            file = on_failure.enter_context(entry.open("rb", buffering=0))
            is_unchanged = self._verified_signatures.get(entry.stem) == get_stat_signature(os.fstat(file.fileno()))
            if not (is_new or is_unchanged or _has_valid_checksum(file)):
                return None
            if entry.stem not in self._verified_signatures:
                with contextlib.suppress(OSError):
                    os.utime(entry)
            self._verified_signatures[entry.stem] = get_stat_signature(os.fstat(file.fileno()))
            on_failure.pop_all()
        return file

    def _reserve_space(self, size: int) -> bool:
        with self._lock:
            if time.monotonic() - self._scan_time > RESCAN_SECONDS:
                self._scan_directory()
            free_bytes = shutil.disk_usage(self.directory).free - RESERVED_DISK_BYTES
            spare_bytes = min(self.limit - self._used_bytes, free_bytes) - size
            evicted, visited_count = [], 0
            for _, length, path in self._evictable:
                if spare_bytes >= 0:
                    break
                visited_count += 1
                if path.stem not in self._verified_signatures:
                    evicted.append((length, path))
                    spare_bytes += length
            if spare_bytes < 0:  # evict nothing unless the new entry then fits
                return False
            for length, path in evicted:
                path.unlink(missing_ok=True)
                self._used_bytes -= length
            del self._evictable[:visited_count]
            self._used_bytes += size
            return True

    def _scan_directory(self) -> None:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        entries = []
        for path in self.directory.glob(ENTRY_PATTERN):
            with contextlib.suppress(FileNotFoundError):  # another run has evicted it
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        self._used_bytes = sum(length for _, length, _ in entries)
        self._evictable = sorted(entry for entry in entries if entry[0] < self._open_time)
        self._scan_time = time.monotonic()


def _compute_checksum(file: BinaryIO, length: int) -> bytes:
    value = 0
    for start in range(0, length, 1 << 20):
        value = zlib.crc32(file.read(min(1 << 20, length - start)), value)
    return value.to_bytes(CHECKSUM_BYTES, "little")


def _has_valid_checksum(file: BinaryIO) -> bool:
    length = os.fstat(file.fileno()).st_size - CHECKSUM_BYTES
    is_valid = length > 0 and _compute_checksum(file, length) == file.read()
    file.seek(0)
    return is_valid


def create_anonymous_file(write: Callable[[Path], None]) -> BinaryIO:
    """Open an unnamed file that `write` has filled. It is a memfd where available, since the disk may be full."""
    with (
        os.fdopen(os.memfd_create("sfgans"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile() as file
    ):
        write(Path(f"/dev/fd/{file.fileno()}"))
        file.seek(0)
        return os.fdopen(os.dup(file.fileno()), "rb")
