"""The encoder's fast path, and its out-of-memory handling."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from generators import DIM, assert_equal, create_videos, get_small_generator
from paper_networks import create_random_tensor
from scipy.ndimage import gaussian_filter1d

from sfgans_core import Generator, SfgansError, fit
from sfgans_core.encoding import chunks, replays
from sfgans_core.encoding.replays import CudaGraphCache
from sfgans_core.model.base import CONTEXT
from sfgans_core.model.temporal import network as temporal
from sfgans_core.model.temporal.inference import FoldedTemporal
from sfgans_core.utils.devices import get_available_bytes, translate_device_errors

GPU = torch.device("cuda")
REDUCED_DTYPES = (torch.bfloat16, torch.float16)


def copy_with_dtype(generator, dtype):
    return Generator(generator.network, generator.info, generator.device, dtype)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("frames", [1, 2, 16, 17, 48, 1600])
def test_the_folded_network_equals_the_plain_one(monkeypatch, order, frames):
    monkeypatch.setattr(temporal, "MAX_COMPONENTS", 4)
    network = get_small_generator(dim=11).network
    inputs = torch.from_numpy(np.asarray(create_videos(1, CONTEXT + frames, 11, seed=1)[0].T, order=order))
    inputs[5, 2] = 1e4
    for horizon in (1, 10):
        folded = FoldedTemporal(network, horizon, torch.float32)
        expected = network.unstandardise_frames(
            network.forecast_frames(network.standardise_frames(inputs)[None], [horizon])[0, 0]
        )
        assert_equal(folded(inputs.clone()), expected, 1e-5)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_reduced_precision_is_accurate_for_smooth_features_of_any_scale_and_outliers(scale):
    # Smooth features, as overlapping I3D clips give, have the largest filters.
    *train, features = (scale * gaussian_filter1d(video, 4) for video in create_videos(count=7, frames=300))
    exact = fit(train, steps=10, device="cpu", precision="float32")
    with_outlier = features.copy()
    with_outlier[3, 50] *= 1e7
    other_features = np.arange(DIM) != 3
    for dtype in REDUCED_DTYPES:
        for inputs in (features, with_outlier):
            actual, expected = (
                model.encode(inputs, 10)[other_features] / scale for model in (copy_with_dtype(exact, dtype), exact)
            )
            assert_equal(actual, expected, 1e-2)


@pytest.mark.parametrize("name", ["gtea_scnn/split1", "50salads_accel"])
def test_reduced_precision_is_accurate_for_real_features(real_data, name):
    *train, features = map(np.load, sorted((real_data / name / "features").iterdir())[:4])
    exact = fit(train, steps=20, device="cpu", precision="float32")
    for dtype in REDUCED_DTYPES:
        for horizon in (1, 10):
            actual, expected = (
                model.encode(features[:, :200], horizon) for model in (copy_with_dtype(exact, dtype), exact)
            )
            assert_equal(actual, expected, 1e-2)


@pytest.mark.filterwarnings("error")
def test_read_only_and_strided_arrays_are_read_as_they_are():
    generator, (features,) = get_small_generator(chunk_frames=8), create_videos(1, 30)
    features.flags.writeable = False
    for view in (features, features[:, ::-1], features[:, ::2], np.broadcast_to(features[:, :1], (DIM, 9))):
        assert_equal(generator.encode(view), generator.encode(view.copy()))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_threads_and_copies_of_a_generator_encode_identically(dtype):
    generator, videos = copy_with_dtype(get_small_generator(), dtype), create_videos(count=8, frames=100)
    generator.chunk_frames = 16
    with ThreadPoolExecutor(4) as threads:
        encoded = list(threads.map(generator.encode, videos))
    np.testing.assert_array_equal(encoded, list(map(pickle.loads(pickle.dumps(generator)).encode, videos)))


@pytest.mark.parametrize("frames", [1, 127, 128, 129])
def test_padding_a_chunk_for_its_graph_changes_nothing(monkeypatch, frames):
    monkeypatch.setattr(torch.cuda, "current_stream", Mock())
    folded = FoldedTemporal(get_small_generator().network, 4, torch.float32)
    inputs = torch.from_numpy(create_videos(1, CONTEXT + frames)[0]).T
    with torch.inference_mode():
        assert_equal(CudaGraphCache(folded)(inputs.clone()), folded(inputs.clone()), 1e-5)


@pytest.mark.parametrize("reason", ["worker thread", "low memory"])
def test_a_chunk_without_a_graph_has_the_same_padding(monkeypatch, reason):
    monkeypatch.delattr(replays, "GraphedFunction")
    predictor, inputs = Mock(side_effect=lambda frames: frames[CONTEXT:]), create_random_tensor(CONTEXT + 130, DIM)
    if reason == "low memory":
        monkeypatch.setattr(replays, "get_available_bytes", lambda device, requested: requested - 1)
        encoded = CudaGraphCache(predictor)(inputs)
    else:
        with ThreadPoolExecutor(1) as thread:
            encoded = thread.submit(CudaGraphCache(predictor), inputs).result()
    assert encoded.equal(inputs[CONTEXT:])
    assert len(predictor.call_args.args[0]) == CONTEXT + 256


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("rows", [1, 5])
def test_a_serial_copy_for_a_gpu_casts_and_broadcasts_as_pytorch_does(dtype, rows):
    target, source = torch.zeros(3, 5).T, torch.arange(3.0 * rows).view(rows, 3).to(dtype)
    with torch.inference_mode():
        chunks._copy_frames(target, source, GPU)
    assert target.equal(source.float().expand(5, 3))


def test_no_chunk_grows_with_the_video(monkeypatch):
    attempted_sizes = limit_memory(monkeypatch, max_frames=np.inf)
    get_small_generator(chunk_frames=16).encode(create_videos(1, 100)[0])
    assert attempted_sizes == [16] * 6 + [4]


def limit_memory(monkeypatch, max_frames, start_index=0):
    """Fail chunks of more than `max_frames`, from chunk index `start_index` on. Return the attempted sizes."""
    attempted_sizes, predict = [], FoldedTemporal.predict_frames

    def predict_with_limit(self, prepared):
        attempted_sizes.append(len(prepared[0]) - CONTEXT)
        if attempted_sizes[-1] > max_frames and len(attempted_sizes) > start_index:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        return predict(self, prepared)

    monkeypatch.setattr(FoldedTemporal, "predict_frames", predict_with_limit)
    return attempted_sizes


def test_chunks_shrink_when_memory_runs_out_and_grow_back_for_the_next_video(monkeypatch):
    generator, (features,) = get_small_generator(chunk_frames=32), create_videos(1, 70)
    expected = generator.encode(features)
    attempted_sizes = limit_memory(monkeypatch, max_frames=10, start_index=1)
    assert_equal(generator.encode(features), expected)
    assert attempted_sizes == [32, 32, 16, 8, 8, 8, 8, 6]
    generator.encode(features)
    assert attempted_sizes[8] == 32


def test_out_of_memory_for_one_frame_raises_one_error(monkeypatch):
    monkeypatch.setattr(chunks, "translate_device_errors", lambda device: translate_device_errors(GPU))
    attempted_sizes = limit_memory(monkeypatch, max_frames=0)
    with pytest.raises(SfgansError, match=r"cuda is out of memory.*--device cpu"):
        get_small_generator().encode(create_videos(1, 8)[0])
    assert attempted_sizes == [8, 4, 2, 1]


def test_a_busy_gpu_error_is_translated_and_other_errors_propagate():
    with pytest.raises(SfgansError, match=r"exclusive mode.*--device cpu"), translate_device_errors(GPU):
        raise RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")
    with pytest.raises(RuntimeError, match="shapes"), translate_device_errors(GPU):
        raise RuntimeError("shapes cannot be multiplied")


def test_half_of_a_gpus_free_memory_is_left_to_others(monkeypatch):
    stats = {"reserved_bytes": {"all": {"current": 3 << 26}}, "allocated_bytes": {"all": {"current": 2 << 26}}}
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (3 << 26, 1 << 36))
    monkeypatch.setattr(torch.cuda, "memory_stats_as_nested_dict", lambda device: stats)
    assert [get_available_bytes(GPU, requested) for requested in (1 << 26, 1 << 30)] == [1 << 26, 2 << 26]
