"""The report's sentences: the conclusion, the sample size, the warnings and the methods paragraph."""

import shlex
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from ...evaluation.statistics import VarianceSource
from ...utils.formatting import format_count
from .formatting import format_list, format_named_list, format_signed
from .summary import METRICS, PRIMARY_METRIC, ComparisonSummary, Sample, group_by_key, remove_duplicates

METRIC_TITLE = METRICS[PRIMARY_METRIC]
INTERVAL_DESCRIPTIONS = {
    VarianceSource.SEEDS: "a t interval over the seeds of one split",
    VarianceSource.SPLITS: "a t interval on the split means, which treats splits as a random effect and "
    "covers the variation between splits and between seeds",
}
DECODING_SCOPE = (
    "Every arm's predictions were also decoded, with priors from all frame labels of the split's training videos. "
    "The answer and the differences between arms use the undecoded scores."
)
NO_INTERVAL_REASONS = {
    VarianceSource.SINGLE: "one pair cannot show how much of that is chance",
    VarianceSource.CONSTANT: "that difference shows no variance to base an interval on",
}


def format_conclusion(summary: ComparisonSummary) -> str:
    sample, arm, baseline = summary.primary_sample, summary.primary_sample.arm, summary.baseline
    if not summary.differences:
        return _format_single_arm_conclusion(sample)
    if not (estimate := sample.estimate_metric(PRIMARY_METRIC)):
        return f"No answer: {arm} and {baseline} have not both finished on any split and seed."
    if sample.is_all_zero:
        return f"No difference: {arm} and {baseline} have identical scores, run for run."
    difference = f"{format_signed(estimate.mean)} {METRIC_TITLE}"
    if estimate.interval is None:
        return f"No verdict: {arm} differs from {baseline} by {difference}, but {NO_INTERVAL_REASONS[estimate.spread]}."
    difference += " (95% interval {} to {})".format(*map(format_signed, estimate.interval))
    if not estimate.excludes_zero:
        return f"No detectable difference between {arm} and {baseline}: {difference}."
    return f"The {arm} arm is {'better' if estimate.mean > 0 else 'worse'} than {baseline}: {difference}."


def _format_single_arm_conclusion(sample: Sample) -> str:
    if not (estimate := sample.estimate_metric(PRIMARY_METRIC)):
        return f"No answer: no run of {sample.arm} has finished."
    score = f"{estimate.mean:.1f} {METRIC_TITLE}"
    if estimate.interval:  # A score is a percentage, and a t interval on few splits can exceed its range.
        score += f" (95% interval {max(estimate.interval[0], 0):.1f} to {min(estimate.interval[1], 100):.1f})"
    return f"The {sample.arm} arm scores {score}, with no other arm to compare it with."


def describe_sample_size(summary: ComparisonSummary) -> str:
    sample = summary.primary_sample
    planned = format_count(len(sample.planned), "pair" if summary.differences else "run")
    grid = f"{format_count(len(summary.splits), 'split')} and {format_count(len(summary.seeds), 'seed')}"
    if len(sample.values) == len(sample.planned):
        return f"This rests on {planned}, from {grid}."
    return f"This rests on {len(sample.values)} of the {planned} planned for {grid}."


def list_warnings(summary: ComparisonSummary) -> Iterator[str]:
    """Yield the warnings that every output format must show with the scores."""
    if counts := Counter(run.status for run in summary.unfinished_runs):
        phrases = {"failed": "failed", "pending": "is pending" if counts["pending"] == 1 else "are pending"}
        states = format_list(f"{counts[status]} {phrase}" for status, phrase in phrases.items() if counts[status])
        suffix = "; the figures use the rest" if summary.finished_runs else ""
        yield f"Of {format_count(len(summary.runs), 'run')}, {states}{suffix}."
    if summary.decoding_failures:
        finished = format_count(len(summary.finished_runs), "finished run")
        yield f"Of {finished}, {len(summary.decoding_failures)} could not be decoded; decoded scores omit them."
    yield from _describe_missing_splits(summary)
    if VarianceSource.SEEDS in (arms := _group_arms_by_spread(summary)):
        scope = _format_arm_scope(arms, VarianceSource.SEEDS)
        yield f"With one split, the intervals{scope} cover only the variation between seeds, not between splits."
    yield from remove_duplicates(caveat for run in summary.finished_runs for caveat in run.caveats)


def _describe_missing_splits(summary: ComparisonSummary) -> Iterator[str]:
    unscored_splits = {sample.arm: sample.missing_splits for sample in summary.scores}
    unpaired = [sample for sample in summary.differences if sample.missing_splits != unscored_splits[sample.arm]]
    for noun, samples in (("figures", summary.scores), ("differences", unpaired)):
        incomplete = [sample for sample in samples if sample.values and sample.missing_splits]
        for splits, arms in group_by_key((tuple(sample.missing_splits), sample.arm) for sample in incomplete).items():
            yield f"The {noun} of {format_list(arms)} leave out {format_named_list('split', splits)}."


def describe_interval_limits(summary: ComparisonSummary) -> str:
    excluded = "another data set"
    if VarianceSource.SEEDS in _group_arms_by_spread(summary) and summary.uses_generator:
        excluded += " or another fit of the generator on one split"
    return (
        "An interval treats runs and splits as independent, although splits may share training data. It does not "
        f"cover {excluded}, and is not adjusted for the number of arms and metrics."
    )


def describe_interval_methods(summary: ComparisonSummary) -> list[str]:
    arms = _group_arms_by_spread(summary)
    return [f"Each 95% interval{_format_arm_scope(arms, key)} is {INTERVAL_DESCRIPTIONS[key]}." for key in arms]


def _group_arms_by_spread(summary: ComparisonSummary) -> dict[VarianceSource, list[str]]:
    """Group the arms that have an interval for `PRIMARY_METRIC` by the source of its variance."""
    estimates = {sample.arm: sample.estimate_metric(PRIMARY_METRIC) for sample in summary.differences or summary.scores}
    return group_by_key((estimate.spread, arm) for arm, estimate in estimates.items() if estimate and estimate.interval)


def _format_arm_scope(arms_by_spread: dict[VarianceSource, list[str]], spread: VarianceSource) -> str:
    return f" for {format_list(arms_by_spread[spread])}" if len(arms_by_spread) > 1 else ""


def describe_features(summary: ComparisonSummary, arm: str) -> str:
    """Describe the input features of `arm`, by split if they differ between its runs."""
    groups = group_by_key((run.features, run.split) for run in summary.finished_runs if run.arm == arm and run.features)
    if len(groups) <= 1:
        return next(iter(groups), "no finished run").rstrip(".")
    return "; ".join(
        f"{description.rstrip('.')} on {format_named_list('split', remove_duplicates(splits))}"
        for description, splits in groups.items()
    )


def describe_segmenter(summary: ComparisonSummary) -> str:
    setup = summary.setup
    if not setup.command:
        return "the MS-TCN++ (Li et al., TPAMI 2020) built into SFGANS"
    adapters = remove_duplicates(run.adapter for run in summary.runs if run.adapter) or [setup.adapter or "given"]
    return f"the {format_list(adapters)} codebase ({shlex.join(setup.command)})"


def get_dataset_name(summary: ComparisonSummary) -> str:
    """Return the last components of `setup.data`. Its parent directories do not belong in a publication."""
    parts = Path(summary.setup.data).parts
    end = next((index for index, part in enumerate(parts) if "{split}" in part), len(parts))
    return Path(*parts[max(end - 1, 0) :]).as_posix()


def format_methods(summary: ComparisonSummary) -> str:
    return " ".join([*_describe_training(summary), *_describe_analysis(summary), *list_warnings(summary)])


def _describe_training(summary: ComparisonSummary) -> Iterator[str]:
    setup = summary.setup
    epochs = "as many epochs as that command sets" if setup.epochs is None else format_count(setup.epochs, "epoch")
    splits, seeds = format_named_list("split", summary.splits), format_named_list("seed", summary.seeds)
    segmenter, dataset = describe_segmenter(summary), get_dataset_name(summary)
    yield f"We trained {segmenter} on {splits} of {dataset}, for {epochs}, with {seeds}."
    if setup.overrides:
        yield f"We set {format_list(f'{name}={value}' for name, value in setup.overrides.items())}."
    yield (
        f"SFGANS {version('sfgans')} supplied the features, and scored the last epoch on each split's test videos by "
        "the conventions of MS-TCN (Abu Farha and Gall, CVPR 2019)."
    )
    arms = format_list(f"{arm} ({describe_features(summary, arm)})" for arm in summary.arms)
    yield f"The arms, by their input features, were {arms}." if summary.differences else f"The only arm was {arms}."
    if summary.uses_generator:
        generator = f"one generator ({setup.arch} architecture)" if setup.arch else "one generator"
        videos = "all videos, test videos included" if setup.all_data else "that split's training videos"
        steps = f", for at most {format_count(setup.steps, 'step')}" if setup.steps else ""
        protocol = ", under the SFGANS paper's protocol" if setup.protocol else ""
        fit = f"was fitted without labels on {videos}{steps}{protocol}"
        yield f"For each split, {generator} {fit}, and served every seed."


def _describe_analysis(summary: ComparisonSummary) -> Iterator[str]:
    yield "Scores are averaged over seeds within each split, and then over splits with equal weight."
    if summary.differences:
        yield f"Differences from {summary.baseline} pair the runs that share a split and a seed."
    if summary.decoded_scores:
        yield (
            "Decoded scores follow segmental Viterbi decoding of each run's predicted labels, with priors from the "
            "split's training labels; differences between arms use the undecoded scores."
        )
    if sentences := describe_interval_methods(summary):
        yield from sentences
        yield describe_interval_limits(summary)
