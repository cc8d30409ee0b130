import itertools
import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sfgans_core.data.layout import Layout
from sfgans_core.errors import SfgansError
from sfgans_core.evaluation.convention import Convention
from sfgans_core.evaluation.scores import score, score_labels

HEADER = "### Frame level recognition: ###\n"


def expand_labels(text):
    """Return one label per character of `text`, where a dot is background."""
    return ["background" if letter == "." else letter for letter in text]


def score_strings(*pairs, **convention):
    pairs = [(expand_labels(truth), expand_labels(predicted)) for truth, predicted in pairs]
    return score_labels(pairs, Convention(**convention))


def write_dataset(root, truths, predictions):
    for directory in ("splits", "groundTruth", "results"):
        (root / directory).mkdir()
    (root / "splits/test.split1.bundle").write_text("\n".join(f"{name}.txt" for name in truths))
    for name, text in truths.items():
        (root / "groundTruth" / f"{name}.txt").write_text("\n".join(expand_labels(text)))
    for name, text in predictions.items():
        (root / "results" / name).write_text(HEADER + " ".join(expand_labels(text)))
    return root, root / "results", 1


@pytest.mark.parametrize("averaging", ["pooled", "per_video"])
@pytest.mark.parametrize("split", [1, 2])
def test_metrics_of_real_predictions_match_mstcn(real_data, split, averaging):
    directory = real_data / "gtea_scoring"
    expected = json.loads((directory / "scores.json").read_text())[f"split_{split}"][averaging]
    convention = Convention(per_video=averaging == "per_video")
    actual = score(directory / "gtea", directory / "results" / f"split_{split}", split, convention=convention)
    metrics = [round(value, 4) for value in (actual.acc, actual.edit, actual.f1_10, actual.f1_25, actual.f1_50)]
    assert metrics == [expected["acc"], expected["edit"], *expected["f1"]]


def test_metrics_of_a_worked_example():
    scores = score_strings(("..aaaabbbb", "..abaabbb."))
    # Predicted segments a, b, a, b have IoU 1/4, 0, 2/4, 3/4. Class F1s: a 6/7, b 6/8, background 4/5.
    f1 = 100 * 2 * 2 / (2 + 4)
    expected = {"acc": 80, "edit": 50, "f1@10": f1, "f1@25": f1, "f1@50": f1, "videos": 1}
    assert scores.as_dict() == pytest.approx({**expected, "f1_macro": 100 * (6 / 7 + 6 / 8 + 4 / 5) / 3})
    assert "F1@50 66.67" in scores.describe()
    assert json.loads(json.dumps(scores.as_dict())) == scores.as_dict()


def compute_reference_metrics(truth, predicted, last_ends_early):
    """Compute Edit and F1@k by definition, one pair of segments at a time."""

    def find_segments(text):
        segments, start = [], 0
        for label, run in itertools.groupby(text):
            end = start + len(list(run))
            if label != ".":
                segments.append((label, set(range(start, end - 1 if last_ends_early and end == len(text) else end))))
            start = end
        return segments

    true_segments, predicted_segments = find_segments(truth), find_segments(predicted)
    distances = {}
    for i, j in itertools.product(range(len(true_segments) + 1), range(len(predicted_segments) + 1)):
        distances[i, j] = i + j
        if i and j:
            substitution = distances[i - 1, j - 1] + (true_segments[i - 1][0] != predicted_segments[j - 1][0])
            distances[i, j] = min(substitution, distances[i - 1, j] + 1, distances[i, j - 1] + 1)
    metrics = [
        1 - distances[len(true_segments), len(predicted_segments)] / max(len(true_segments), len(predicted_segments), 1)
    ]
    for threshold in (0.1, 0.25, 0.5):
        matched = set()
        for label, frames in predicted_segments:
            ious = [
                len(frames & true_frames) / max(len(frames | true_frames), 1) if label == true_label else 0
                for true_label, true_frames in true_segments
            ]
            if ious and max(ious) >= threshold:
                matched.add(ious.index(max(ious)))
        metrics.append(2 * len(matched) / max(len(true_segments) + len(predicted_segments), 1))
    return [100 * metric for metric in metrics]


RUNS = st.lists(st.tuples(st.sampled_from("ab."), st.integers(1, 6)), min_size=1, max_size=12)
VIDEOS = RUNS.map(lambda runs: "".join(label * length for label, length in runs))


@settings(max_examples=300)
@given(VIDEOS, VIDEOS, st.integers(0, 3), st.booleans())
def test_segment_scores_follow_their_definition(truth, predicted, extra_frame_count, last_ends_early):
    predicted = (predicted * (len(truth) + extra_frame_count))[: len(truth) + extra_frame_count]
    actual = score_strings((truth, predicted), last_segment_ends_early=last_ends_early)
    assert [actual.edit, actual.f1_10, actual.f1_25, actual.f1_50] == pytest.approx(
        compute_reference_metrics(truth, predicted, last_ends_early)
    )


def test_extra_frames_count_for_segments_and_not_for_frames():
    scores = score_strings(("aabb", "aabbc"))
    assert (scores.acc, scores.f1_macro) == (100, 100)
    assert (scores.edit, scores.f1_50) == pytest.approx((200 / 3, 80))


def test_each_convention_field_changes_the_metrics():
    assert score_strings(("..aa", "...a")).f1_50 == 100
    assert score_strings(("..aa", "...a"), last_segment_ends_early=True).f1_50 == 0
    assert score_strings(("..aa", "...a")).acc == 75
    assert score_strings(("..aa", "...a"), background_in_accuracy=False).acc == 50
    assert score_strings(("..aa", "aaaa")).edit == 100
    assert score_strings(("..aa", "aaaa"), background=()).edit == 50
    pairs = ("aaa", "aaa"), ("a", "b")
    assert (score_strings(*pairs).acc, score_strings(*pairs).f1_macro) == pytest.approx((75, 300 / 7))
    assert (score_strings(*pairs, per_video=True).acc, score_strings(*pairs, per_video=True).f1_macro) == (50, 50)
    assert score_strings(("aabb", "aab"), accepts_short=True).acc == 100
    assert score_strings(("aabc", "aab"), accepts_short=True).edit == pytest.approx(200 / 3)
    assert score_strings(("aabc", "aab"), accepts_short=True, cuts_truth=True).edit == 100


def test_stride_is_selected_by_dataset_name(tmp_path, monkeypatch):
    arguments = write_dataset(tmp_path, {"one": "aaab"}, {"one": "abaa"})
    assert score(*arguments, convention=Convention(strides={"another": 2})).acc == 50
    monkeypatch.chdir(tmp_path)
    assert score(".", "results", 1, convention=Convention(strides={tmp_path.name: 2})).acc == 100


def test_custom_layout_supplies_the_ground_truth(tmp_path):
    class SingleFileLayout(Layout):
        def read_truth(self, root, split):
            return {"one": expand_labels((root / f"fold {split}").read_text())}

    (tmp_path / "fold 0").write_text("aabb")
    (tmp_path / "one").write_text("a a b a")
    assert score(tmp_path, tmp_path, 0, layout=SingleFileLayout()) == score_strings(("aabb", "aaba"))
    with pytest.raises(SfgansError, match=r"'SIL' occurs nowhere: the truth in .* has a, b"):
        score(tmp_path, tmp_path, 0, layout=SingleFileLayout(), background=["SIL"])


@pytest.mark.parametrize(("predicted", "acc", "edit"), [("...", 100, 100), ("aaa", 0, 0)])
def test_background_only_video(predicted, acc, edit):
    scores = score_strings(("...", predicted))
    assert (scores.acc, scores.edit, scores.f1_10) == (acc, edit, 0)


@pytest.mark.parametrize("pairs", [[], [("aab", "aa")], [("", "")], [("a", "a" * 50)]])
def test_in_memory_labels_are_validated(pairs):
    with pytest.raises(SfgansError):
        score_strings(*pairs)


@pytest.mark.parametrize("name", ["take.1", "take.1.txt"])
@pytest.mark.parametrize(
    "text",
    [
        HEADER + "a a b a",
        "\ufeff" + HEADER.replace("\n", "\r\n") + "a a b a\r\n",
        "a\ta b  a \n\n",
        "\ufeffa\r\na\r\nb\r\na\r\n",
        HEADER + "a\na\nb\na",
    ],
)
def test_prediction_file_formats(tmp_path, name, text):
    arguments = write_dataset(tmp_path, {"take.1": "aabb"}, {})
    (tmp_path / "results" / name).write_bytes(text.encode())
    assert score(*arguments) == score_strings(("aabb", "aaba"))


def test_one_error_lists_every_invalid_prediction(tmp_path):
    truths = dict.fromkeys(["valid", "strided", "missing", "short", "empty", "long", "duplicate"], "ab" * 50)
    lengths = {"valid": 100, "strided": 129, "short": 99, "empty": 0, "long": 200, "duplicate": 100}
    predictions = {name: "a" * length for name, length in {**lengths, "duplicate.txt": 100}.items()}
    with pytest.raises(SfgansError) as error:
        score(*write_dataset(tmp_path, truths, predictions))
    _, missing, duplicated, short, long = str(error.value).split("\n  ")
    assert missing.startswith("Missing: missing.")
    assert duplicated.startswith("Both with and without .txt: duplicate.")
    assert short.startswith("Too short: short (99 frames for 100 labels), empty (0 frames for 100 labels).")
    assert long.startswith("Too long: long (200 frames for 100 labels).")


def test_wrong_directory_error_lists_its_contents(tmp_path):
    write_dataset(tmp_path, {"one": "ab"}, {"one": "ab"})
    with pytest.raises(SfgansError, match=r"any test video of split 1: one\. It contains groundTruth, results"):
        score(tmp_path, tmp_path, 1)
    with pytest.raises(SfgansError, match="missing is not a directory"):
        score(tmp_path, tmp_path / "missing", 1)


def test_class_ids_are_rejected_but_training_only_classes_are_accepted(tmp_path):
    arguments = write_dataset(tmp_path, {"one": "ab"}, {"one": "01"})
    with pytest.raises(SfgansError, match=r"labels 0, 1, but .* has a, b"):
        score(*arguments)
    (tmp_path / "groundTruth/training.txt").write_text("0\n")
    assert score(*arguments).acc == 0


def test_background_replaces_the_default_and_must_exist(tmp_path):
    arguments = write_dataset(tmp_path, {"one": ".sab"}, {"one": "..ab"})
    assert score(*arguments).edit == pytest.approx(200 / 3)
    assert score(*arguments, background=["s"]).edit == 100
    assert score(*arguments, background=[]).edit == 75
    with pytest.raises(SfgansError, match="'SIL' occurs nowhere"):
        score(*arguments, background=["s", "SIL"])


def test_scoring_does_not_import_torch():
    code = "import sys, sfgans_core.evaluation.scores; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
