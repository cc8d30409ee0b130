import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch
from generators import DIM, assert_equal, create_videos, get_small_generator
from hypothesis import given, settings
from hypothesis import strategies as st

from sfgans_core import SfgansError
from sfgans_core.model.networks import NETWORKS

every_network = pytest.mark.parametrize("arch", NETWORKS)


def push_all(stream, features):
    return np.stack([stream.push(frame) for frame in features.T], axis=1)


@every_network
@settings(max_examples=4)
@given(frames=st.integers(21, 30), horizon=st.integers(1, 3), seed=st.integers(0, 999))
def test_a_stream_equals_batch_encoding(arch, frames, horizon, seed):
    generator, (features,) = get_small_generator(arch), create_videos(1, frames, seed=seed)
    assert_equal(push_all(generator.stream(horizon), features), generator.encode(features, horizon))


@every_network
def test_a_stream_does_not_grow(arch):
    stream, (features,) = get_small_generator(arch).stream(), create_videos(1, 30)
    push_all(stream, features)
    size = len(pickle.dumps(stream))
    push_all(stream, features)
    assert abs(len(pickle.dumps(stream)) - size) < features.nbytes / 4


def test_streams_are_separate_and_the_caller_may_reuse_its_buffer():
    generator, pair = get_small_generator(), create_videos(2, 25)
    streams, outputs, buffer = [generator.stream(), generator.stream()], [[], []], torch.empty(DIM)
    for frame in range(25):
        for stream, features, output in zip(streams, pair, outputs, strict=True):
            output.append(stream.push(buffer.copy_(torch.from_numpy(features[:, frame]))))
    for features, output in zip(pair, outputs, strict=True):
        assert_equal(torch.stack(output, dim=1), generator.encode(features))


@every_network
@pytest.mark.parametrize(
    ("invalid_frame", "message"), [(np.full(DIM, np.nan), "NaN"), (np.ones((DIM, 1)), r"takes \(32,\)")]
)
def test_a_rejected_frame_changes_nothing(arch, invalid_frame, message):
    generator, (features,) = get_small_generator(arch), create_videos(1, 6)
    stream = generator.stream()
    push_all(stream, features[:, :3])
    with pytest.raises(SfgansError, match=message):
        stream.push(invalid_frame)
    assert_equal(push_all(stream, features[:, 3:]), generator.encode(features)[:, 3:])


def test_only_the_main_thread_uses_the_graph():
    generator, (features,) = get_small_generator(), create_videos(1, 8)
    stream = generator.stream()
    with mock.patch.object(stream, "_graphed_predict", wraps=stream._graphed_predict) as spy:
        with ThreadPoolExecutor(1) as worker:
            from_worker = worker.submit(push_all, stream, features[:, :5]).result()
        assert spy.call_count == 0
        from_main = push_all(stream, features[:, 5:])
        assert spy.call_count == 3
    assert_equal(np.concatenate([from_worker, from_main], axis=1), generator.encode(features))


def test_a_horizon_beyond_the_network_is_rejected_at_the_start():
    with pytest.raises(SfgansError, match="from 1 to 10"):
        get_small_generator().stream(11)
