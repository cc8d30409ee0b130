"""`sfgans decode`, on a data set that has only label files and split lists."""

import errno
import json
import shutil
from pathlib import Path

import pytest
from cli_runner import Project, get_error_output, snapshot_directory

import sfgans_core
from sfgans_core import read_lines, write_lines
from sfgans_core.experiments import prediction_decoding

DECODE = "decode data predictions --split 1"
TRUTH = ["take cup"] * 40 + ["pour"] * 40 + ["stir"] * 40
PREDICTED = [*TRUTH[:20], "stir", *TRUTH[21:]]
TRAINING_VIDEOS = [f"train{index}" for index in range(6)]


@pytest.fixture
def project(tmp_path, monkeypatch, capfd):
    """Overrides the toy project with a data set that has no features."""
    monkeypatch.chdir(tmp_path)
    for index, video in enumerate(TRAINING_VIDEOS):
        write_lines(Path(f"data/groundTruth/{video}.txt"), TRUTH[2 * index : len(TRUTH) - index])
    for video, file_name in (("first", "first"), ("second", "second.txt")):
        write_lines(Path(f"data/groundTruth/{video}.txt"), TRUTH)
        write_lines(Path("predictions", file_name), PREDICTED)
    write_lines(Path("data/splits/train.split1.bundle"), TRAINING_VIDEOS)
    write_lines(Path("data/splits/test.split1.bundle"), ["first.txt", "second.txt"])
    return Project(tmp_path, capfd)


def score_directory(project, directory, options=""):
    return json.loads(project.sfgans(f"score data {directory} --split 1 --json {options}").stdout)


def test_the_output_is_scored_directly_and_the_inputs_are_unchanged(project):
    inputs = snapshot_directory("data"), snapshot_directory("predictions")
    assert "2 of 240 frame labels changed" in project.sfgans(f"{DECODE} --out new/decoded").stdout
    assert score_directory(project, "predictions")["f1@50"] < score_directory(project, "new/decoded")["f1@50"] == 100
    assert (snapshot_directory("data"), snapshot_directory("predictions")) == inputs
    assert [path.name for path in Path("new").iterdir()] == ["decoded"]


def test_test_labels_are_never_read(project, monkeypatch):
    opened, open_path = [], Path.open
    monkeypatch.setattr(
        Path, "open", lambda path, *args, **kwargs: opened.append(path) or open_path(path, *args, **kwargs)
    )
    sfgans_core.decode_predictions("data", "predictions", 1, "with_labels")
    assert sorted(path.stem for path in opened if path.parent.name == "groundTruth") == TRAINING_VIDEOS

    Path("data/groundTruth/first.txt").unlink()
    Path("data/groundTruth/second.txt").write_bytes(b"\0\xff")
    summary = sfgans_core.decode_predictions("data", "predictions", 1, "without_labels")
    assert (summary.video_count, summary.frame_count, summary.changed_frame_count) == (2, 240, 2)
    assert read_lines(Path("without_labels/first.txt")) == read_lines(Path("with_labels/first.txt")) == TRUTH


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("take cup\n", ["take cup"]),
        ("### Frame level recognition: ###\npour pour pour", ["pour"] * 3),
        ("\n".join(PREDICTED + ["stir"] * 7), TRUTH + ["stir"] * 7),
        ("\n".join(TRUTH + ["unseen"] * 40), TRUTH + ["unseen"] * 40),
    ],
    ids=["one frame", "one line", "longer than the labels", "unseen class"],
)
def test_a_prediction_keeps_its_length_and_labels(project, content, expected):
    Path("predictions/first").write_text(content)
    project.sfgans(f"{DECODE} --out decoded")
    assert read_lines(Path("decoded/first.txt")) == expected


def test_a_one_frame_video_with_a_space_in_its_label_is_scored(project):
    for path in ("predictions/first", "data/groundTruth/first.txt"):
        write_lines(Path(path), ["take cup"])
    project.sfgans(f"{DECODE} --out decoded")
    assert score_directory(project, "decoded")["acc"] == 100


def test_a_convention_selects_the_codebases_layout(project):
    shutil.rmtree("data")
    training_videos = [f"train{index}" for index in range(16)]
    for index, videos in enumerate([training_videos, ["first", "second"]]):
        write_lines(Path(f"data/folds/fold {index}.txt"), [f"{video}.csv" for video in videos])
        for video in videos:
            write_lines(Path(f"data/transcriptions_gestures/{video}.txt"), ["0 39 G0", "40 79 G1"])
    for path in Path("predictions").iterdir():
        write_lines(path, ["G0"] * 20 + ["G1"] + ["G0"] * 19 + ["G1"] * 40)
    project.sfgans(f"{DECODE} --out decoded --convention online-mstcn2")
    assert score_directory(project, "decoded", "--convention online-mstcn2")["acc"] == 100


@pytest.mark.parametrize(
    ("output_path", "message"),
    [
        ("predictions", "the predictions directory"),
        ("predictions/decoded", "the predictions directory"),
        ("link_to_predictions", "the predictions directory"),
        ("data/decoded", "the data set"),
        ("labels/decoded", "the data set's directory data/groundTruth"),
        ("occupied", "already contains notes.txt"),
        ("occupied/notes.txt", "is not a directory"),
        ("occupied/notes.txt/decoded", "occupied/notes.txt"),
    ],
)
def test_an_output_directory_that_would_modify_files_is_rejected(project, output_path, message):
    project.write("occupied/notes.txt", "user content")
    Path("link_to_predictions").symlink_to("predictions")
    Path("data/groundTruth").rename("labels")
    Path("data/groundTruth").symlink_to("../labels")
    before = snapshot_directory(".")
    assert message in get_error_output(project.sfgans(f"{DECODE} --out {output_path}", status=1))
    assert snapshot_directory(".") == before


def test_an_empty_output_directory_is_accepted_unless_it_is_the_working_directory(project, monkeypatch):
    Path("empty").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("empty")
        process = project.sfgans("decode ../data ../predictions --split 1 --out .", status=1)
    assert "is the working directory" in get_error_output(process)
    project.sfgans(f"{DECODE} --out empty")
    assert read_lines(Path("empty/second.txt")) == TRUTH


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"predictions/first": None}, "Missing: first"),
        ({"predictions/first.txt": "pour"}, "Both with and without .txt: first"),
        ({"predictions/first": "### header"}, "Empty: first"),
        ({"predictions/first": "0 0 1", "predictions/second.txt": "2 2"}, "label names, not ids"),
        ({"data/groundTruth/train3.txt": None}, "train3.txt does not exist"),
        ({"data/splits/train.split1.bundle": None}, "train.split1.bundle does not exist"),
        ({"data/splits/train.split1.bundle": "train0\nfirst"}, "lists first for both training and test"),
    ],
)
def test_invalid_input_gives_one_error_and_writes_nothing(project, files, message):
    for name, content in files.items():
        if content is None:
            Path(name).unlink()
        else:
            Path(name).write_text(content)
    before = snapshot_directory(".")
    assert message in get_error_output(project.sfgans(f"{DECODE} --out decoded", status=1))
    assert snapshot_directory(".") == before


def test_a_listed_path_outside_the_predictions_directory_is_rejected(project):
    write_lines(Path("data/split1.train"), TRAINING_VIDEOS)
    write_lines(Path("data/split1.test"), ["../predictions/second"])
    shutil.rmtree("data/splits")
    assert "paths outside" in get_error_output(project.sfgans(f"{DECODE} --out decoded --convention fact", status=1))
    assert read_lines(Path("predictions/second.txt")) == PREDICTED


def test_a_failed_write_leaves_no_partial_output(project, monkeypatch):
    def write_first_only(path, lines):
        if path.stem == "second":
            raise OSError(errno.ENOSPC, "No space left on device")
        write_lines(path, lines)

    monkeypatch.setattr(prediction_decoding, "write_lines", write_first_only)
    before = snapshot_directory(".")
    assert "No space left" in get_error_output(project.sfgans(f"{DECODE} --out decoded", status=1))
    assert snapshot_directory(".") == before


@pytest.mark.parametrize("split", [1, 2])
def test_decoding_does_not_lower_the_scores_of_real_predictions(real_data, tmp_path, split):
    data, predictions = real_data / "gtea_scoring/gtea", real_data / f"gtea_scoring/results/split_{split}"
    sfgans_core.decode_predictions(data, predictions, split, tmp_path / "decoded")
    before, after = (sfgans_core.score_folder(data, path, split) for path in (predictions, tmp_path / "decoded"))
    assert after.f1_50 >= before.f1_50 and after.acc >= before.acc - 0.5
