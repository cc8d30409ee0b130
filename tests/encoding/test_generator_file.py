import contextlib
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from generators import DIM, create_videos, get_small_generator
from hypothesis import given, settings
from hypothesis import strategies as st

from sfgans_core import SfgansError, load_generator
from sfgans_core.data.features import Video
from sfgans_core.encoding.info import MAX_FILE_BYTES, MAX_METADATA_BYTES, read_info
from sfgans_core.model.networks import NETWORKS
from sfgans_core.training.inspection import inspect_generator

WIDE_EPOCH = {"step": 0} | {f"loss/{index}": 0 for index in range(2000)}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.sampled_from([0, 2**63, 10**400, "U8"]),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.text() | st.just("step"), values, max_size=3),
    max_leaves=4,
)


@pytest.fixture
def path(tmp_path):
    get_small_generator().save(tmp_path / "generator.safetensors")
    return tmp_path / "generator.safetensors"


def rewrite_file(path, tensors=(), **fields):
    with safetensors.safe_open(path, "pt") as file:
        stored = json.loads(file.metadata()["sfgans"])
    content = safetensors.torch.load(path.read_bytes()) | dict(tensors)
    path.write_bytes(safetensors.torch.save(content, {"sfgans": json.dumps(stored | fields)}))


@pytest.mark.parametrize("arch", NETWORKS)
def test_a_loaded_generator_is_the_one_saved(tmp_path, arch):
    generator, (features,) = get_small_generator(arch), create_videos(1, seed=5)
    generator.save(tmp_path / "first")
    random_state = torch.get_rng_state()
    loaded = load_generator(tmp_path / "first", "cpu", "float32")
    assert torch.equal(torch.get_rng_state(), random_state)
    assert loaded.info == generator.info
    np.testing.assert_array_equal(loaded.encode(features, 2), generator.encode(features, 2))
    loaded.save(tmp_path / "second")
    assert (tmp_path / "second").read_bytes() == (tmp_path / "first").read_bytes()


def test_the_metadata_is_json_that_any_safetensors_reader_can_read(path):
    with safetensors.safe_open(path, "numpy") as file:
        stored = json.loads(file.metadata()["sfgans"])
    assert (stored["format_version"], stored["arch"], stored["dim"]) == (1, "temporal", DIM)
    assert list(stored["fitted_on"]) == [f"array {index}" for index in range(6)]
    assert list(stored["selected_on"]) == ["array 5"]


def test_reading_the_metadata_needs_no_torch(path):
    script = "import sys, sfgans_core.encoding.info as i; print(i.read_info(sys.argv[1]).dim, 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).split() == [str(DIM), "False"]


def test_a_video_is_recognised_by_name_or_by_content(path):
    training, (other,) = create_videos(), create_videos(1, seed=9)
    queries = [
        Video("copy", training[5].T.astype(np.float64), 40, DIM, time_first=True),
        Video("array 0", other, 40, DIM),
        Video("new", other, 40, DIM),
    ]
    assert read_info(path).find_leaked_videos(queries) == (["copy", "array 0"], ["copy"])


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: path.unlink(), "is not a file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "truncated"),
        (lambda path: torch.save({"weight": torch.ones(1)}, path), "not a safetensors file"),
        (lambda path: safetensors.torch.save_file({"weight": torch.ones(1)}, path), "not a generator"),
        (lambda path: rewrite_file(path, format_version=2), "format version 2.*Upgrade"),
        (lambda path: rewrite_file(path, arch="newer"), "'newer'.*Upgrade"),
        (lambda path: rewrite_file(path, chosen_epoch=99), "corrupt metadata"),
        (lambda path: rewrite_file(path, fitted_on=None), "corrupt metadata"),
        (lambda path: rewrite_file(path, all_data="no"), "corrupt metadata"),
        (lambda path: rewrite_file(path, objective="\x1b[2J"), "corrupt metadata"),
        (lambda path: rewrite_file(path, epochs=[{"step": 0}] * 2000 + [WIDE_EPOCH]), "corrupt metadata"),
        (lambda path: os.truncate(path, MAX_FILE_BYTES + 1), "too large"),
        (lambda path: rewrite_file(path, fitted_on={"a" * MAX_METADATA_BYTES: ""}), "too large"),
        (lambda path: rewrite_file(path, {"mix": torch.ones(0, 2**40)}), "corrupt weights"),
        (lambda path: rewrite_file(path, dim=10**12), "corrupt weights"),
        (lambda path: rewrite_file(path, max_horizon=10**12), "corrupt weights"),
        (lambda path: rewrite_file(path, dim=DIM + 1), "corrupt weights"),
        (lambda path: rewrite_file(path, {"mix": torch.ones(1)}), "corrupt weights"),
        (lambda path: rewrite_file(path, {"mean": torch.full((DIM,), torch.nan)}), "corrupt weights"),
    ],
)
def test_an_invalid_file_is_rejected_by_name(path, corrupt, message):
    corrupt(path)
    with pytest.raises(SfgansError, match=f"{path.name}.*{message}"):
        load_generator(path)


def replace_random_value(stored, data):
    if not (isinstance(stored, dict | list) and stored and data.draw(st.integers(0, 9))):
        return data.draw(JSON)
    key = data.draw(st.sampled_from(list(stored) if isinstance(stored, dict) else range(len(stored))))
    stored[key] = replace_random_value(stored[key], data)
    return stored


@pytest.mark.parametrize("part", ["metadata", "tensors", "bytes"])
def test_any_corruption_gives_an_error_or_a_working_generator(path, part):
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")

    @settings(max_examples=150)
    @given(st.data())
    def check_corruption(data):
        header = json.loads(content[8:start])
        metadata = json.loads(header.pop("__metadata__")["sfgans"])
        if part == "metadata":
            metadata = replace_random_value(metadata, data)
        elif part == "tensors":
            name = data.draw(st.sampled_from(list(header)))
            header[name] = replace_random_value(header[name], data)
        text = json.dumps(header | {"__metadata__": {"sfgans": json.dumps(metadata)}}).encode()
        corrupted = bytearray(len(text).to_bytes(8, "little") + text + content[start:])
        if part == "bytes":
            offset = data.draw(st.integers(0, start + 1000))
            corrupted[offset : offset + 4] = data.draw(st.binary(min_size=3, max_size=5))
        path.write_bytes(corrupted)
        with contextlib.suppress(SfgansError):
            inspection = inspect_generator(path, device="cpu")
            assert path.name in inspection.describe() and json.dumps(inspection.as_dict(), allow_nan=False)
            assert np.isfinite(load_generator(path, "cpu", "float32").encode(create_videos(1)[0])).all()

    check_corruption()


def test_a_pickle_is_never_run(path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(path.with_name("ran")),)

    torch.save(Payload(), path)
    with pytest.raises(SfgansError, match="not a safetensors file"):
        load_generator(path)
    assert not path.with_name("ran").exists()


def test_saving_replaces_a_generator_and_nothing_else(path, tmp_path):
    get_small_generator("paper").save(path)
    assert read_info(path).arch == "paper"
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    with pytest.raises(SfgansError, match=r"notes\.txt exists and is not a generator"):
        get_small_generator().save(notes)
    assert notes.read_text() == "mine"
    assert sorted(tmp_path.iterdir()) == [path, notes]
