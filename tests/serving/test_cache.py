import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from sfgans_core import SfgansError
from sfgans_core import cache as cache_module
from sfgans_core.cache import Cache, get_size_limit


def assert_entry_readable(cache, key, writes):
    def write_entry(path):
        writes.append(key)
        path.write_bytes(key.encode() * 100)

    with cache.open_entry(key, 104, write_entry) as file:
        assert file.read(100) == key.encode() * 100


def test_an_entry_is_computed_once():
    writes = []
    for _ in range(2):
        assert_entry_readable(Cache(), "a", writes)
    assert writes == ["a"]


def test_dataset_above_the_size_limit_still_hits_in_each_epoch(monkeypatch):
    monkeypatch.setenv("SFGANS_CACHE_SIZE", "250")
    cache, writes = Cache(), []
    for key in "abc" * 3:
        assert_entry_readable(cache, key, writes)
    assert writes == list("abccc")


def test_entries_of_earlier_runs_are_evicted(monkeypatch):
    monkeypatch.setenv("SFGANS_CACHE_SIZE", "250")
    for keys in ("ab", "cd"):
        cache = Cache()
        for age, path in enumerate(cache.directory.iterdir()):
            os.utime(path, (age, age))
        for key in keys:
            assert_entry_readable(cache, key, [])
    assert sorted(path.stem for path in cache.directory.iterdir()) == ["c", "d"]


@pytest.mark.parametrize("corrupt", [lambda content: content[:50], lambda content: b"x" + content[1:], lambda _: b""])
@pytest.mark.parametrize("reuse_cache", [False, True])
def test_corrupt_entry_is_recomputed(corrupt, reuse_cache):
    cache, writes = Cache(), []
    assert_entry_readable(cache, "a", writes)
    (entry,) = cache.directory.iterdir()
    entry.write_bytes(corrupt(entry.read_bytes()))
    os.utime(entry, (1, 1))  # the mtime may otherwise be unchanged
    for _ in range(2):
        assert_entry_readable(cache if reuse_cache else Cache(), "a", writes)
    assert writes == ["a", "a"]


def test_disabled_cache_evicts_nothing(monkeypatch):
    assert_entry_readable(Cache(), "a", [])
    os.utime(Cache().directory / "a.sfgans", (1, 1))
    monkeypatch.setenv("SFGANS_CACHE_SIZE", "0")
    assert_entry_readable(Cache(), "b", [])
    assert [path.stem for path in Cache().directory.iterdir()] == ["a"]


def test_misses_share_one_directory_scan(monkeypatch):
    patterns, glob = [], Path.glob
    monkeypatch.setattr(cache_module, "RESCAN_SECONDS", 3600)
    monkeypatch.setattr(Path, "glob", lambda path, pattern: patterns.append(pattern) or glob(path, pattern))
    cache = Cache()
    for key in "abcdef":
        assert_entry_readable(cache, key, [])
    assert patterns.count("*.sfgans") == 1


def test_threads_write_each_key_once_and_distinct_keys_concurrently():
    cache, writes, barrier = Cache(), [], threading.Barrier(2, timeout=120)

    def read_entry(key):
        def write_entry(path):
            writes.append(key)
            barrier.wait()
            path.write_bytes(key.encode())

        with cache.open_entry(key, 5, write_entry) as file:
            return file.read(1).decode()

    with ThreadPoolExecutor(8) as pool:
        assert "".join(pool.map(read_entry, "aaaabbbb")) == "aaaabbbb"
    assert sorted(writes) == ["a", "b"]


def test_full_disk_causes_one_write_attempt_and_leaves_no_file():
    cache, attempts = Cache(), []

    def write_entry(path):
        path.write_bytes(b"a")
        if path.parent == cache.directory:
            attempts.append(path)
            raise OSError(errno.EDQUOT, "Disk quota exceeded")

    for _ in range(3):
        with cache.open_entry("a", 5, write_entry) as file:
            assert file.read() == b"a"
    assert len(attempts) == 1 and not list(cache.directory.iterdir())


@pytest.mark.parametrize("variable", [("SFGANS_CACHE_DIR", "/dev/null/cache"), ("SFGANS_CACHE_SIZE", "0")])
def test_run_succeeds_without_a_cache(project, monkeypatch, variable):
    monkeypatch.setenv(*variable)
    project.assert_encoded(project.read_received(project.run())[0])


def test_file_modified_during_a_run_is_encoded_again(project):
    video = "data/gtea/features/video_00.npy"
    np.save("new.npy", -np.load(video)[:, 1:])
    script = f"np.load('{video}'); shutil.copy('new.npy', '{video}'); np.save('loaded', np.load('{video}'))"
    project.write("any.py", f"import shutil, numpy as np; {script}")
    project.run("--adapter none --features data/gtea/features", "python any.py")
    project.assert_encoded({"video_00": np.load("loaded.npy")})


def test_changed_file_horizon_or_generator_invalidates_the_entry(project):
    project.run()
    path = project.data / "features/video_03.npy"
    times = path.stat().st_atime_ns, path.stat().st_mtime_ns
    np.save(path, -np.load(path))
    os.utime(path, ns=times)
    project.assert_encoded(project.read_received(project.run("--overwrite"))[0])
    project.assert_encoded(project.read_received(project.run("--horizon 2"))[0], 2)
    project.sfgans(f"fit data/gtea --split 1 --steps 2 --out {project.generator}")
    project.assert_encoded(project.read_received(project.run("--overwrite"))[0])


@pytest.mark.parametrize(
    ("text", "size"), [("0", 0), ("1500", 1500), ("2k", 2048), ("1.5 GB", 3 << 29), ("1MiB", 1 << 20)]
)
def test_size_limit_is_parsed(monkeypatch, text, size):
    monkeypatch.setenv("SFGANS_CACHE_SIZE", text)
    assert get_size_limit() == size


def test_invalid_size_limit_is_rejected(monkeypatch):
    monkeypatch.setenv("SFGANS_CACHE_SIZE", "invalid")
    with pytest.raises(SfgansError, match="SFGANS_CACHE_SIZE is 'invalid'"):
        get_size_limit()
