"""Timelines of the ground-truth and predicted segments of example test videos."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, groupby
from pathlib import Path

from matplotlib import colormaps
from matplotlib.colors import to_hex

from ...errors import SfgansError
from ...evaluation.predictions import find_prediction_files, read_prediction
from ..results import Result
from .summary import ComparisonSummary, remove_duplicates

GroundTruthReader = Callable[[str], Mapping[str, Sequence[str]]]
"""Takes a split name, and returns the labels of each of its test videos."""

MAX_SPLIT_COUNT = 4
BACKGROUND_COLOURS = {"background": "#e4e6ea"}
# Saturated colours come first. Entries 14 and 15 are greys, which are too close to the background colour.
PALETTE = [("tab20", index) for index in (*range(0, 20, 2), *range(1, 20, 2)) if index not in (14, 15)]
PALETTE += [("tab20b", index) for start in range(4) for index in range(start, 20, 4)]


@dataclass(frozen=True)
class Timeline:
    name: str
    labels: Sequence[str] = ()
    error: str | None = None

    def create_svg_paths(self) -> dict[str, str]:
        """Return an SVG path for each label. A frame is a 1x1 square."""
        paths, start = dict.fromkeys(self.labels, ""), 0
        for label, frames in groupby(self.labels):
            length = len(list(frames))
            paths[label] += f"M{start} 0h{length}v1h-{length}z"
            start += length
        return paths


@dataclass(frozen=True)
class ExampleVideo:
    split: str
    seed: int
    video: str = ""
    timelines: Sequence[Timeline] = ()
    """The first is the ground truth."""
    error: str | None = None

    @property
    def labels(self) -> list[str]:
        return remove_duplicates(label for timeline in self.timelines for label in timeline.labels)


def select_examples(summary: ComparisonSummary, root: Path, read_truth: GroundTruthReader) -> Iterator[ExampleVideo]:
    """Yield each split's first test video by name, at the lowest seed at which the most arms finished."""
    for split in remove_duplicates(run.split for run in summary.finished_runs)[:MAX_SPLIT_COUNT]:
        arm_counts = Counter(run.seed for run in summary.finished_runs if run.split == split)
        seed = max(sorted(arm_counts), key=arm_counts.__getitem__)
        try:
            video, labels = min(read_truth(split).items())
        except (SfgansError, OSError) as error:
            yield ExampleVideo(split, seed, error=str(error))
            continue
        runs = {run.arm: run for run in summary.runs if (run.split, run.seed) == (split, seed)}
        predicted = [_read_timeline(runs[arm], root, video) for arm in summary.arms if arm in runs]
        yield ExampleVideo(split, seed, video, [Timeline("Truth", labels), *predicted])


def _read_timeline(run: Result, root: Path, video: str) -> Timeline:
    if run.status != "finished":
        return Timeline(run.arm, error="This run failed." if run.status == "failed" else "This run is pending.")
    if run.predictions is None:
        return Timeline(run.arm, error="This run kept no predictions.")
    if not (files := find_prediction_files(root / run.predictions, video)):
        return Timeline(run.arm, error=f"{root / run.predictions} has no prediction for {video}.")
    try:
        labels = read_prediction(files[0])
    except (SfgansError, OSError) as error:
        return Timeline(run.arm, error=str(error))
    return Timeline(run.arm, labels, error=None if labels else f"The prediction file {files[0]} is empty.")


def assign_label_colours(examples: Sequence[ExampleVideo]) -> dict[str, str]:
    labels = (label for example in examples for label in example.labels if label not in BACKGROUND_COLOURS)
    colours = [to_hex(colormaps[name](index)) for name, index in PALETTE]
    return dict(zip(remove_duplicates(labels), cycle(colours))) | BACKGROUND_COLOURS
