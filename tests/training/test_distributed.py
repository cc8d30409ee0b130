import os
import socket
import subprocess
import sys

import pytest
import safetensors.torch
import torch

from sfgans_core.data.synthetic import write_synthetic
from sfgans_core.encoding.info import read_info

SCRIPT = """
import os, sys, weakref
import safetensors.torch, torch
from sfgans.cli import main
from sfgans_core.training.clips import FramePool
from sfgans_core.training.trainer import Trainer

rank, draws, draw, train = os.environ["RANK"], [], FramePool.sample_clips, Trainer.run_epochs

def record_clips(pool, *shape):
    if len(draws) == int(os.environ["STOP_AFTER"]):
        sys.exit("stopped")
    draws.append(draw(pool, *shape))
    return draws[-1]

def record_training(trainer):
    global group
    group = weakref.ref(torch.distributed.group.WORLD)
    train(trainer)
    weights = {name: tensor.contiguous() for name, tensor in trainer.objective.state_dict().items()}
    safetensors.torch.save_file(weights | {"last clips": draws[-1].frames}, f"rank{rank}.safetensors")

FramePool.sample_clips, Trainer.run_epochs = record_clips, record_training
main(standalone_mode=False)
assert group() is None, "a process group that outlives the fit can abort the exit"
"""


def run_distributed_fit(directory, *options, stop_after=-1):
    """Run `sfgans fit` in two CPU processes. Each saves its final weights and clips in `directory`."""
    (directory / "recorded.py").write_text(SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    return subprocess.run(
        [*launcher, *address, "recorded.py", "fit", "data", "--split=1", "--device=cpu", *options],
        cwd=directory,
        env=os.environ | {"OMP_NUM_THREADS": "1", "STOP_AFTER": str(stop_after)},
        capture_output=True,
        text=True,
        timeout=600,
    )


@pytest.fixture
def directory(tmp_path):
    write_synthetic(tmp_path / "data", videos=6, frames=20, dim=8)
    return tmp_path


def assert_one_fit_on_different_clips(directory):
    first, second = (safetensors.torch.load_file(directory / f"rank{rank}.safetensors") for rank in (0, 1))
    assert not torch.equal(first.pop("last clips"), second.pop("last clips"))
    assert all(torch.equal(first[name], second[name]) for name in first)


def test_two_processes_share_the_papers_fit(directory):
    run = run_distributed_fit(directory, "--arch=paper", "--steps=2", "--out=generator")
    assert run.returncode == 0, run.stderr
    assert_one_fit_on_different_clips(directory)
    assert run.stderr.count("Fitting a paper generator") == 1
    assert read_info(directory / "generator").batch == 8
    assert not list(directory.glob("generator.resume-*"))


def test_two_processes_resume_together(directory):
    assert "stopped" in run_distributed_fit(directory, "--steps=10", "--out=generator", stop_after=7).stderr
    run = run_distributed_fit(directory, "--steps=10", "--out=generator")
    assert run.returncode == 0, run.stderr
    assert "Resuming at step 5 of 10" in run.stderr
    assert_one_fit_on_different_clips(directory)
    assert [epoch["step"] for epoch in read_info(directory / "generator").epochs] == [0, 5, 10]
