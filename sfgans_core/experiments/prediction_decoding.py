"""`sfgans decode`: decodes a directory of prediction files into a new directory."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..data.layout import Layout
from ..errors import SfgansError
from ..evaluation.predictions import raise_on_file_errors, read_predictions
from ..evaluation.priors import Priors, estimate_priors
from ..evaluation.viterbi import decode_labels
from ..utils.files import write_atomically, write_lines
from ..utils.formatting import format_count, format_truncated_list
from ..utils.progress import track_progress
from .scoring import resolve_layout


@dataclass(frozen=True)
class DecodingSummary:
    output_directory: Path
    video_count: int
    frame_count: int
    changed_frame_count: int

    def describe(self) -> str:
        return (
            f"Decoded {format_count(self.video_count, 'video')} to {self.output_directory}: "
            f"{self.changed_frame_count:,} of {self.frame_count:,} frame labels changed."
        )


def decode_predictions(
    data: str | Path, predictions: str | Path, split: int | str, out: str | Path, *, convention: str | None = None
) -> DecodingSummary:
    """Decode the predictions for a split's test videos, with priors from its training labels.

    Args:
        data: The data set. Only the split's video lists and its training videos' labels are read.
        predictions: The directory with one prediction file for each test video.
        split: The name of the split.
        out: A new or empty directory outside `data` and `predictions`. It receives all files or none.
        convention: The adapter whose data layout `data` has, if that is not MS-TCN's.
    """
    root, directory, split = Path(data), Path(predictions), str(split)
    layout = resolve_layout(root, directory, convention)
    videos = layout.read_split(root, split).test
    output_directory = _validate_output_directory(Path(out), root, directory, layout)
    if external_paths := [video for video in videos if Path(video).is_absolute() or ".." in Path(video).parts]:
        paths = format_truncated_list(external_paths)
        raise SfgansError(f"Split {split} of {root} lists paths outside {directory}: {paths}. List only video names.")
    priors = load_priors(root, split, layout)

    predicted, errors = read_predictions(directory, videos, split, priors.class_indices)
    errors["Empty"] = [video for video, labels in predicted.items() if not labels], "Write a label for each frame."
    raise_on_file_errors(f"Cannot decode {directory} on split {split} of {root}.", errors)
    check_vocabulary(predicted, priors, directory)

    changed_frame_count = 0
    with write_atomically(output_directory) as temporary_path, track_progress("Decoding", len(predicted)) as advance:
        for video, labels in predicted.items():
            decoded = decode_labels(labels, priors)
            changed_frame_count += sum(map(str.__ne__, labels, decoded))
            write_lines(temporary_path / f"{video}.txt", decoded)
            advance("")
    return DecodingSummary(Path(out), len(predicted), sum(map(len, predicted.values())), changed_frame_count)


def load_priors(root: Path, split: str, layout: Layout) -> Priors:
    """Estimate the priors from a split's training labels. No other label file is opened."""
    videos = layout.read_split(root, split).train
    if not videos:
        raise SfgansError(f"Split {split} of {root} lists no training videos. Decoding needs their labels.")

    def read_training_labels(video: str) -> list[str]:
        if not (labels := layout.read_labels(root, video)):
            raise SfgansError(f"The training video {video} of {root} has no labels. Decoding needs one for each frame.")
        return labels

    return estimate_priors(map(read_training_labels, videos))


def check_vocabulary(predicted: Mapping[str, Sequence[str]], priors: Priors, directory: Path) -> None:
    """Reject predictions that share no label with the training labels, such as class ids."""
    labels = set[str]().union(*predicted.values())
    if labels.isdisjoint(priors.class_indices):
        raise SfgansError(
            f"The predictions in {directory} have the labels {format_truncated_list(sorted(labels))}, but the training "
            f"labels are {format_truncated_list(sorted(priors.class_indices), 20)}. Write label names, not ids."
        )


def _validate_output_directory(out: Path, root: Path, predictions: Path, layout: Layout) -> Path:
    """Return `out` with its links resolved, unless writing it would modify an input or replace a file."""
    resolved = Path(os.path.realpath(out))
    # A data set's subdirectories are often links to another disk.
    inputs = [("the predictions directory", predictions), ("the data set", root)]
    inputs += [("the data set's directory", root / name) for name in layout.inputs]
    for description, path in inputs:
        if resolved.is_relative_to(os.path.realpath(path)):
            raise SfgansError(f"--out {out} is, or is inside, {description} {path}. Choose a directory outside it.")
    if os.path.lexists(resolved) and not resolved.is_dir():
        raise SfgansError(f"--out {out} exists and is not a directory. Choose a new or empty directory.")
    if resolved.is_dir() and (names := sorted(os.listdir(resolved))):
        raise SfgansError(f"--out {out} already contains {format_truncated_list(names)}. Choose an empty directory.")
    if resolved == Path.cwd() or os.path.ismount(resolved):
        raise SfgansError(
            f"--out {out} is the working directory or a mount point, which cannot be replaced atomically. "
            "Choose a subdirectory of it."
        )
    return resolved
