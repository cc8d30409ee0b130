"""Feature files: one 2-d `.npy` array per video. Only this module converts the axis order."""

import contextlib
import hashlib
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import SfgansError
from .limits import MAX_DIM, MAX_FRAME_COUNT, MAX_VIDEO_COUNT
from .problems import DataError, Problem, collect_problems, raise_on_errors
from .readers.npy import Array as Array
from .readers.npy import check_features, open_features, read_header
from .text import read_lines

Shapes = Mapping[Path, tuple[int, ...]]

FINGERPRINT_DIMS = 32
SAMPLE_HASH_FRAMES = 16
LENGTH_TOLERANCE = 40
"""In frames. A stride of 30 adds up to 29, and extracted features can be a few longer or shorter than the labels."""
MAX_AXIS_VOTES = 20
"""The number of label files that are read to infer the axis order."""
LAYOUTS = "(D, T)", "(T, D)"


@dataclass(frozen=True)
class Video:
    """One video's features, on disk or in memory."""

    name: str
    source: Path | Array
    frames: int
    dim: int
    time_first: bool = False
    """Whether `source` is (T, D), and not the usual (D, T)."""

    @property
    def origin(self) -> str:
        """The path or name that identifies the video in messages."""
        return str(self.source) if isinstance(self.source, Path) else self.name

    def read(self) -> Array:
        """Return a (time, dim) view in the stored dtype. A file is memory-mapped, so only accessed pages are read."""
        stored = open_features(self.source) if isinstance(self.source, Path) else self.source
        frames = stored if self.time_first else stored.T
        if frames.shape != (self.frames, self.dim):
            raise SfgansError(f"{self.origin} changed its shape while it was in use. Run the command again.")
        return frames

    def compute_fingerprint(self) -> str:
        """Hash a subset of the dimensions, to detect a copy with another name, dtype or axis order."""
        return _hash_frames(self.read())

    def compute_sample_hash(self) -> str:
        """Hash the shape and a few frames. Weaker than the fingerprint, but fast for thousands of videos."""
        return _hash_frames(self.read()[self.frames // 2 :][:SAMPLE_HASH_FRAMES], f"{self.frames} {self.dim}")


def list_feature_files(directory: Path, *, nested: bool = False) -> list[Path]:
    """Return the `.npy` files in `directory`, except hidden ones such as macOS's `._video.npy`."""
    matches = directory.glob("**/*.npy" if nested else "*.npy")
    visible = (path for path in matches if not any(part.startswith(".") for part in path.parts[len(directory.parts) :]))
    paths = sorted(itertools.islice(visible, MAX_VIDEO_COUNT + 1))
    if not paths:
        message = "holds no .npy files" if directory.is_dir() else "is not a directory"
        raise DataError(Problem("no-features", directory, message))
    check_video_count(len(paths), directory)
    return paths


def check_video_count(video_count: int, origin: Path) -> None:
    if video_count > MAX_VIDEO_COUNT:
        raise DataError(Problem("too-large", origin, f"has over {MAX_VIDEO_COUNT:,} videos, which is the limit"))


def scan_videos(paths: Iterable[Path], dim: int | None = None, labels: Path | None = None) -> list[Video]:
    """Read the headers of one data set's files. `dim` is a model's feature size, and `labels` the label directory."""
    videos, problems = inspect_files(paths, dim, labels)
    raise_on_errors(problems)
    return videos


def inspect_files(paths: Iterable[Path], dim: int | None, labels: Path | None) -> tuple[list[Video], list[Problem]]:
    """Return the valid videos among `paths`, and the problems of the others."""
    problems: list[Problem] = []
    shapes = _read_shapes(paths, problems)
    if not shapes:
        return [], problems
    axis, is_ambiguous = _infer_feature_axis(shapes, dim, labels)
    feature_size = dim or _find_most_common_size(shapes, axis)[0]
    layout = f"{LAYOUTS[axis]} with D = {feature_size}"
    if is_ambiguous:
        message = f"has files whose shapes match both (D, T) and (T, D). They are read as {layout}"
        problems.append(Problem("unclear-axes", next(iter(shapes)).parent, message))
    videos = []
    for path, shape in shapes.items():
        with collect_problems(problems):
            if shape[axis] != feature_size:
                kind, reference = ("trained-size", "generator takes") if dim else ("feature-size", "other videos have")
                raise DataError(Problem(kind, path, f"has shape {shape}, but the {reference} {layout}"))
            videos.append(_check_limits(Video(path.stem, path, shape[1 - axis], feature_size, bool(axis))))
    return videos, problems


def create_in_memory_videos(arrays: Iterable[Array], prefix: str = "array") -> list[Video]:
    """Validate (D, T) `arrays`, and name each by `prefix` and its index."""
    videos: list[Video] = []
    for index, array in enumerate(map(np.asarray, arrays)):
        name = f"{prefix} {index}"
        check_features(array.shape, array.dtype, name)
        if videos and len(array) != videos[0].dim:
            message = f"has shape {array.shape}, but {videos[0].name} is (D, T) with D = {videos[0].dim}"
            raise DataError(Problem("feature-size", name, message))
        videos.append(_check_limits(Video(name, array, frames=array.shape[1], dim=array.shape[0])))
    return videos


def _read_shapes(paths: Iterable[Path], problems: list[Problem]) -> Shapes:
    shapes = {}
    for path in paths:
        with collect_problems(problems):
            shapes[path] = read_header(path).shape
    return shapes


def _infer_feature_axis(shapes: Shapes, dim: int | None, labels: Path | None) -> tuple[int, bool]:
    """Return the axis whose size the files share, and whether it is ambiguous. `labels` or `dim` break a tie."""
    (first_size, first_count), (_, second_count) = (_find_most_common_size(shapes, axis) for axis in (0, 1))
    is_ambiguous = min(first_count, second_count) > len(shapes) / 2
    sample = itertools.islice(shapes.items(), MAX_AXIS_VOTES)
    if is_ambiguous and labels and (votes := sum(_compute_axis_vote(labels, *item) for item in sample)):
        return int(votes > 0), False
    if dim is None:
        return int((second_count, first_size > MAX_DIM) > (first_count, False)), is_ambiguous
    if all(shape == (dim, dim) for shape in shapes.values()):  # only the directory's other files can disambiguate
        with contextlib.suppress(DataError):
            shapes = _read_shapes(list_feature_files(next(iter(shapes)).parent), problems=[])
    match_counts = [sum(shape[axis] == dim for shape in shapes.values()) for axis in (0, 1)]
    return int(match_counts[1] > match_counts[0]), False


def _find_most_common_size(shapes: Shapes, axis: int) -> tuple[int, int]:
    """Return the most common size of `axis`, and the number of files that have it."""
    return Counter(shape[axis] for shape in shapes.values()).most_common(1)[0]


def _compute_axis_vote(label_directory: Path, path: Path, shape: tuple[int, ...]) -> int:
    """Return 1 if the video's label count matches `shape[0]`, -1 if it matches `shape[1]`, and otherwise 0."""
    with contextlib.suppress(DataError):
        label_count = len(read_lines(label_directory / f"{path.stem}.txt"))
        first_error, second_error = (abs(size - label_count) for size in shape)
        if label_count and min(first_error, second_error) <= LENGTH_TOLERANCE:
            return int(np.sign(second_error - first_error))
    return 0


def _check_limits(video: Video) -> Video:
    if video.frames > MAX_FRAME_COUNT or video.dim > MAX_DIM:
        size = f"has {video.frames:,} frames of D = {video.dim:,}"
        limits = f"The limits are {MAX_FRAME_COUNT:,} frames and D = {MAX_DIM:,}"
        raise DataError(Problem("too-large", video.origin, f"{size}. {limits}"))
    return video


def _hash_frames(frames: Array, prefix: str = "") -> str:
    sample = frames[:, :: max(1, frames.shape[1] // FINGERPRINT_DIMS)]
    with np.errstate(over="ignore"):  # `scan_value_range` reports overflow
        return hashlib.sha256(prefix.encode() + sample.astype("<f4").tobytes()).hexdigest()[:16]
