"""Validation of a data set's values and labels before a command trains on it."""

from collections.abc import Iterable
from pathlib import Path

from ..cache import Cache
from ..errors import log
from ..utils.files import hash_values
from ..utils.progress import track_progress
from .check import find_format_problems
from .features import Video
from .labels import find_label_problems
from .layout import PARTS, Split, get_list_path
from .problems import KINDS, Problem, collect_problems, raise_on_errors, summarise_problems
from .readers.npy import get_file_signature, scan_value_range


def validate_split(split: Split, cache: Cache) -> None:
    validate_labels(split)
    validate_values(split.videos().values(), cache)


def validate_values(videos: Iterable[Video], cache: Cache) -> None:
    """Reject non-finite values. An entry in `cache`, keyed by the file signatures, records a successful scan."""
    paths = sorted({Path(video.origin).resolve() for video in videos})

    def scan_files(entry: Path) -> None:
        problems: list[Problem] = []
        with track_progress("Reading features", len(paths)) as advance:
            for path in paths:
                with collect_problems(problems):
                    scan_value_range(path)
                advance("")
        raise_on_errors(problems)
        entry.write_bytes(b"finite")

    cache.open_entry(hash_values("finite", [(path, get_file_signature(path)) for path in paths]), 0, scan_files).close()


def validate_labels(split: Split) -> None:
    """Reject labels at another frame rate, and warn about the label problems that only some codebases fail on."""
    if split.labels is None:
        return
    mapping = split.labels.with_name("mapping.txt")
    problems = find_label_problems(split.labels, split.videos(), mapping if mapping.exists() else None)
    raise_on_errors(problem for problem in problems if problem.kind == "frame-rate")
    for kind in dict.fromkeys(problem.kind for problem in problems):
        summary = summarise_problems(problem for problem in problems if problem.kind == kind)
        log.warning("%s %s", summary, KINDS[kind].effect)


def warn_about_list_formats(root: Path, split: str) -> None:
    """Warn about text format problems, for an in-place command, which reads the files without normalization."""
    for path in (*(get_list_path(root, part, split) for part in PARTS), root / "mapping.txt"):
        if problems := [problem for problem in find_format_problems(root, path) if problem.kind != "list-entry"]:
            log.warning("%s The command reads it as is, and may drop or misread a line.", summarise_problems(problems))
