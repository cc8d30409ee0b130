import contextlib
import logging

import pytest
import torch
from filelock import FileLock
from generators import create_videos

from sfgans_core import SfgansError, fit, load_generator
from sfgans_core.training import clips, config
from sfgans_core.training.checkpoints import Checkpoints

DATA = create_videos(count=2, frames=25, dim=8)


@pytest.fixture(autouse=True)
def one_step_epochs(monkeypatch):
    monkeypatch.setattr(config, "MIN_EPOCH_STEPS", 1)


@contextlib.contextmanager
def intercept_call(owner, method, call_number, transform):
    """Apply `transform` to the result of call `call_number`, counted from 1. Yield the list of calls."""
    original, calls = getattr(owner, method), []

    def call_patched(*arguments):
        calls.append(arguments)
        result = original(*arguments)
        return transform(result) if len(calls) == call_number else result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, method, call_patched)
        yield calls


def raise_interrupt(result):
    raise KeyboardInterrupt


def fit_until(owner, method, call_number, **options):
    with intercept_call(owner, method, call_number, raise_interrupt), pytest.raises(KeyboardInterrupt):
        fit(DATA, device="cpu", **options)


@pytest.mark.parametrize(
    ("options", "stop_at", "steps_left"),
    [
        ({"steps": 30}, 8, 24),
        ({"steps": 3, "objective": "paper"}, 3, 1),
        ({"steps": 3, "arch": "paper"}, 3, 1),
    ],
)
def test_a_resumed_fit_is_bit_equal_to_an_uninterrupted_one(tmp_path, caplog, options, stop_at, steps_left):
    caplog.set_level(logging.INFO, "sfgans")
    with intercept_call(clips.FramePool, "sample_clips", None, None) as uninterrupted:
        fit(DATA, device="cpu", out=tmp_path / "uninterrupted", **options)
    fit_until(clips.FramePool, "sample_clips", stop_at, out=tmp_path / "resumed", **options)
    assert not (tmp_path / "resumed").exists()
    with intercept_call(clips.FramePool, "sample_clips", None, None) as resumed:
        fit(DATA, device="cpu", out=tmp_path / "resumed", **options)
    completed_steps = options["steps"] - steps_left
    assert f"Resuming at step {completed_steps} of" in caplog.text
    assert len(resumed) == len(uninterrupted) - completed_steps
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "uninterrupted").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["resumed", "uninterrupted"]


@pytest.mark.parametrize(("method", "call_number"), [("save_weights", 1), ("save_state", 1), ("save_state", 3)])
def test_a_fit_stopped_while_saving_resumes_with_a_set_too_large_for_memory(tmp_path, monkeypatch, method, call_number):
    monkeypatch.setattr(clips, "POOL_VALUES", 20 * 8)
    fit(DATA, device="cpu", steps=4, out=tmp_path / "uninterrupted")
    fit_until(Checkpoints, method, call_number, steps=4, out=tmp_path / "resumed")
    fit(DATA, device="cpu", steps=4, out=tmp_path / "resumed")
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "uninterrupted").read_bytes()


@pytest.mark.parametrize("change", [{"seed": 1}, {"steps": 5}, {"data": [DATA[0], DATA[1] + 1]}])
def test_another_fit_neither_uses_nor_removes_the_unfinished_one(tmp_path, caplog, change):
    caplog.set_level(logging.INFO, "sfgans")
    fit_until(clips.FramePool, "sample_clips", 3, steps=4, out=tmp_path / "generator")
    (unfinished,) = tmp_path.iterdir()
    fit(**{"data": DATA, "device": "cpu", "steps": 4, "out": tmp_path / "generator"} | change)
    assert "Resuming" not in caplog.text
    assert f"{unfinished} is from an unfinished fit" in caplog.text
    assert (unfinished / "state.safetensors").exists()


def test_the_same_fit_cannot_run_twice_at_once(tmp_path):
    fit_until(clips.FramePool, "sample_clips", 1, steps=4, out=tmp_path / "generator")
    (unfinished,) = tmp_path.iterdir()
    with FileLock(unfinished / "lock"), pytest.raises(SfgansError, match="Another process is fitting"):
        fit(DATA, device="cpu", steps=4, out=tmp_path / "generator")


def test_a_corrupt_state_error_explains_how_to_restart(tmp_path):
    fit_until(clips.FramePool, "sample_clips", 2, steps=4, out=tmp_path / "generator")
    (unfinished,) = tmp_path.iterdir()
    (unfinished / "state.safetensors").write_bytes(b"half")
    with pytest.raises(SfgansError, match=f"Delete {unfinished} to start again"):
        fit(DATA, device="cpu", steps=4, out=tmp_path / "generator")


def test_a_loss_that_is_not_finite_stops_the_fit_and_keeps_the_last_good_state(tmp_path):
    def inject_nan(batch):
        return clips.Clips(batch.frames * torch.nan, batch.valid_mask)

    message = r"no longer finite: loss/mse is nan by step 3\. The best generator up to step 2 is in .*last-good"
    with intercept_call(clips.FramePool, "sample_clips", 3, inject_nan), pytest.raises(SfgansError, match=message):
        fit(DATA, device="cpu", steps=4, out=tmp_path / "generator")
    (unfinished,) = tmp_path.iterdir()
    assert [epoch["step"] for epoch in load_generator(unfinished / "last-good.safetensors").info.epochs] == [0, 1, 2]

    fit(DATA, device="cpu", steps=4, out=tmp_path / "generator")
    fit(DATA, device="cpu", steps=4, out=tmp_path / "uninterrupted")
    assert (tmp_path / "generator").read_bytes() == (tmp_path / "uninterrupted").read_bytes()
