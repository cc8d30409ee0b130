"""Groups a comparison's runs by arm, and pairs them with the baseline's runs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from ...evaluation.statistics import SCORE_TOLERANCE, Estimate, estimate_mean
from ..results import Result, Results

METRICS = {"acc": "Acc", "edit": "Edit", "f1@10": "F1@10", "f1@25": "F1@25", "f1@50": "F1@50", "f1_macro": "F1-macro"}
PRIMARY_METRIC = "f1@50"


@dataclass(frozen=True)
class Sample:
    """An arm's scores, or its differences from a baseline."""

    arm: str
    planned: list[tuple[str, int]]
    """Every requested (split, seed)."""
    values: dict[tuple[str, int], Mapping[str, float]]
    """The metrics of each (split, seed) that has finished."""

    @property
    def missing_splits(self) -> list[str]:
        finished_splits = {split for split, _ in self.values}
        return remove_duplicates(split for split, _ in self.planned if split not in finished_splits)

    @property
    def is_all_zero(self) -> bool:
        return all(abs(scores[metric]) < SCORE_TOLERANCE for scores in self.values.values() for metric in METRICS)

    def estimate_metric(self, metric: str) -> Estimate | None:
        by_split = group_by_key((split, scores[metric]) for (split, _), scores in self.values.items())
        return estimate_mean(by_split.values()) if by_split else None

    def select_split(self, split: str) -> "Sample":
        planned = [key for key in self.planned if key[0] == split]
        return Sample(self.arm, planned, {key: self.values[key] for key in planned if key in self.values})

    def subtract_baseline(self, baseline: "Sample") -> "Sample":
        differences: dict[tuple[str, int], Mapping[str, float]] = {}
        for key, scores in self.values.items():
            if baseline_scores := baseline.values.get(key):
                differences[key] = {metric: scores[metric] - baseline_scores[metric] for metric in METRICS}
        return Sample(self.arm, self.planned, differences)


class ComparisonSummary:
    def __init__(self, results: Results) -> None:
        self.setup, self.runs = results.setup, results.runs
        self.finished_runs = [run for run in self.runs if run.status == "finished"]
        self.unfinished_runs = [run for run in self.runs if run.status != "finished"]
        self.splits = remove_duplicates(run.split for run in self.runs)
        self.seeds = sorted({run.seed for run in self.runs})
        self.uses_generator = any(run.generator for run in self.finished_runs)

        # The order depends only on the names, so that the conclusion is never selected by score.
        self.arms = sorted(remove_duplicates(run.arm for run in self.runs), key=lambda arm: arm != "original")
        self.arms[1:] = sorted(self.arms[1:], key=lambda arm: arm != "default")
        self.baseline = self.arms[0]
        self.scores = [self._create_sample(arm, lambda run: run.scores) for arm in self.arms]
        self.differences = [sample.subtract_baseline(self.scores[0]) for sample in self.scores[1:]]
        self.primary_sample = (self.differences or self.scores)[0]

        # Decoded scores are compared only with the same run's undecoded scores, never across arms.
        decoded_scores = [self._create_sample(arm, lambda run: run.decoded_scores) for arm in self.arms]
        self.decoded_scores = decoded_scores if results.has_decoding else []
        self.decoding_gains = list(map(Sample.subtract_baseline, self.decoded_scores, self.scores))
        self.decoding_failures = [run for run in self.runs if run.decoding_error]

    def _create_sample(self, arm: str, get_scores: Callable[[Result], Mapping[str, float]]) -> Sample:
        scores = {(run.split, run.seed): get_scores(run) for run in self.runs if run.arm == arm}
        return Sample(arm, list(scores), {key: metrics for key, metrics in scores.items() if metrics})


def remove_duplicates(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))


def group_by_key[Key, Value](pairs: Iterable[tuple[Key, Value]]) -> dict[Key, list[Value]]:
    groups: dict[Key, list[Value]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups
