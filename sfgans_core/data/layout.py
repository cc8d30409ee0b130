"""The MS-TCN data set layout: `features/`, `groundTruth/`, `mapping.txt` and `splits/`."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import SfgansError
from ..utils.files import write_lines
from ..utils.formatting import format_truncated_list
from .features import Video, check_video_count, inspect_files, list_feature_files
from .problems import DataError, Problem, raise_on_errors
from .text import intern_labels, read_lines

PARTS = "train", "test"


@dataclass(frozen=True)
class Split:
    """The training, test and validation videos of a feature directory. Every `Layout` resolves to this."""

    features: Path
    train: tuple[str, ...]
    test: tuple[str, ...]
    validation: tuple[str, ...] = ()
    origin: str = "the split"
    """The name of the split in messages."""
    labels: Path | None = None
    """The directory of per-frame label files. Their lengths determine the axis order if the shapes are ambiguous."""

    def __post_init__(self) -> None:
        raise_on_errors(find_test_overlap(self.train, self.test, "training", self.origin))
        raise_on_errors(find_test_overlap(self.validation, self.test, "validation", self.origin))

    def get_feature_path(self, name: str) -> Path:
        return self.features / f"{name}.npy"

    def videos(self, dim: int | None = None) -> dict[str, Video]:
        """Return every listed video by name, after validating each file's header."""
        videos, problems = self.describe(dim)
        raise_on_errors(problems)
        return videos

    def describe(self, dim: int | None = None) -> tuple[dict[str, Video], list[Problem]]:
        """Return the valid listed videos by name, and the problems of the others."""
        names = {self.get_feature_path(name): name for name in (*self.train, *self.validation, *self.test)}
        missing = find_missing_videos(self.features, names.values(), self.origin)
        videos, problems = inspect_files((path for path in names if names[path] not in missing), dim, self.labels)
        return {names[Path(video.origin)]: video for video in videos}, [*missing.values(), *problems]

    def find_unloaded_videos(self, loaded: Collection[str]) -> list[str]:
        """Return the videos that are not in `loaded`, from each list that has at least one video in `loaded`."""
        used_lists = (names for names in (self.train, self.test) if any(name in loaded for name in names))
        return [name for names in used_lists for name in names if name not in loaded] if self.test else []


def find_test_overlap(names: Iterable[str], test: Iterable[str], part: str, origin: str) -> list[Problem]:
    overlap = sorted(set(names) & set(test))
    return [Problem("train-and-test", origin, f"lists {name} for both {part} and test") for name in overlap]


def find_missing_videos(directory: Path, names: Iterable[str], origin: Path | str) -> dict[str, Problem]:
    """Return a problem by missing name, with a hint if a file differs only in case or Unicode normalization (macOS)."""

    def normalize_name(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold()

    missing = [name for name in names if not os.path.lexists(directory / f"{name}.npy")]
    file_names = {normalize_name(path.name): path.name for path in directory.glob("*")} if missing else {}
    problems = {}
    for name in missing:
        similar_name = file_names.get(normalize_name(f"{name}.npy"))
        hint = f". It has {similar_name!a}, and not {name + '.npy'!a}" if similar_name else ""
        problems[name] = Problem("missing-video", origin, f"lists a video that {directory} lacks: {name}.npy{hint}")
    return problems


def parse_video_name(line: str) -> str:
    """Return `name` from a list entry `name`, `name.txt` or `name.npy`, with or without directories."""
    return re.sub(r"\.(txt|npy)$", "", line.rpartition("/")[2])


def inspect_video_list(path: Path) -> tuple[tuple[str, ...], list[Problem]]:
    """Return the distinct video names in the list file `path`, and its problems."""
    lines = read_lines(path)
    check_video_count(len(lines), path)
    counts = Counter(map(parse_video_name, lines))
    problems = [Problem("listed-twice", path, f"lists {name} more than once") for name in counts if counts[name] > 1]
    return tuple(counts), problems if counts else [Problem("empty-list", path, "lists no videos")]


def read_video_list(path: Path) -> tuple[str, ...]:
    names, problems = inspect_video_list(path)
    raise_on_errors(problems)
    return names


def read_normalized_lines(root: Path, path: Path) -> list[str]:
    """Return the lines of the text file `path` of data set `root`, in the format that codebases expect."""
    lines = read_lines(path)
    if path.suffix == ".bundle":
        labels = root / "groundTruth"  # codebases open groundTruth/<line>
        return [line if os.path.isfile(labels / line) else f"{parse_video_name(line)}.txt" for line in lines]
    if path.parent == root and path.match("*mapping*.txt"):
        return [" ".join(line.split(maxsplit=1)) for line in lines]
    return lines


def list_split_names(root: Path) -> list[str]:
    matches = (re.fullmatch(r"(?:train|test)\.split(.+)\.bundle", path.name) for path in root.glob("splits/*"))
    return sorted({match[1] for match in matches if match})


def resolve_split_name(root: Path, split: int | str | None) -> str | None:
    """Return `split` if it is given, and otherwise the only split of `root`, or None if `root` has no splits."""
    if split is not None:
        return str(split)
    names = list_split_names(root)
    if len(names) > 1:
        raise SfgansError(f"{root} has the splits {format_truncated_list(names)}. Choose one with --split.")
    return next(iter(names), None)


def create_directory_split(root: Path, *, nested: bool = False) -> Split:
    """Return a split whose training list is every video in `root/features`, if that exists, or in `root`."""
    directory = root / "features" if (root / "features").is_dir() else root
    names = (str(path.relative_to(directory).with_suffix("")) for path in list_feature_files(directory, nested=nested))
    labels = directory.parent / "groundTruth"
    return Split(directory, tuple(names), (), origin=str(directory), labels=labels if labels.is_dir() else None)


def get_list_path(root: Path, part: str, split: int | str) -> Path:
    return root / "splits" / f"{part}.split{split}.bundle"


def read_split_part(root: Path, part: str, split: int | str) -> tuple[str, ...]:
    """Return the video names of `split`, where `part` is `train` or `test`."""
    path = get_list_path(root, part, split)
    if not root.is_dir():
        raise SfgansError(f"{root} is not a directory. Expected a data set, with splits/{path.name} in it.")
    if not path.exists():
        names = list_split_names(root)
        if names and str(split) not in names:
            raise SfgansError(f"{path} does not exist. The splits of {root} are: {format_truncated_list(names)}.")
        raise SfgansError(f"{path} does not exist.")
    return read_video_list(path)


def read_split(root: Path, split: int | str) -> Split:
    train, test = (read_split_part(root, part, split) for part in PARTS)
    return Split(root / "features", train, test, origin=f"Split {split} of {root}", labels=root / "groundTruth")


def read_labels(root: Path, video: str) -> list[str]:
    """Return the ground-truth label of each frame of `video`."""
    return intern_labels(read_label_file(root / "groundTruth" / f"{video}.txt"))


def read_label_file(path: Path) -> list[str]:
    if not os.path.lexists(path):
        raise DataError(Problem("missing-labels", path, "does not exist"))
    if labels := read_lines(path):
        return labels
    raise DataError(Problem("missing-labels", path, "contains no labels"))


class Layout:
    """The directory structure of a data set. This class implements MS-TCN's; an adapter subclasses it for another."""

    inputs: tuple[str, ...] = ("features", "groundTruth", "splits", "mapping.txt")
    """The entries of a data set's root that the codebase reads. Only these are staged in a run directory."""

    def split_names(self, root: Path) -> list[str]:
        return list_split_names(root)

    def read_split(self, root: Path, split: str) -> Split:
        return read_split(root, split)

    def read_labels(self, root: Path, video: str) -> list[str]:
        return read_labels(root, video)

    def read_truth(self, root: Path, split: str) -> dict[str, list[str]]:
        """Return the per-frame labels of each test video of `split`."""
        return {video: self.read_labels(root, video) for video in read_split_part(root, "test", split)}

    def features(self, root: Path, split: str) -> Path:
        return root / "features"

    def videos_to_segment(self, root: Path, split: str) -> list[Path]:
        """Return the feature files of the test videos of `split`, or all feature files if it has no test list."""
        directory = self.features(root, split)
        if not get_list_path(root, "test", split).exists():
            return list_feature_files(directory if directory.is_dir() else root)
        return [directory / f"{name}.npy" for name in read_split_part(root, "test", split)]

    def write_stand_ins(self, root: Path, split: str, videos: Sequence[Video], trained_on: Path) -> None:
        """Write the mapping, the lists and placeholder labels of a data set whose test videos are `videos`."""
        mapping = read_lines(trained_on / "mapping.txt")
        write_lines(root / "mapping.txt", mapping)
        for part in PARTS:
            write_lines(get_list_path(root, part, split), [f"{video.name}.txt" for video in videos])
        # Some codebases read labels in order to predict, and fail on a video with only background.
        label = next(line.split()[1] for line in mapping if line.split()[1] != "background")
        for video in videos:
            write_lines(root / "groundTruth" / f"{video.name}.txt", [label] * video.frames)
