"""Validation of label files against their features and `mapping.txt`."""

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

from .features import LENGTH_TOLERANCE, Video
from .layout import read_label_file
from .problems import Problem, collect_problems
from .text import read_lines

RATE_TOLERANCE = 0.05
"""A length difference above both this fraction of the labels and `LENGTH_TOLERANCE` means another frame rate."""


def find_label_problems(directory: Path, videos: Mapping[str, Video | None], mapping: Path | None) -> list[Problem]:
    """Check the label files of `videos` in `directory`. A video is None if its features are unreadable."""
    problems: list[Problem] = []
    class_names: Collection[str] = ()
    if mapping:
        with collect_problems(problems):
            class_names = _read_class_names(mapping, problems)
    if not directory.is_dir():
        return [*problems, Problem("missing-labels", directory, "is not a directory")]
    unknown_labels: dict[str, list[Path]] = {}
    for name, video in videos.items():
        path = directory / f"{name}.txt"
        with collect_problems(problems):
            labels = read_label_file(path)
            if video and video.frames != len(labels):
                problems.append(_create_length_problem(video, path, len(labels)))
            if class_names:
                for label in sorted(set(labels).difference(class_names)):
                    unknown_labels.setdefault(label, []).append(path)
    for label, (path, *other_paths) in unknown_labels.items():
        others = f", like {len(other_paths)} more of the label files" if other_paths else ""
        problems.append(Problem("unknown-label", path, f"has the label {label!r}{others}, which {mapping} lacks"))
    return problems


def _create_length_problem(video: Video, path: Path, label_count: int) -> Problem:
    kind = "extra-frames" if video.frames > label_count else "extra-labels"
    if abs(video.frames - label_count) > max(LENGTH_TOLERANCE, RATE_TOLERANCE * label_count):
        kind = "frame-rate"
    return Problem(kind, video.origin, f"has {video.frames} frames, but {path} has {label_count} labels")


def _read_class_names(path: Path, problems: list[Problem]) -> Collection[str]:
    """Return the class names in the mapping file `path`, and append its problems to `problems`."""
    ids, names, errors = [], Counter[str](), []
    for line in read_lines(path):
        class_id, *name = line.split(maxsplit=1)
        if name and class_id.isdecimal() and len(class_id) < 10:
            ids.append(int(class_id))
            names.update(name)
        else:
            errors.append(f"has the line {line[:80]!r}")
    if not errors and (not ids or sorted(ids) != list(range(len(ids)))):
        errors.append(f"has no class with the id {min(set(range(len(ids) + 1)) - set(ids))}")
    errors += [f"has the label {name!r} more than once" for name in names if names[name] > 1]
    problems += [Problem("mapping", path, error) for error in errors]
    problems += [Problem("label-with-space", path, f"has the label {name!r}") for name in names if name.split()[1:]]
    return names
