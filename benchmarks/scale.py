"""Each command's time and memory, at the usual size of a data set and at ten times its video length and count."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from sfgans_core import write_lines

DATASETS = {
    "salads": (50, 11_500, 8),
    "long": (50, 115_000, 8),
    "breakfast": (1_712, 2_100, 8),
    "many": (17_120, 2_100, 8),
    "wide": (2, 115_000, 2048),
}
"""Videos, frames in each, and D."""
COMMANDS = {
    "check": "check data/set",
    "fit": "fit data/set --out g.safetensors --steps 20 --device cpu",
    "encode": "encode g.safetensors data/set/features encoded --device cpu",
    "run": f"run --original --adapter mstcn -- {shlex.quote(sys.executable)} main.py --dataset=set",
    "score": "score data/set data/set/groundTruth --split 1",
}
ONE_EPOCH = """
import numpy as np
for line in open("data/set/splits/train.split1.bundle").read().split():
    np.load("data/set/features/" + line.replace(".txt", ".npy"))
"""
CLASS_COUNT = 10


def write_dataset(root: Path, videos: int, frames: int, dim: int) -> None:
    rng = np.random.default_rng(0)
    (root / "features").mkdir(parents=True)
    names = [f"video_{index}" for index in range(videos)]
    for index, name in enumerate(names):
        length = frames + index % 7
        stored = np.lib.format.open_memmap(root / f"features/{name}.npy", "w+", np.float16, (dim, length))
        for row in stored:
            row[:] = rng.standard_normal(length, np.float32)
        segments = np.array_split(np.arange(length), 2 * CLASS_COUNT)
        runs = (
            "\n".join([f"action_{segment_index % CLASS_COUNT}"] * len(segment))
            for segment_index, segment in enumerate(segments)
        )
        write_lines(root / f"groundTruth/{name}.txt", runs)
    write_lines(root / "mapping.txt", (f"{index} action_{index}" for index in range(CLASS_COUNT)))
    test_count = max(1, videos // 5)
    for part, listed in (("test", names[:test_count]), ("train", names[test_count:])):
        write_lines(root / f"splits/{part}.split1.bundle", (f"{name}.txt" for name in listed))


def measure_command(command: str, directory: Path) -> str:
    """Wall and CPU seconds, and the largest process's peak memory. That counts the mapped pages of files."""
    argv = ["sh", "-c", f"{shlex.quote(sys.executable)} -m sfgans.cli {command} >log 2>&1"]
    start_time = time.perf_counter()
    process = subprocess.Popen(argv, cwd=directory, env=os.environ | {"SFGANS_CACHE_DIR": str(directory / ".cache")})
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit((directory / "log").read_text())
    wall, cpu = time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime
    return f"{wall:7.1f} s wall {cpu:7.1f} s CPU {usage.ru_maxrss / 1024:6.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=list(DATASETS), default=list(DATASETS))
    parser.add_argument("--commands", nargs="+", choices=list(COMMANDS), default=list(COMMANDS))
    args = parser.parse_args()
    for name in args.sets:
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory)
            with ProcessPoolExecutor(1) as writer:  # A child inherits this process's peak memory.
                writer.submit(write_dataset, directory / "data/set", *DATASETS[name]).result()
            (directory / "main.py").write_text(ONE_EPOCH)
            for command in args.commands:
                print(f"{name:10}{command:7}{measure_command(COMMANDS[command], directory)}", flush=True)


if __name__ == "__main__":
    main()
