"""`sfgans check`, and the errors that other commands raise for the same problems."""

import json
import os
import pickle
import re
import shutil
import unicodedata

import messy
import numpy as np
import pytest
from cli_runner import ROOT, run_sfgans, snapshot_directory

from sfgans_core import SfgansError, check_data, fit, read_lines, write_lines
from sfgans_core.data import features, limits
from sfgans_core.data.problems import KINDS

TRAIN, TEST = "splits/train.split1.bundle", "splits/test.split1.bundle"
VIDEO, LABELS = "features/video_02.npy", "groundTruth/video_02.txt"


@pytest.fixture
def root(toy_data, tmp_path):
    return shutil.copytree(toy_data, tmp_path / "data")


def edit_array(transform):
    return lambda path: np.save(path, transform(np.load(path)))


def edit_bytes(transform):
    return lambda path: path.write_bytes(transform(path.read_bytes()))


def edit_lines(transform):
    return lambda path: write_lines(path, transform(read_lines(path)))


def set_value(value):
    def assign_value(array):
        array = array.astype(float)
        array[2, 17] = value
        return array

    return edit_array(assign_value)


def replace_with_broken_link(path):
    path.unlink()
    path.symlink_to("missing.npy")


def replace_with_fifo(path):
    path.unlink()
    os.mkfifo(path)


def write_sparse_array(path, shape):
    np.lib.format.open_memmap(path, "w+", "f2", shape)


def get_problem_kinds(root):
    return {problem.kind for problem in check_data(root).problems}


REJECTED_CASES = [
    ("not-finite", VIDEO, set_value(np.nan), "such as at [2, 17]"),
    ("not-finite", VIDEO, set_value(-np.inf), "NaN or infinite"),
    ("not-finite", VIDEO, set_value(1e300), "too large"),
    ("not-an-array", VIDEO, edit_bytes(lambda content: content[:-1]), "is truncated, with"),
    ("not-an-array", VIDEO, edit_bytes(lambda content: b""), "is truncated"),
    ("not-an-array", VIDEO, edit_bytes(lambda content: pickle.dumps([1.0])), "is pickled"),
    ("not-an-array", VIDEO, edit_array(lambda array: {"features": array}), "pickled objects"),
    ("not-an-array", VIDEO, edit_bytes(lambda content: b"PK\x03\x04"), "torch.save"),
    ("not-an-array", VIDEO, edit_bytes(lambda content: b"version https://git-lfs.github.com/spec/v1\n"), "Git LFS"),
    ("not-an-array", VIDEO, replace_with_fifo, "not a regular file"),
    ("unreadable", VIDEO, replace_with_broken_link, "broken link to missing.npy"),
    ("not-features", VIDEO, edit_array(lambda array: array[None]), "has shape (1, 6,"),
    ("not-features", VIDEO, edit_array(lambda array: array[:, :0]), "has shape (6, 0)"),
    ("not-features", VIDEO, edit_array(lambda array: array * 1j), "complex"),
    ("feature-size", VIDEO, edit_array(lambda array: array[1:]), "(D, T) with D = 6"),
    ("feature-size", VIDEO, edit_array(np.transpose), "(D, T) with D = 6"),
    ("too-large", VIDEO, lambda path: write_sparse_array(path, (6, limits.MAX_FRAME_COUNT + 1)), "2,000,001 frames"),
    ("too-large", TRAIN, lambda path: os.truncate(path, limits.MAX_TEXT_BYTES + 1), "limit for text"),
    ("too-large", TRAIN, edit_lines(lambda lines: range(limits.MAX_VIDEO_COUNT + 1)), "over 100,000 videos"),
    ("missing-video", VIDEO, os.remove, "lacks: video_02.npy"),
    ("missing-video", VIDEO, lambda path: path.rename(path.with_name("Video_02.NPY")), "It has 'Video_02.NPY'"),
    ("train-and-test", TRAIN, edit_lines(lambda lines: [*lines, "video_00"]), "video_00 for both training and test"),
    ("listed-twice", TRAIN, edit_lines(lambda lines: [*lines, "video_02.npy"]), "video_02 more than once"),
    ("empty-list", TEST, edit_lines(lambda lines: [""]), "lists no videos"),
    ("not-text", TRAIN, edit_bytes(lambda content: content + "é".encode("latin-1")), "not UTF-8"),
]
REPORTED_CASES = [
    ("copy-of-test", VIDEO, lambda path: shutil.copy(path.with_stem("video_00"), path), "its test video video_00"),
    ("blank-video", VIDEO, edit_array(np.zeros_like), "only the value 0"),
    ("one-frame", VIDEO, edit_array(lambda array: array[:, :1]), "has one frame"),
    ("no-features", "features", shutil.rmtree, "features is not a directory"),
    ("no-splits", "splits", shutil.rmtree, "no list"),
    ("unreadable", TEST, os.remove, "test.split1.bundle cannot be read"),
    ("unreadable", "mapping.txt", os.remove, "mapping.txt cannot be read"),
    ("missing-labels", LABELS, os.remove, "video_02.txt does not exist"),
    ("missing-labels", "groundTruth", shutil.rmtree, "groundTruth is not a directory"),
    ("extra-frames", LABELS, edit_lines(lambda lines: lines[1:]), "video_02.txt has"),
    ("extra-labels", LABELS, edit_lines(lambda lines: lines + lines[:40]), "video_02.txt has"),
    ("frame-rate", LABELS, edit_lines(lambda lines: lines * 2), "video_02.txt has"),
    ("unknown-label", LABELS, edit_lines(lambda lines: ["Stir", *lines[1:]]), "'Stir'"),
    ("mapping", "mapping.txt", edit_lines(lambda lines: [*lines, "stir 3"]), "the line 'stir 3'"),
    ("mapping", "mapping.txt", edit_lines(lambda lines: [*lines, "4 stir"]), "no class with the id 3"),
    ("mapping", "mapping.txt", edit_lines(lambda lines: [*lines, "3 action_1"]), "'action_1' more than once"),
    ("label-with-space", "mapping.txt", edit_lines(lambda lines: [*lines, "3 cut tomato"]), "'cut tomato'"),
    ("byte-order", VIDEO, edit_array(lambda array: array.astype(">f4")), "video_02.npy"),
    ("final-newline", TRAIN, edit_bytes(bytes.rstrip), "its last line, 'video_07.txt'"),
    (
        "untidy-text",
        LABELS,
        edit_bytes(lambda content: b"\xef\xbb\xbf" + content + b"\n"),
        "order mark and blank lines",
    ),
    ("untidy-text", "mapping.txt", edit_bytes(lambda content: content.replace(b" ", b"\t")), "'0\\tbackground'"),
    ("list-entry", TEST, edit_bytes(lambda content: content.replace(b".txt", b"")), "such as 'video_00'"),
]


def get_case_id(value):
    return value if isinstance(value, str) and value in KINDS else ""


@pytest.mark.parametrize(("kind", "file", "corrupt", "expected_text"), REJECTED_CASES + REPORTED_CASES, ids=get_case_id)
def test_check_reports_each_problem(root, kind, file, corrupt, expected_text):
    corrupt(root / file)
    report = check_data(root)
    assert not report.ok
    assert [problem for problem in report.problems if problem.kind == kind and expected_text in str(problem)]


@pytest.mark.parametrize(("kind", "file", "corrupt", "expected_text"), REJECTED_CASES, ids=get_case_id)
def test_fit_error_names_the_file_and_the_fix(root, kind, file, corrupt, expected_text):
    corrupt(root / file)
    with pytest.raises(SfgansError) as error:
        fit(root, 1, steps=1, device="cpu")
    assert KINDS[kind].mend in str(error.value)
    assert ("video_00" if kind == "train-and-test" else file.split("/")[1]) in str(error.value)


def test_check_reports_all_problems_and_modifies_no_file(root):
    for index, corrupt in enumerate([set_value(np.nan), os.remove, edit_bytes(bytes.strip), edit_array(np.transpose)]):
        corrupt(root / f"features/video_0{index}.npy")
    edit_bytes(lambda content: content[:200])(root / VIDEO)
    edit_lines(lambda lines: ["Stir", *lines])(root / "groundTruth/video_05.txt")
    edit_lines(lambda lines: [*lines, "video_00.txt"])(root / TRAIN)
    edit_bytes(bytes.rstrip)(root / "splits/test.split3.bundle")
    before = snapshot_directory(root)

    result = run_sfgans("check", root, cwd=root, status=1, PYTHONPROFILEIMPORTTIME=1)
    assert re.search(r"\| +numpy$", result.stderr, re.MULTILINE) and not re.search(r"\| +torch", result.stderr)
    report = json.loads(run_sfgans("check", root, "--json", cwd=root, status=1).stdout)
    assert [problem["kind"] for problem in report["problems"]] == [
        *("not-an-array", "not-finite", "feature-size", "missing-video", "train-and-test"),
        *("extra-labels", "unknown-label", "final-newline"),
    ]
    assert all(problem[key] in result.stdout for problem in report["problems"] for key in ("found", "effect", "mend"))
    assert result.stdout.endswith("7 errors, 1 warning.\n") and snapshot_directory(root) == before


def test_check_succeeds_with_only_notes(project):
    assert project.sfgans("check data/gtea").stdout.endswith("(D, T) with D = 6, 3 splits\n\nNo problems.\n")
    (project.data / "features/.DS_Store").touch()
    shutil.copy(project.data / VIDEO, project.data / "features/unlisted.npy")
    report = json.loads(project.sfgans("check data/gtea --json").stdout)
    assert report["ok"] and [problem["kind"] for problem in report["problems"]] == ["unlisted", "stray-file"]


def test_denormalized_dataset_has_warnings_and_no_errors(tmp_path):
    root = messy.write_clean_dataset(tmp_path, videos=8, frames=60, dim=6)
    assert get_problem_kinds(root) == {"video-name"}
    warning_kinds = {kind for kind in KINDS if KINDS[kind].level == "warning"}
    assert get_problem_kinds(messy.denormalize_dataset(root)) == {"stray-file", *warning_kinds}


def test_feature_directory_requires_no_labels(root, tmp_path):
    directory = shutil.copytree(root / "features", tmp_path / "bare")
    shutil.copytree(root / "features", directory / ".ipynb_checkpoints")
    assert (check_data(directory).ok, len(check_data(directory).videos)) == (True, 8)
    set_value(np.nan)(directory / "video_03.npy")
    assert get_problem_kinds(directory) == {"not-finite", "stray-file"}


def test_problem_list_is_truncated_except_in_json(root):
    edit_lines(lambda lines: [*lines, *(f"missing{index}.txt" for index in range(25))])(root / TRAIN)
    report = check_data(root)
    assert "And 15 more" in report.describe()
    assert sum(problem["kind"] == "missing-video" for problem in report.as_dict()["problems"]) == 25
    with pytest.raises(SfgansError, match=r"missing2\.npy\. Add .* `sfgans check` lists the other 22"):
        fit(root, 1)


def test_unencodable_file_name_is_escaped(root):
    shutil.copy(root / VIDEO, root / "features/料理.npy")
    assert r"\u6599\u7406.npy is in no split" in run_sfgans("check .", cwd=root, PYTHONIOENCODING="latin-1").stdout


def test_nfd_file_name_gives_a_hint(root):
    (root / VIDEO).rename(root / unicodedata.normalize("NFD", "features/café.npy"))
    edit_lines(lambda lines: [*lines, "café.txt"])(root / TRAIN)
    if not (root / "features/café.npy").exists():  # macOS file systems normalize names
        assert r"It has 'cafe\u0301.npy', and not 'caf\xe9.npy'" in check_data(root).describe()


def test_video_count_and_feature_size_limits(tmp_path, monkeypatch):
    for frames in (2, 3):
        write_sparse_array(tmp_path / f"{frames}.npy", (limits.MAX_DIM + 1, frames))
    assert "D = 32,769" in check_data(tmp_path).describe()
    monkeypatch.setattr(features, "MAX_VIDEO_COUNT", 1)
    assert "has over 1 videos" in check_data(tmp_path).describe()


def test_manual_lists_every_kind_and_limit():
    manual = (ROOT / "docs/data.md").read_text()
    assert [kind for kind in KINDS if f"`{kind}`" not in manual] == []
    sizes = limits.MAX_VIDEO_COUNT, limits.MAX_FRAME_COUNT, limits.MAX_DIM
    assert all(f"| {size:,} |" in manual for size in sizes) and f"| {limits.MAX_TEXT_BYTES >> 20} MiB |" in manual


def test_manual_examples_print_the_documented_output(tmp_path, monkeypatch, capsys):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/data.md").read_text(), re.DOTALL)
    write_example, check_example = (code for language, code in blocks if language == "python")
    (transcript,) = (code for language, code in blocks if language == "console")
    monkeypatch.chdir(tmp_path)
    exec(write_example, {})
    exec(check_example, {})
    assert capsys.readouterr().out == "True\n"

    edit_lines(lambda lines: lines[2:])(tmp_path / "data/mine/groundTruth/second.txt")
    edit_bytes(bytes.rstrip)(tmp_path / "data/mine" / TRAIN)
    command, expected_output = transcript.split("\n", 1)
    assert run_sfgans(command.removeprefix("$ sfgans "), cwd=tmp_path, status=1).stdout == expected_output
