import errno
import os
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from generators import DIM, assert_equal, create_videos, get_small_generator
from hypothesis import given, settings
from hypothesis import strategies as st

from sfgans_core import SfgansError
from sfgans_core.encoding import generator as generator_module
from sfgans_core.encoding.export import encode_files
from sfgans_core.model.networks import NETWORKS
from sfgans_core.model.temporal import network as temporal

every_network = pytest.mark.parametrize("arch", NETWORKS)
lengths, horizons, seeds = st.integers(1, 45), st.integers(1, 3), st.integers(0, 999)


def create_video(frames=30, seed=1, dim=DIM):
    return create_videos(1, frames, dim, seed)[0]


@every_network
@settings(max_examples=10)
@given(before=lengths, after=lengths, horizon=horizons, seed=seeds)
def test_no_frame_depends_on_a_later_one(arch, before, after, horizon, seed):
    generator, features = get_small_generator(arch), create_video(before + after, seed)
    changed = features.copy()
    changed[:, before:] += create_video(after, seed + 1)
    first, second = generator.encode(features, horizon), generator.encode(changed, horizon)
    np.testing.assert_array_equal(first[:, :before], second[:, :before])
    assert not np.allclose(first[:, before], second[:, before])


@every_network
@settings(max_examples=10)
@given(frames=lengths, chunk=st.integers(1, 25), horizon=horizons, seed=seeds)
def test_chunk_size_does_not_change_the_result(arch, frames, chunk, horizon, seed):
    features = create_video(frames, seed)
    expected = get_small_generator(arch, chunk_frames=frames).encode(features, horizon)
    assert_equal(get_small_generator(arch, chunk_frames=chunk).encode(features, horizon), expected)


@every_network
@pytest.mark.parametrize("frames", [1, 2, 23])
def test_a_frame_is_the_prediction_from_its_standardised_window(arch, frames):
    generator, features = get_small_generator(arch), create_video(frames)
    training = np.concatenate(create_videos(), axis=1)
    mean, deviation = training.mean(1), training.std(1)
    expected = []
    for frame in range(frames):
        window = features.T[[max(0, earlier) for earlier in range(frame - 19, frame + 1)]]
        predicted = generator.network.forecast_frames(torch.from_numpy((window - mean) / deviation)[None], [2])
        expected.append(predicted.flatten().numpy() * deviation + mean)
    assert_equal(generator.encode(features, 2), np.stack(expected, axis=1))


@every_network
def test_the_fast_path_agrees_with_float32(arch):
    features = create_video()
    exact, fast = (get_small_generator(arch, dtype=dtype).encode(features) for dtype in (torch.float32, torch.bfloat16))
    assert fast.dtype == np.float32
    assert 0 < np.linalg.norm(fast - exact) < 1e-2 * np.linalg.norm(exact)


def test_a_long_rollout_stays_in_float32():
    exact, fast = (get_small_generator("paper", dtype=dtype) for dtype in (torch.float32, torch.bfloat16))
    np.testing.assert_array_equal(fast.encode(create_video()[:, :3], 6), exact.encode(create_video()[:, :3], 6))


def test_more_features_than_components_encode_equally_in_either_memory_order(monkeypatch):
    monkeypatch.setattr(temporal, "MAX_COMPONENTS", 4)
    generator, features = get_small_generator(dim=9), create_video(dim=9)
    assert generator.network.basis.shape == (9, 4)
    assert_equal(generator.encode(np.asfortranarray(features)), generator.encode(features))


def test_the_callers_autocast_is_ignored():
    generator, features = get_small_generator(), create_video()
    with torch.autocast("cpu"):
        with_autocast = generator.encode(features)
    np.testing.assert_array_equal(with_autocast, generator.encode(features))


@pytest.mark.parametrize(
    ("stored", "returned"), [("f2", "f4"), ("f4", "f4"), ("f8", "f8"), (">f4", "f4"), ("u1", "f4"), ("i8", "f8")]
)
def test_the_dtype_is_kept_or_widened(stored, returned):
    generator, features = get_small_generator(), create_video().round().astype(stored)
    original = features.copy()
    encoded = generator.encode(features)
    assert encoded.dtype == returned
    assert_equal(encoded, generator.encode(features.astype("f4")))
    np.testing.assert_array_equal(features, original)


def test_a_tensor_input_returns_a_tensor():
    generator, features = get_small_generator(), torch.from_numpy(create_video()).requires_grad_()
    encoded = generator.encode(features)
    assert isinstance(encoded, torch.Tensor)
    assert not encoded.requires_grad
    assert_equal(encoded, generator.encode(create_video()))
    np.testing.assert_array_equal(features.detach(), create_video())


@pytest.mark.parametrize(
    ("features", "horizon", "message"),
    [
        (create_video().T, 1, r"shape \(30, 32\).*D = 32"),
        (create_video()[:, 0], 1, r"shape \(32,\)"),
        (create_video()[:, :0], 1, "at least one frame"),
        (create_video().astype(complex), 1, "real numbers"),
        (create_video(), 0, "from 1 to 10"),
        (create_video(), 11, "from 1 to 10"),
        (create_video(), 1.5, "an integer"),
    ],
)
def test_invalid_input_is_rejected(features, horizon, message):
    with pytest.raises(SfgansError, match=message):
        get_small_generator().encode(features, horizon)


@every_network
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e300])
def test_one_value_that_is_not_finite_is_rejected(arch, value):
    features = create_video(3).astype(np.float64)
    features[4, -1] = value
    with pytest.raises(SfgansError, match="NaN or infinite"):
        get_small_generator(arch).encode(features)


@pytest.fixture
def feature_directory(tmp_path):
    (tmp_path / "features").mkdir()
    for name, frames in {"a": 1, "b": 33, "c": 70}.items():
        np.save(tmp_path / "features" / f"{name}.npy", create_video(frames))
    return tmp_path / "features"


@pytest.mark.parametrize("time_first", [False, True])
def test_files_are_encoded_block_by_block_in_their_own_orientation(
    feature_directory, tmp_path, monkeypatch, time_first
):
    monkeypatch.setattr(generator_module, "BLOCK_VALUES", 16 * DIM)
    generator = get_small_generator(chunk_frames=8)
    expected = {path.name: generator.encode(np.load(path), 4) for path in feature_directory.iterdir()}
    if time_first:
        for path in feature_directory.iterdir():
            np.save(path, np.load(path).T)
    written = encode_files(generator, feature_directory, tmp_path / "new" / "encoded", 4)
    assert [path.name for path in written] == ["a.npy", "b.npy", "c.npy"]
    for path in written:
        assert_equal(np.load(path).T if time_first else np.load(path), expected[path.name])


def test_an_invalid_file_leaves_no_output(feature_directory, tmp_path):
    np.save(feature_directory / "c.npy", np.full((DIM, 5), np.nan))
    with pytest.raises(SfgansError, match=r"c\.npy holds NaN"):
        encode_files(get_small_generator(), feature_directory, tmp_path / "new" / "encoded")
    assert not (tmp_path / "new").exists()


def test_short_writes_are_completed(feature_directory, tmp_path, monkeypatch):
    write = os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda file, data, offset: write(file, data[:99], offset))
    (written,) = encode_files(get_small_generator(), feature_directory / "c.npy", tmp_path / "encoded.npy")
    assert_equal(np.load(written), get_small_generator().encode(create_video(70)))


def test_a_last_write_that_fails_in_the_background_leaves_no_output(feature_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "pwrite", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    with pytest.raises(SfgansError, match=r"c\.npy: No space"):
        encode_files(get_small_generator(), feature_directory / "c.npy", tmp_path / "new" / "c.npy")
    assert not (tmp_path / "new").exists()


def test_the_input_is_never_overwritten(feature_directory, tmp_path):
    (tmp_path / "link").symlink_to(feature_directory)
    with pytest.raises(SfgansError, match="its own input"):
        encode_files(get_small_generator(), feature_directory, tmp_path / "link", overwrite=True)
    np.testing.assert_array_equal(np.load(feature_directory / "b.npy"), create_video(33))


def test_another_file_is_overwritten_only_on_request(feature_directory, tmp_path):
    target = tmp_path / "encoded.npy"
    target.write_text("mine")
    with pytest.raises(SfgansError, match="--overwrite"):
        encode_files(get_small_generator(), feature_directory / "b.npy", target)
    assert target.read_text() == "mine"
    encode_files(get_small_generator(), feature_directory / "b.npy", target, overwrite=True)
    assert_equal(np.load(target), get_small_generator().encode(create_video(33)))
