"""Properties of the readers of text and `.npy` files."""

import contextlib
import io
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from sfgans_core import SfgansError, check_data, read_lines, write_lines
from sfgans_core.data.features import inspect_files, scan_videos
from sfgans_core.data.layout import read_normalized_lines, read_video_list
from sfgans_core.data.readers import npy
from sfgans_core.data.text import find_text_problems
from sfgans_core.evaluation.predictions import read_prediction

extended_settings = settings(max_examples=150)
TOKENS = st.text(st.characters(categories=["L", "N", "P"], exclude_characters="/#"), min_size=1, max_size=6)
NAMES = st.lists(TOKENS, min_size=1, max_size=2).map(" ".join)
DTYPES = arrays.floating_dtypes() | arrays.integer_dtypes() | arrays.unsigned_integer_dtypes() | arrays.boolean_dtypes()
SHAPES = arrays.array_shapes(min_dims=2, max_dims=2, max_side=5)


@pytest.fixture(scope="module")
def create_directory(tmp_path_factory):
    root, counter = tmp_path_factory.mktemp("parsers"), itertools.count()

    def write_files(files=()):
        directory = root / str(next(counter))
        for name, content in dict(files).items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content)
        return directory

    return write_files


@st.composite
def encode_lines(draw, lines):
    """Draw file content for `lines`, with arbitrary padding, line endings and encoding."""
    padding, ending = st.text(" \t\xa0", max_size=2), st.sampled_from(["\n", "\r\n", "\r", "\n\n", "\n \t\r\n"])
    text = draw(st.just("") | ending) + "".join(draw(padding) + line + draw(padding) + draw(ending) for line in lines)
    text = text.rstrip() if draw(st.booleans()) else text
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"]))
    return (f"\ufeff{text}" if "16" in encoding else text).encode(encoding)


def serialize_npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


@extended_settings
@given(st.lists(NAMES, max_size=4), st.data())
def test_read_lines_accepts_any_text_format(create_directory, lines, data):
    path = create_directory({"a.txt": data.draw(encode_lines(lines))}) / "a.txt"
    assert read_lines(path) == lines
    # A file passes the check exactly when a codebase's `split("\n")[:-1]` returns all its lines.
    *terminated_lines, remainder = path.read_bytes().decode(errors="replace").split("\n")
    if terminated_lines != lines:
        assert find_text_problems(path)
    elif not remainder:
        assert not find_text_problems(path)


@extended_settings
@given(st.lists(NAMES, min_size=1, max_size=4, unique=True), st.data())
def test_video_list_accepts_and_normalizes_any_entry_format(create_directory, names, data):
    entry_formats = st.sampled_from(["{}.txt", "{}.npy", "./data/features/{}.npy", "{}"])
    root = create_directory(
        {"a.bundle": data.draw(encode_lines([data.draw(entry_formats).format(name) for name in names]))}
    )
    assert read_video_list(root / "a.bundle") == tuple(names)
    write_lines(root / "normalized", read_normalized_lines(root, root / "a.bundle"))
    assert (root / "normalized").read_bytes().decode().split("\n")[:-1] == [f"{name}.txt" for name in names]


@extended_settings
@given(st.lists(TOKENS, min_size=1, max_size=5), st.sampled_from([" ", "\t", " \t ", None]), st.booleans(), st.data())
def test_read_prediction_accepts_any_separator(create_directory, labels, separator, has_header, data):
    header = ["### Frame level recognition: ###"] if has_header else []
    lines = header + ([separator.join(labels)] if separator else labels)
    assert read_prediction(create_directory({"a": data.draw(encode_lines(lines))}) / "a") == labels


@extended_settings
@given(arrays.arrays(DTYPES, SHAPES), st.sampled_from("CF"), st.sampled_from([(1, 0), (2, 0), (3, 0)]))
def test_npy_reader_matches_numpy(create_directory, array, order, version):
    path = create_directory({"a.npy": serialize_npy(array.copy(order), version)}) / "a.npy"
    np.testing.assert_array_equal(npy.open_features(path), array, strict=True)
    with np.errstate(all="ignore"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(npy, "CHUNK_VALUES", 4)
        float32_array = array.astype(np.float32)
        if np.isfinite(float32_array).all():
            assert npy.scan_value_range(path) == (float32_array.min(), float32_array.max())
        else:
            with pytest.raises(SfgansError, match="NaN or infinite") as error:
                npy.scan_value_range(path)
            assert any(
                f"[{row}, {column}]" in str(error.value) for row, column in np.argwhere(~np.isfinite(float32_array))
            )


def test_every_truncation_is_rejected(create_directory):
    content = serialize_npy(np.ones((2, 3)))
    for length in range(len(content)):
        with pytest.raises(SfgansError, match=r"a\.npy is truncated"):
            npy.open_features(create_directory({"a.npy": content[:length]}) / "a.npy")


@extended_settings
@pytest.mark.filterwarnings("ignore")
@given(
    st.integers(0, 70), st.integers(0, 3), st.binary(max_size=3) | st.text("-9(),'L<OV[", max_size=30).map(str.encode)
)
def test_corrupt_header_matches_numpy_or_is_rejected(create_directory, start, removed, inserted):
    content = serialize_npy(np.arange(6.0).reshape(2, 3))
    path = create_directory({"a.npy": content[:start] + inserted + content[start + removed :]}) / "a.npy"
    with contextlib.suppress(SfgansError):
        np.testing.assert_array_equal(npy.open_features(path), np.load(path))


@extended_settings
@given(
    st.lists(st.binary(max_size=12) | st.text("01 av.\t\n\r/\\²", max_size=12).map(str.encode), min_size=4, max_size=4)
)
def test_check_returns_a_report_for_arbitrary_text(create_directory, contents):
    names = "mapping.txt", "splits/train.split1.bundle", "splits/test.split1.bundle", "groundTruth/a.txt"
    root = create_directory({**dict(zip(names, contents, strict=True)), "features/a.npy": serialize_npy(np.eye(2))})
    report = check_data(root)
    assert not report.ok and all(str(root) in str(problem) for problem in report.problems)


@extended_settings
@given(st.integers(1, 4), st.lists(st.integers(1, 4), min_size=1, max_size=4), st.booleans(), st.booleans())
def test_axis_order_is_correct_or_reported_as_ambiguous(create_directory, dim, lengths, time_first, labelled):
    files = {f"{i}.npy": serialize_npy(np.ones((n, dim) if time_first else (dim, n))) for i, n in enumerate(lengths)}
    directory = create_directory(files | {f"{i}.txt": b"a\n" * n for i, n in enumerate(lengths) if labelled})
    videos, problems = inspect_files([directory / name for name in files], None, directory)
    if set(lengths) == {dim} or (len(set(lengths)) == 1 and not labelled):
        assert [problem.kind for problem in problems] == ["unclear-axes"]
        return
    assert [(video.frames, video.dim, video.time_first) for video in videos] == [(n, dim, time_first) for n in lengths]
    # Given `dim`, a single file gets the same axis order as in its data set.
    assert [scan_videos([directory / name], dim)[0] for name in files] == videos


def test_feature_size_mismatch_is_detected_in_equal_length_videos(create_directory):
    files = {f"{i}.npy": serialize_npy(np.ones((dim, 50))) for i, dim in enumerate([6, 6, 6, 7])}
    directory = create_directory(files | {f"{i}.txt": b"a\n" * 49 for i in range(4)})
    with pytest.raises(SfgansError, match=r"3\.npy has shape \(7, 50\)"):
        scan_videos(sorted(directory.glob("*.npy")), labels=directory)


def test_header_is_cached_until_its_file_changes(create_directory, monkeypatch):
    path = create_directory({"a.npy": serialize_npy(np.ones((2, 3)))}) / "a.npy"
    parsed_prefixes, parse_header = [], npy._parse_header
    monkeypatch.setattr(npy, "_parse_header", lambda prefix: parsed_prefixes.append(prefix) or parse_header(prefix))
    (video,) = scan_videos([path])
    assert video.read().shape == (3, 2) and scan_videos([path]) == [video] and len(parsed_prefixes) == 1
    np.save(path, np.ones((2, 4)))
    assert scan_videos([path])[0].frames == 4
    with pytest.raises(SfgansError, match="changed its shape"):
        video.read()
