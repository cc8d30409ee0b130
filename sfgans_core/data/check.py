"""`sfgans check`: report every problem of a data set, from one pass over its files."""

import contextlib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import SfgansError
from ..utils.formatting import format_count
from ..utils.progress import track_progress
from .features import LAYOUTS, Video, list_feature_files
from .labels import find_label_problems
from .layout import (
    PARTS,
    Split,
    create_directory_split,
    find_missing_videos,
    find_test_overlap,
    get_list_path,
    inspect_video_list,
    list_split_names,
    read_normalized_lines,
)
from .problems import KINDS, NOTE, DataError, Problem, collect_problems
from .readers.npy import read_header, scan_value_range
from .text import find_text_problems, read_lines

MAX_PROBLEMS_PER_KIND = 10

VideoLists = Mapping[tuple[str, str], tuple[str, ...]]
"""Video names by (split, part)."""


@dataclass(frozen=True)
class ValidationReport:
    data: Path
    videos: list[Video]
    """The videos with valid headers."""
    splits: list[str]
    problems: list[Problem]
    """Errors first, then warnings, then notes."""

    @property
    def ok(self) -> bool:
        return all(problem.level == NOTE for problem in self.problems)

    def as_dict(self) -> dict[str, Any]:
        first = next(iter(self.videos), None)
        return {
            "data": str(self.data),
            "ok": self.ok,
            "videos": len(self.videos),
            "frames": sum(video.frames for video in self.videos),
            "dim": first and first.dim,
            "axes": first and LAYOUTS[first.time_first],
            "splits": self.splits,
            "problems": [problem.as_dict() for problem in self.problems],
        }

    def describe(self) -> str:
        lines = [f"{self.data}: {format_count(len(self.videos), 'readable video')}"]
        if self.videos:
            lines[0] += ", {frames:,} frames, {axes} with D = {dim}, ".format_map(self.as_dict())
            lines[0] += format_count(len(self.splits), "split")
        for kind, problem_count in Counter(problem.kind for problem in self.problems).items():
            level, effect, fix = KINDS[kind]
            shown = [problem for problem in self.problems if problem.kind == kind][:MAX_PROBLEMS_PER_KIND]
            lines += ["", f"{level}: {kind}", *(f"  {problem}" for problem in shown)]
            if problem_count > len(shown):
                lines.append(f"  And {problem_count - len(shown)} more, which --json lists.")
            lines += [f"  Effect: {effect}", f"  Mend: {fix}"]
        level_counts = Counter(problem.level for problem in self.problems)
        totals = ", ".join(format_count(count, level) for level, count in level_counts.items())
        return "\n".join([*lines, "", f"{totals or 'No problems'}."])


def check_data(data: str | Path) -> ValidationReport:
    """Check a data set in the MS-TCN layout, with all its splits, or a directory of feature files."""
    root = Path(data)
    if not root.is_dir():
        raise SfgansError(f"{root} is not a directory. Expected a data set, or a directory of .npy files.")
    problems: list[Problem] = []
    lists = _read_video_lists(root, problems)
    listed_names = dict.fromkeys(name for names in lists.values() for name in names)
    is_data_set = any((root / name).exists() for name in ("splits", "groundTruth", "mapping.txt"))
    feature_directory, label_directory, mapping_path = root / "features", root / "groundTruth", root / "mapping.txt"
    full_split = Split(feature_directory, (), ())
    with collect_problems(problems):
        if is_data_set:
            file_stems = dict.fromkeys(path.stem for path in list_feature_files(feature_directory))
            problems += _find_list_problems(root, lists, listed_names, file_stems)
            names = tuple(name for name in listed_names or file_stems if name in file_stems)
            full_split = Split(feature_directory, names, (), labels=label_directory)
        else:
            full_split = create_directory_split(root, nested=True)

    videos, header_problems = full_split.describe()
    problems += [*header_problems, *_find_file_name_problems(full_split)]
    fingerprints = _scan_values(videos, problems)
    problems += _find_test_copies(root, lists, fingerprints)
    if is_data_set:
        labelled_videos = {name: videos.get(name) for name in listed_names or full_split.train}
        problems += find_label_problems(label_directory, labelled_videos, mapping_path)
        list_paths = [get_list_path(root, part, split) for split, part in lists]
        for path in (mapping_path, *list_paths, *(label_directory / f"{name}.txt" for name in labelled_videos)):
            problems += find_format_problems(root, path)
    problems = sorted(dict.fromkeys(problems), key=lambda problem: list(KINDS).index(problem.kind))
    return ValidationReport(root, list(videos.values()), list_split_names(root), problems)


def find_format_problems(root: Path, path: Path) -> list[Problem]:
    """Return why a codebase needs a normalized copy of the text file `path`. Its reader reports read errors."""
    with contextlib.suppress(DataError):
        problems = find_text_problems(path)
        if path.parent != root / "groundTruth":
            line_pairs = zip(read_lines(path), read_normalized_lines(root, path), strict=True)
            if changed_lines := [line for line, normalized in line_pairs if line != normalized]:
                kind = "list-entry" if path.suffix == ".bundle" else "untidy-text"
                problems.append(Problem(kind, path, f"has lines such as {changed_lines[0][:80]!r}"))
        return problems
    return []


def _read_video_lists(root: Path, problems: list[Problem]) -> VideoLists:
    lists: dict[tuple[str, str], tuple[str, ...]] = {}
    for split in list_split_names(root):
        for part in PARTS:
            lists[split, part] = ()
            with collect_problems(problems):
                lists[split, part], list_problems = inspect_video_list(get_list_path(root, part, split))
                problems += list_problems
        origin = f"Split {split} of {root}"
        problems += find_test_overlap(lists[split, "train"], lists[split, "test"], "training", origin)
    return lists


def _find_list_problems(
    root: Path, lists: VideoLists, listed_names: Collection[str], file_stems: Collection[str]
) -> Iterator[Problem]:
    if not lists:
        yield Problem("no-splits", root / "splits", "contains no list of videos")
    missing_names = (name for name in listed_names if name not in file_stems)
    yield from find_missing_videos(root / "features", missing_names, root / "splits").values()
    for name in file_stems:
        if listed_names and name not in listed_names:
            yield Problem("unlisted", root / "features" / f"{name}.npy", "is in no split")


def _find_file_name_problems(split: Split) -> Iterator[Problem]:
    for path in sorted(split.features.glob("*")):
        if path.name.startswith(".") or not (path.suffix == ".npy" or path.is_dir()):
            yield Problem("stray-file", path, "is hidden, or is not named <video>.npy")
    for name in split.train:
        if match := re.search(r"[.#\s]", Path(name).name):
            yield Problem("video-name", split.get_feature_path(name), f"has {match[0]!r} in the video's name")


def _scan_values(videos: Mapping[str, Video], problems: list[Problem]) -> dict[str, str]:
    """Append the problems of the arrays to `problems`, and return the fingerprints of the non-constant `videos`."""
    fingerprints = {}
    with track_progress("Reading features", len(videos)) as advance:
        for name, video in videos.items():
            path = Path(video.origin)
            if video.time_first:
                problems.append(Problem("time-first", path.parent, "contains (T, D) arrays"))
            if video.frames == 1:
                problems.append(Problem("one-frame", path, "has one frame"))
            with collect_problems(problems):
                if not read_header(path).dtype.isnative:
                    problems.append(Problem("byte-order", path, "has a non-native byte order"))
                minimum, maximum = scan_value_range(path)
                if minimum == maximum:
                    problems.append(Problem("blank-video", path, f"contains only the value {minimum:g}"))
                else:
                    fingerprints[name] = video.compute_fingerprint()
            advance("")
    return fingerprints


def _find_test_copies(root: Path, lists: VideoLists, fingerprints: Mapping[str, str]) -> Iterator[Problem]:
    for split in list_split_names(root):
        test_names = {fingerprints[name]: name for name in lists[split, "test"] if name in fingerprints}
        for name in lists[split, "train"]:
            if (test_name := test_names.get(fingerprints.get(name, ""), name)) != name:
                message = f"is a training video of split {split}, and a copy of its test video {test_name}"
                yield Problem("copy-of-test", root / "features" / f"{name}.npy", message)
