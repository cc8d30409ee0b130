"""Data set problems. `sfgans check` reports them, and the other commands raise them with the same messages."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..errors import SfgansError

ERROR, WARNING, NOTE = "error", "warning", "note"
"""Only the user can fix an error. A warning affects a codebase that runs unwrapped, but not under an adapter."""

MAX_PROBLEMS_PER_MESSAGE = 3


class ProblemKind(NamedTuple):
    level: str
    effect: str
    mend: str


_REJECTED = "sfgans rejects it."
_CONVERTED = "`sfgans run` converts the arrays."
_COPIED = "`sfgans run` gives the codebase a normalized copy."

# Each table maps a kind to its effect and its fix, in the order of the report.
_ERRORS = {
    "unreadable": ("The codebase fails when it opens this file.", "Restore the file, or correct its path."),
    "no-features": ("There is no training data.", "Save each video's features in that directory, as <video>.npy."),
    "not-an-array": (f"numpy.load fails. {_REJECTED}", "Save the array again with numpy.save."),
    "not-features": (
        f"The codebase fails with a shape or type error. {_REJECTED}",
        "Features must be real numbers shaped (D, T), with at least one frame.",
    ),
    "too-large": (_REJECTED, "Check that the path is correct, and split or reduce the input."),
    "not-finite": (
        f"The loss becomes NaN, and the model then predicts one class. {_REJECTED}",
        "Features must be finite: extract them again, or replace those values.",
    ),
    "feature-size": (
        f"The codebase fails with a size error when it loads this video. {_REJECTED}",
        "Give all videos one feature size and one axis order.",
    ),
    "trained-size": (_REJECTED, "Use features of the type that the generator was fitted on."),
    "blank-video": ("The model is trained or tested on constant input.", "Extract the video's features again."),
    "one-frame": ("The MS-TCN family cannot predict one frame.", "Remove the video from the lists."),
    "not-text": ("The codebase fails, or misreads the names in the file.", "Save the file as UTF-8."),
    "no-splits": (
        "No codebase can train or test.",
        "List one video per line in splits/train.split1.bundle and splits/test.split1.bundle.",
    ),
    "empty-list": (f"The codebase divides by zero. {_REJECTED}", "List one video per line."),
    "listed-twice": (f"The video has double weight. {_REJECTED}", "Keep one line for each video."),
    "missing-video": (
        f"Most codebases fail when they load the video, and C2F-TCN skips it. {_REJECTED}",
        "Add the features, or correct the list.",
    ),
    "train-and-test": (f"The scores are inflated. {_REJECTED}", "Keep each video in one list."),
    "copy-of-test": ("The scores are inflated. sfgans fits no generator on it.", "Remove it from the training list."),
    "missing-labels": ("Training or scoring fails.", "Write one label per line in groundTruth/<video>.txt."),
    "frame-rate": (
        "The model trains on misaligned labels, or fails with a size error. sfgans does not train on it.",
        "Resample the features or the labels, so that each frame has one label.",
    ),
    "extra-frames": (
        "The MS-TCN family stops on a size error in training, and DiffAct on an assertion.",
        "Cut the features to the labels' length.",
    ),
    "extra-labels": (
        "The MS-TCN family trains, and its scoring then raises an IndexError. DiffAct fails an assertion.",
        "Cut the labels to the features' length.",
    ),
    "unknown-label": (
        "Most codebases raise a KeyError, and DiffAct silently ignores those frames.",
        "Add it to mapping.txt, or correct its spelling.",
    ),
    "mapping": (
        "The codebase fails with an index or key error, or merges classes.",
        "Write `<id> <label>` on each line, with consecutive ids from 0, and each label once.",
    ),
    "label-with-space": ("Most codebases read its first word, and raise a KeyError.", "Replace each space with _."),
}
_WARNINGS = {
    "time-first": (f"Most codebases expect (D, T), and raise a size error. {_CONVERTED}", "Transpose each array."),
    "byte-order": (f"torch.from_numpy fails. {_CONVERTED}", "Save array.astype('float32')."),
    "final-newline": (
        f"Most codebases silently drop the last line: a video, a class or a frame. {_COPIED}",
        "End the file with a newline.",
    ),
    "untidy-text": (
        f"Codebases parse the extra characters as part of a name, and fail. {_COPIED}",
        "Save the file as UTF-8 with no byte order mark, with Unix line endings and no extra whitespace.",
    ),
    "list-entry": (f"Most codebases find no label file of that name. {_COPIED}", "Write each line as <video>.txt."),
    "video-name": (
        "Most codebases truncate a name at its first dot, and DiffAct at a space or #. `sfgans run` repairs that.",
        "Rename the video.",
    ),
}
_NOTES = {
    "unclear-axes": ("If that axis order is wrong, every result is invalid.", "Save the features as (D, T)."),
    "unlisted": ("The video is not used for training or testing.", "List it, if it belongs to the data set."),
    "stray-file": ("sfgans ignores the file, but a script that lists the directory may not.", "Remove it."),
}
KINDS = {
    kind: ProblemKind(level, effect, fix)
    for level, table in ((ERROR, _ERRORS), (WARNING, _WARNINGS), (NOTE, _NOTES))
    for kind, (effect, fix) in table.items()
}


@dataclass(frozen=True)
class Problem:
    kind: str
    file: Path | str
    """A path, or the name of an in-memory array."""
    found: str
    """The rest of the sentence that starts with `file`."""

    def __str__(self) -> str:
        return f"{self.file} {self.found}."

    @property
    def level(self) -> str:
        return KINDS[self.kind].level

    def as_dict(self) -> dict[str, str]:
        return {"kind": self.kind, "file": str(self.file), "found": str(self), **KINDS[self.kind]._asdict()}


class DataError(SfgansError):
    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return summarise_problems(self.problems)


def summarise_problems(problems: Iterable[Problem]) -> str:
    """Describe the first few `problems` of the first kind, state their fix, and count the others."""
    problems = list(problems)
    shown = [problem for problem in problems if problem.kind == problems[0].kind][:MAX_PROBLEMS_PER_MESSAGE]
    summary, omitted_count = " ".join([*map(str, shown), KINDS[shown[0].kind].mend]), len(problems) - len(shown)
    return f"{summary} `sfgans check` lists the other {omitted_count}." if omitted_count else summary


def raise_on_errors(problems: Iterable[Problem]) -> None:
    if errors := [problem for problem in problems if problem.level == ERROR]:
        raise DataError(*errors)


@contextlib.contextmanager
def collect_problems(problems: list[Problem]) -> Iterator[None]:
    """Suppress a `DataError` from the block, and append its problems to `problems`."""
    try:
        yield
    except DataError as error:
        problems += error.problems


@contextlib.contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_broken_link = isinstance(error, FileNotFoundError) and path.is_symlink()
        message = f"is a broken link to {path.readlink()}" if is_broken_link else f"cannot be read: {error.strerror}"
        raise DataError(Problem("unreadable", path, message)) from None
