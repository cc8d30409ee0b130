"""Measures the default's gain in F1@50 on six data sets, through `compare`. The same command resumes it.

python benchmarks/gain.py DATA --out DIR [--datasets A,B] [--device DEVICE] [--quick]

DATA holds the data sets in `DATASETS`. DIR gets a comparison for each, and `runs.csv` with every run.
"""

import argparse
import csv
import logging
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sfgans.adapters.builtin import command
from sfgans_core import SfgansError, compare
from sfgans_core.data.autocorrelation import measure_frame_change
from sfgans_core.data.layout import read_split
from sfgans_core.experiments.report.summary import METRICS, PRIMARY_METRIC, ComparisonSummary, Sample
from sfgans_core.experiments.results import Results
from sfgans_core.transforms.strength import select_strength

MIN_PAIR_COUNT = 8


@dataclass(frozen=True)
class Dataset:
    path: str
    split_count: int
    explored_splits: Sequence[str] = ("1", "2")
    """The splits on which the default and the decoder were tuned."""


DATASETS = {
    "gtea_scnn": Dataset("gtea_scnn/split{split}", 4),
    "breakfast_fv": Dataset("breakfast_fv", 4),
    "thumos14_i3d": Dataset("thumos14_i3d", 3, explored_splits=("1",)),
    "captaincook_omnivore": Dataset("captaincook_omnivore", 4),
    "50salads_accel": Dataset("50salads_accel", 5),
    "hapt_imu": Dataset("hapt_imu", 4),
}
FINE_TUNED = "gtea_scnn"


def has_default_noise(data_directory: Path, dataset: Dataset) -> bool:
    """Whether the default's strength is above 0 on any split."""
    for name in map(str, range(1, dataset.split_count + 1)):
        split = read_split(data_directory / dataset.path.replace("{split}", name), name)
        videos = split.videos()
        if select_strength(measure_frame_change([videos[video] for video in split.train]), lambda: None).strength:
            return True
    return False


def run_comparison(
    data_directory: Path, dataset: Dataset, output_directory: Path, device: str | None, *, quick: bool
) -> Results:
    arms, seed_count = ["original", "default"], math.ceil(MIN_PAIR_COUNT / dataset.split_count)
    if quick and not has_default_noise(data_directory, dataset):
        arms, seed_count = ["original"], 1
    data = data_directory / dataset.path
    return compare(data, output_directory, segmenter=command, arms=arms, seeds=seed_count, device=device, decode=True)


def select_unexplored(results: Results, dataset: Dataset) -> Results:
    return Results(results.setup, [run for run in results.runs if run.split not in dataset.explored_splits])


def get_columns(results: Results) -> dict[str, tuple[Sample, str]]:
    """Each column's sample and metric."""
    summary = ComparisonSummary(results)
    original = summary.scores[0]
    gain = summary.scores[-1].subtract_baseline(original)  # Under --quick, the original arm may be the only one.
    return {
        "Original F1@50": (original, PRIMARY_METRIC),
        "Default less original, F1@50": (gain, PRIMARY_METRIC),
        "Default less original, Acc": (gain, "acc"),
        "Decoding the original, F1@50": (summary.decoding_gains[0], PRIMARY_METRIC),
    }


def format_table(comparisons: Mapping[str, Results]) -> Iterator[str]:
    """Markdown lines. A cell is a mean and its standard error; a mean over data sets takes them as independent."""
    columns = {name: get_columns(results) for name, results in comparisons.items()}
    headers = ["Data", "Pairs", *next(iter(columns.values()))]
    yield f"| {' | '.join(headers)} |\n|{'---|' * len(headers)}"
    groups = {f"`{name}`": [name] for name in columns}
    if len(columns) == len(DATASETS):
        groups[f"Mean without `{FINE_TUNED}`"] = [name for name in columns if name != FINE_TUNED]
        groups["Mean of all"] = list(columns)
    for title, names in groups.items():
        differences = [sample for name in names for sample in ComparisonSummary(comparisons[name]).differences]
        cells = [title, str(sum(len(sample.values) for sample in differences))]
        for index, header in enumerate(headers[2:]):
            estimates = [sample.estimate_metric(metric) for sample, metric in (columns[name][header] for name in names)]
            mean = np.mean([estimate.mean if estimate else math.nan for estimate in estimates])
            errors = [estimate.standard_error if estimate else None for estimate in estimates]
            error = np.linalg.norm(np.array(errors, dtype=float)) / len(names)
            cells.append(f"{mean:{'+' if index else ''}.1f} ± {error:.1f}")
        yield f"| {' | '.join(cells)} |"


def write_runs(comparisons: Mapping[str, Results], path: Path) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["data", "arm", "split", "seed", "status", "strength", *METRICS, f"decoded_{PRIMARY_METRIC}"])
        for name, results in comparisons.items():
            for run in results.runs:
                scores = [*map(run.scores.get, METRICS), run.decoded_scores.get(PRIMARY_METRIC)]
                rounded = [None if score is None else round(score, 2) for score in scores]
                writer.writerow([name, run.arm, run.split, run.seed, run.status, run.strength, *rounded])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--datasets", type=lambda text: text.split(","), default=list(DATASETS))
    parser.add_argument("--device")
    parser.add_argument(
        "--quick",
        action="store_true",
        help="where the default adds no noise, and so equals the original arm, train only that arm, with one seed",
    )
    args = parser.parse_args()
    if unknown := set(args.datasets) - set(DATASETS):
        parser.error(f"--datasets has {', '.join(sorted(unknown))}. Expected some of: {', '.join(DATASETS)}.")
    logging.basicConfig(level=logging.INFO, format="sfgans: %(message)s")

    comparisons = {
        name: run_comparison(args.data, DATASETS[name], args.out / name, args.device, quick=args.quick)
        for name in args.datasets
    }
    write_runs(comparisons, args.out / "runs.csv")
    unexplored = {name: select_unexplored(results, DATASETS[name]) for name, results in comparisons.items()}
    for title, table in (("All splits", comparisons), ("Unexplored splits", unexplored)):
        print(f"\n{title}\n", *format_table(table), sep="\n")
    sys.exit(any(results.has_errors for results in comparisons.values()))


if __name__ == "__main__":
    try:
        main()
    except SfgansError as error:
        sys.exit(f"Error: {error}")
