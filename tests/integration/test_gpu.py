import contextlib
import copy
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from generators import DIM, assert_equal, create_videos, get_small_generator

from sfgans_core import Generator, SfgansError, fit, load_generator
from sfgans_core.encoding.export import encode_files
from sfgans_core.model.networks import NETWORKS

pytestmark = pytest.mark.gpu(capability=(7, 0))


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("arch", NETWORKS)
def test_a_fit_and_an_encode_at_i3d_width_in_mixed_precision(arch, tmp_path):
    *train, features = (video - 50 for video in create_videos(count=7, frames=100, dim=2048))
    generator = fit(train, arch=arch, steps=40, out=tmp_path / "generator")
    assert (generator.device.type, generator.precision, generator.info.precision) == ("cuda", "float16", "float16")
    assert generator.info.epochs[-1]["train/error"] < generator.info.epochs[0]["train/error"]

    on_cpu = load_generator(tmp_path / "generator", "cpu", "float32").encode(features, 2)
    encoded = generator.encode(torch.from_numpy(features).cuda(), 2)
    assert encoded.is_cuda
    assert compute_relative_error(encoded.cpu().numpy(), on_cpu) < 1e-2
    assert compute_relative_error(generator.encode(features, 2), on_cpu) < 1e-2
    stream = generator.stream(2)
    assert compute_relative_error(np.stack([stream.push(frame) for frame in features.T], axis=1), on_cpu) < 1e-2


def create_gpu_generator(arch="temporal", dim=DIM, dtype=torch.float16, chunk_frames=None):
    fitted = get_small_generator(arch, dim)
    generator = Generator(copy.deepcopy(fitted.network), fitted.info, torch.device("cuda"), dtype)
    generator.chunk_frames = chunk_frames or generator.chunk_frames
    return generator


@pytest.mark.parametrize("arch", NETWORKS)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("stored", ["f2", "f4", ">f8"])
def test_pipelined_chunks_are_stored_at_the_correct_offsets(arch, order, stored):
    features = create_videos(1, 150, seed=1)[0].astype(stored, order=order)
    assert_equal(
        create_gpu_generator(arch, chunk_frames=16).encode(features, 4),
        get_small_generator(arch).encode(features, 4),
        1e-2,
    )


@pytest.mark.parametrize("time_first", [False, True])
def test_files_in_either_orientation(tmp_path, time_first):
    (tmp_path / "features").mkdir()
    for index, features in enumerate(create_videos(count=9, frames=300)):
        np.save(tmp_path / "features" / f"{index}.npy", features.T.copy() if time_first else features)
    gpu_paths = encode_files(create_gpu_generator(chunk_frames=64), tmp_path / "features", tmp_path / "gpu")
    cpu_paths = encode_files(get_small_generator(), tmp_path / "features", tmp_path / "cpu")
    for path, cpu_path in zip(gpu_paths, cpu_paths, strict=True):
        assert_equal(np.load(path), np.load(cpu_path), 1e-2)


def test_replayed_chunks_of_any_length_retain_no_state_from_other_videos():
    generator, (features,) = create_gpu_generator(chunk_frames=256), create_videos(1, 700)
    for length in [700, 1, 100, 128, 129, 300] * 4:
        with pytest.raises(SfgansError, match="NaN"):
            generator.encode(np.full((DIM, length + 1), np.nan))
        inputs = features[:, -length:]
        with torch.inference_mode(length > 128), torch.cuda.stream(torch.cuda.Stream()):
            first, second = (generator.encode(torch.from_numpy(video).cuda()) for video in (inputs, inputs + 9))
            assert_equal(first.cpu(), get_small_generator().encode(inputs), 1e-2)
            assert_equal(second.cpu(), get_small_generator().encode(inputs + 9), 1e-2)
    assert_equal(pickle.loads(pickle.dumps(generator)).encode(features), generator.encode(features), 1e-3)


@pytest.mark.parametrize("dim", [DIM, 2048])
def test_a_graph_replay_equals_eager_encoding_in_a_concurrent_thread(dim):
    generator, videos = (
        create_gpu_generator(dim=dim),
        [create_videos(1, length, dim)[0] for length in (1, 130, 300, 700, 5000)] * 4,
    )
    with ThreadPoolExecutor(1) as thread:
        worker_results = thread.map(generator.encode, videos)
        for replayed, direct in zip(list(map(generator.encode, videos)), worker_results, strict=True):
            np.testing.assert_array_equal(replayed, direct)


def test_threads_share_a_generator():
    generator, videos = create_gpu_generator(chunk_frames=64), create_videos(count=24, frames=500)
    with ThreadPoolExecutor(6) as threads:
        for encoded, features in zip(threads.map(generator.encode, videos), videos, strict=True):
            assert_equal(encoded, get_small_generator().encode(features), 1e-2)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_float16_is_accurate_for_features_of_any_scale_and_outliers(scale):
    *train, features = (video * scale for video in create_videos(count=7, frames=200))
    features[3, 50] *= 1e7
    fast = fit(train, steps=20)
    exact = Generator(fast.network, fast.info, fast.device, torch.float32)
    assert_equal(fast.encode(features)[4:] / scale, exact.encode(features)[4:] / scale, 1e-2)


@pytest.mark.parametrize("arch", NETWORKS)
def test_a_stream_discards_invalid_frames(arch):
    (features,), stream, encoded = create_videos(1, 30), create_gpu_generator(arch).stream(2), []
    for frame in features.T:
        for _ in range(3):
            with pytest.raises(SfgansError, match="NaN"):
                stream.push(np.full(DIM, np.nan))
        encoded.append(stream.push(torch.from_numpy(frame).cuda()))
    assert_equal(torch.stack(encoded, dim=1).cpu(), get_small_generator(arch).encode(features, 2), 1e-2)


def test_chunks_shrink_under_a_memory_cap_and_a_full_gpu_is_one_error():
    generator, (features,) = create_gpu_generator(dim=512, chunk_frames=20_000), create_videos(1, 20_000, 512)
    expected = generator.encode(features)

    def limit_memory(free_bytes):
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(
            (torch.cuda.memory_reserved() + free_bytes) / torch.cuda.mem_get_info()[1]
        )

    allocations = []
    try:
        limit_memory(64e6)
        assert_equal(generator.encode(features), expected, 1e-2)
        limit_memory(0)
        for size in (2**21, 2**14):
            with contextlib.suppress(torch.cuda.OutOfMemoryError):
                while True:
                    allocations.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        with pytest.raises(SfgansError, match=r"out of memory.*--device cpu"):
            generator.encode(features)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert_equal(generator.encode(features), expected, 1e-2)


@pytest.mark.parametrize("name", ["gtea_scnn/split1", "50salads_accel"])
def test_float16_agrees_with_float32_on_real_features(real_data, name):
    fast = fit(real_data / name, split=1, steps=200)
    exact = Generator(fast.network, fast.info, fast.device, torch.float32)
    features = np.load(max((real_data / name / "features").iterdir()))
    for horizon in (1, 10):
        assert_equal(fast.encode(features, horizon), exact.encode(features, horizon), 1e-2)
