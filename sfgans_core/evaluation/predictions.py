"""Reading prediction files, and validating them against the ground truth."""

import contextlib
import os
from collections.abc import Collection, Container, Sequence
from pathlib import Path

from ..data.features import LENGTH_TOLERANCE
from ..data.layout import Layout
from ..data.problems import DataError
from ..data.text import intern_labels, read_lines
from ..errors import SfgansError
from ..utils.formatting import format_truncated_list
from .convention import Convention

Pair = tuple[Sequence[str], Sequence[str]]
"""One video's true and predicted label for each frame."""
FileErrors = dict[str, tuple[list[str], str]]
"""By kind of error, the affected videos and the fix."""


def find_prediction_files(directory: Path, video: str) -> list[Path]:
    """Return the prediction files of `video`. Exactly one is expected."""
    return [path for path in (directory / video, directory / f"{video}.txt") if os.path.isfile(path)]


def read_prediction(path: Path, class_names: Container[str] = ()) -> list[str]:
    """Read labels that are all on one line or one per line, after any `###` header.

    A single line that is in `class_names` is one frame, even if it contains spaces.
    """
    lines = [line for line in read_lines(path) if not line.startswith("###")]
    return intern_labels(lines[0].split() if len(lines) == 1 and lines[0] not in class_names else lines)


def has_valid_length(pair: Pair, convention: Convention) -> bool:
    """Return whether the lengths in `pair` match, within the tolerance that a stride explains."""
    true_length, predicted_length = map(len, pair)
    min_length = true_length - LENGTH_TOLERANCE if convention.accepts_short else true_length
    return min(true_length, predicted_length) > 0 and min_length <= predicted_length <= true_length + LENGTH_TOLERANCE


def read_predictions(
    directory: Path, videos: Collection[str], split: str, class_names: Container[str]
) -> tuple[dict[str, list[str]], FileErrors]:
    """Return the labels of each video that has exactly one prediction file, and the errors of the other videos."""
    if not directory.is_dir():
        raise SfgansError(f"{directory} is not a directory. Expected one with a prediction file for each video.")
    files = {video: find_prediction_files(directory, video) for video in videos}
    missing = [video for video, paths in files.items() if not paths]
    if len(missing) == len(videos):
        raise SfgansError(
            f"{directory} has no prediction for any test video of split {split}: {format_truncated_list(missing)}. "
            f"It contains {format_truncated_list(sorted(path.name for path in directory.iterdir())) or 'nothing'}. "
            "Pass the directory with this split's prediction files."
        )
    duplicated = [video for video, paths in files.items() if len(paths) > 1]
    predicted = {video: read_prediction(paths[0], class_names) for video, paths in files.items() if len(paths) == 1}
    return predicted, {
        "Missing": (missing, "Predict every test video."),
        "Both with and without .txt": (duplicated, "Keep one file for each video."),
    }


def raise_on_file_errors(heading: str, errors: FileErrors) -> None:
    lines = [f"{kind}: {format_truncated_list(videos, 20)}. {fix}" for kind, (videos, fix) in errors.items() if videos]
    if lines:
        raise SfgansError("\n  ".join([heading, *lines]))


def read_pairs(root: Path, directory: Path, split: str, convention: Convention, layout: Layout) -> dict[str, Pair]:
    """Return the label pair of each test video. One error lists all missing and wrong-length predictions."""
    videos = layout.read_truth(root, split)
    predictions, errors = read_predictions(directory, videos, split, set[str]().union(*videos.values()))
    pairs: dict[str, Pair] = {video: (videos[video], predicted) for video, predicted in predictions.items()}
    too_short, too_long = list[str](), list[str]()
    for video, (truth, predicted) in pairs.items():
        if not has_valid_length(pairs[video], convention):
            entries = too_short if len(predicted) < len(truth) else too_long
            entries.append(f"{video} ({len(predicted)} frames for {len(truth)} labels)")
    errors["Too short"] = too_short, "Predict every labelled frame, repeating each label if the model strides."
    errors["Too long"] = too_long, f"At most {LENGTH_TOLERANCE} more are accepted. Check the frame rates."
    raise_on_file_errors(f"Cannot score {directory} on split {split} of {root}.", errors)
    return pairs


def check_labels(root: Path, directory: Path, pairs: dict[str, Pair], background: Sequence[str]) -> None:
    """Reject predictions that share no label with the ground truth, and `background` labels that occur nowhere."""
    true_labels = set[str]().union(*(truth for truth, _ in pairs.values()))
    predicted = set[str]().union(*(prediction for _, prediction in pairs.values()))
    if true_labels.isdisjoint(predicted) or not true_labels.issuperset(background):
        # A valid class can be absent from the test videos.
        for path in (root / "groundTruth").glob("[!.]*.txt"):
            with contextlib.suppress(DataError):  # not a label file
                true_labels.update(read_lines(path))
    truth_summary = f"the truth in {root} has {format_truncated_list(sorted(true_labels), 20)}"
    if true_labels.isdisjoint(predicted):
        raise SfgansError(
            f"The predictions in {directory} have the labels {format_truncated_list(sorted(predicted))}, "
            f"but {truth_summary}. Write predictions with the ground truth's label names, not ids."
        )
    if unknown := format_truncated_list(map(repr, sorted(set(background) - true_labels - predicted))):
        raise SfgansError(f"The background label {unknown} occurs nowhere: {truth_summary}. Check the spelling.")
