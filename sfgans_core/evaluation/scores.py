"""Frame accuracy, Edit, F1@k and F1-macro of a set of segmentations."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..data.features import Array
from ..data.layout import Layout
from ..errors import SfgansError
from ..utils.formatting import format_count
from .convention import Convention
from .predictions import Pair, check_labels, has_valid_length, read_pairs
from .segments import compute_edit_similarity, count_true_positives, find_segments

IOU_THRESHOLDS = (0.1, 0.25, 0.5)
MSTCN = Convention()
MSTCN_LAYOUT = Layout()


@dataclass(frozen=True)
class Scores:
    """In percent, except `videos`, which is a count."""

    acc: float
    edit: float
    f1_10: float
    f1_25: float
    f1_50: float
    f1_macro: float
    videos: int

    def as_dict(self) -> dict[str, float]:
        keys = "acc", "edit", "f1@10", "f1@25", "f1@50", "f1_macro", "videos"
        return dict(zip(keys, astuple(self), strict=True))

    def describe(self) -> str:
        return (
            f"Acc {self.acc:.2f}  Edit {self.edit:.2f}  F1@10 {self.f1_10:.2f}  F1@25 {self.f1_25:.2f}  "
            f"F1@50 {self.f1_50:.2f}  F1-macro {self.f1_macro:.2f}  ({format_count(self.videos, 'video')})"
        )


def score(
    data: str | Path,
    predictions: str | Path,
    split: int | str,
    *,
    convention: Convention = MSTCN,
    background: Sequence[str] | None = None,
    layout: Layout = MSTCN_LAYOUT,
) -> Scores:
    """Score a directory of prediction files on a split's test videos.

    `background` replaces the convention's labels; an empty sequence means that there are none.
    `layout` locates the test videos' labels in `data`.
    """
    root, directory = Path(data), Path(predictions)
    pairs = read_pairs(root, directory, str(split), convention, layout)
    check_labels(root, directory, pairs, background or ())
    if background is not None:
        convention = replace(convention, background=tuple(background))
    stride = convention.strides.get(root.absolute().name, 1)
    return score_labels(((truth[::stride], predicted[::stride]) for truth, predicted in pairs.values()), convention)


def score_labels(pairs: Iterable[Pair], convention: Convention = MSTCN) -> Scores:
    """Score one (true labels, predicted labels) pair for each video."""
    pairs = list(pairs)
    if not pairs:
        raise SfgansError("There are no videos to score.")
    for index, pair in enumerate(pairs):
        if not has_valid_length(pair, convention):
            raise SfgansError(f"Video {index} has {len(pair[0])} labels, but {len(pair[1])} predicted frames.")

    labels = sorted(set(convention.background).union(*(sequence for pair in pairs for sequence in pair)))
    label_ids = {label: index for index, label in enumerate(labels)}
    counts = [_count_matches(pair, label_ids, convention) for pair in pairs]
    groups = [[video] for video in counts] if convention.per_video else [counts]
    metrics = 100 * np.mean([_compute_pooled_metrics(group) for group in groups], axis=0)
    acc, edit, f1_10, f1_25, f1_50, f1_macro = metrics.tolist()
    return Scores(acc, edit, f1_10, f1_25, f1_50, f1_macro, videos=len(pairs))


class _VideoCounts(NamedTuple):
    """One video's contribution to the metrics. F1 is twice the true positives over the true and predicted totals."""

    correct_count: int
    frame_count: int
    edit: float
    segment_true_positives: Array
    segment_count: int
    class_true_positives: Array
    class_frame_counts: Array


def _count_matches(pair: Pair, label_ids: dict[str, int], convention: Convention) -> _VideoCounts:
    truth, predicted = (np.fromiter(map(label_ids.__getitem__, sequence), np.intp, len(sequence)) for sequence in pair)
    background = [label_ids[label] for label in convention.background]
    if convention.cuts_truth:
        truth = truth[: len(predicted)]
    # As in the codebases, segments keep a prediction's extra frames, and frame scores drop them.
    segments = [find_segments(ids, background, convention.last_segment_ends_early) for ids in (truth, predicted)]
    truth, predicted = truth[: len(predicted)], predicted[: len(truth)]
    correct = truth == predicted
    counted = correct if convention.background_in_accuracy else correct[~np.isin(truth, background)]
    return _VideoCounts(
        correct_count=int(counted.sum()),
        frame_count=len(counted),
        edit=compute_edit_similarity(*segments),
        segment_true_positives=np.array(count_true_positives(segments[0], segments[1], IOU_THRESHOLDS)),
        segment_count=sum(map(len, segments)),
        class_true_positives=np.bincount(truth[correct], minlength=len(label_ids)),
        class_frame_counts=np.bincount(np.append(truth, predicted), minlength=len(label_ids)),
    )


def _compute_pooled_metrics(videos: list[_VideoCounts]) -> list[float]:
    """Return accuracy, Edit, each F1@k and F1-macro, pooled over `videos`, as fractions."""
    total = _VideoCounts._make(sum(values) for values in zip(*videos, strict=True))
    is_present = total.class_frame_counts > 0
    return [
        total.correct_count / max(total.frame_count, 1),
        total.edit / len(videos),
        *(2 * total.segment_true_positives / max(total.segment_count, 1)),
        np.mean(2 * total.class_true_positives[is_present] / total.class_frame_counts[is_present]),
    ]
