"""Helpers that run the installed `sfgans` command."""

import hashlib
import json
import logging
import multiprocessing
import os
import re
import shlex
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import sfgans_core
from sfgans.cli import main

ROOT = Path(__file__).resolve().parents[2]
SFGANS = [sys.executable, "-m", "sfgans.cli"]
TRAIN = "python main.py --action=train --dataset=gtea --split=1"
PREDICT = TRAIN.replace("train", "predict")


def create_environment(**changes):
    """`python` is the one that runs the tests, and Python writes bytecode as it does for users."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return inherited | {"PATH": path, "OMP_NUM_THREADS": "1"} | {name: str(value) for name, value in changes.items()}


def run_sfgans(*argv, cwd, status=0, **variables):
    """Run sfgans. One string is split as a shell would."""
    argv = shlex.split(argv[0]) if len(argv) == 1 else list(map(str, argv))
    result = subprocess.run(
        [*SFGANS, *argv], cwd=cwd, env=create_environment(**variables), capture_output=True, text=True, timeout=3000
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def run_expecting_error(*argv, cwd, **variables):
    """Run sfgans, expect exit status 1, and return its stderr."""
    return get_error_output(run_sfgans(*argv, cwd=cwd, status=1, **variables))


def get_error_output(result):
    assert "Traceback" not in result.stderr and result.stderr.count("Error: ") == 1, result.stderr
    return result.stderr


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


class ForkedCommand:
    """Runs sfgans in a forked process, which avoids importing torch again. `prepare` is called there first."""

    def __init__(self, line, prepare=None):
        self.line, self._output = line, tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = multiprocessing.get_context("fork").Process(target=self._run_main, args=[prepare])
        self.process.start()

    def _run_main(self, prepare):
        for descriptor in (1, 2):
            os.dup2(self._output.fileno(), descriptor)
        sys.stdout = sys.stderr = self._output
        if prepare:
            prepare()
        main(shlex.split(self.line), prog_name="sfgans")

    def wait(self, status=0):
        self.process.join(600)
        self.process.kill()
        with self._output as output:
            output.seek(0)
            result = subprocess.CompletedProcess(self.line, self.process.exitcode, "", output.read())
        assert result.returncode == status, result.stderr
        return result


def get_summary_rows(result, label):
    """Return the text of each summary row that has `label`."""
    return [line[14:] for line in result.stderr.splitlines() if line.startswith(f"  {label:<12}")]


def run_next_command(result, cwd, *extra):
    """Run the command in the last `Next` row of the summary."""
    return run_sfgans(*shlex.split(get_summary_rows(result, "Next")[-1])[1:], *extra, cwd=cwd)


def snapshot_directory(directory, ignoring=("sfgans-runs", ".git")):
    """Map each path under `directory`, following links, to its SHA-256, or to None for a directory."""
    digests = {}
    for parent, subdirectories, files in os.walk(directory, followlinks=True):
        subdirectories[:] = [name for name in subdirectories if name not in ignoring]
        digests[parent] = None
        digests |= {f"{parent}/{name}": hashlib.sha256(Path(parent, name).read_bytes()).hexdigest() for name in files}
    return digests


class Project:
    """A directory in which sfgans runs inside the test's own process, which saves importing torch each time."""

    def __init__(self, root, capfd):
        self.root, self.data, self._capfd = root, root / "data" / "gtea", capfd
        self.generator = root.parent / "g.safetensors"

    def sfgans(self, line, status=0):
        log = logging.getLogger("sfgans")
        self._capfd.readouterr()
        with (
            mock.patch.multiple(log, handlers=[], propagate=True, level=log.level),
            pytest.raises(SystemExit) as exit_info,
        ):
            main(shlex.split(line), prog_name="sfgans")
        result = subprocess.CompletedProcess(line, exit_info.value.code, *self._capfd.readouterr())
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def run(self, options="", command=TRAIN, status=0):
        """`sfgans run` in float32, with the fixture's generator and no noise unless `options` overrides that."""
        generator_flag = (
            "" if re.search("--(original|from|steps|generator)", options) else f"--generator {self.generator}"
        )
        sample_flag = "" if re.search("--(sample|from)", options) else "--no-sample"
        return self.sfgans(
            f"run --device cpu --precision float32 {generator_flag} {sample_flag} {options} -- {command}", status
        )

    def run_expecting_error(self, options="", command=TRAIN):
        return get_error_output(self.run(options, command, status=1))

    def run_next_command(self, result):
        return self.sfgans(get_summary_rows(result, "Next")[-1].removeprefix("sfgans "))

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(textwrap.dedent(text))

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def folder(self, result):
        return self.root / get_summary_rows(result, "Outputs")[-1]

    def read_received(self, result, action="train"):
        """Return the arrays and the settings that the toy codebase saved."""
        (arrays,) = self.folder(result).glob(f"models/*/*/{action}.npz")
        return dict(np.load(arrays)), json.loads(arrays.with_suffix(".json").read_text())

    def original(self, video):
        return np.load(self.data / "features" / f"{video}.npy")

    def assert_encoded(self, arrays, horizon=1, generator=None):
        generator = sfgans_core.load_generator(generator or self.generator, "cpu", "float32")
        assert arrays
        for video, array in arrays.items():
            np.testing.assert_allclose(array, generator.encode(self.original(video), horizon), atol=1e-5)
            assert not np.allclose(array, self.original(video), atol=1e-3)
