"""Relative error on test videos at horizons 1, 4 and 10, compared with ridge regression's.

python benchmarks/prediction.py DATA [--sets gtea,salads] [--splits 1,2] [--arch A] [--objective O] [--generator FILE]

DATA holds `gtea_scnn/splitK` and `50salads_accel`. The status is 1 if any error is over 1.01 times ridge's.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sfgans_core import fit, load_generator
from sfgans_core.data.features import Array
from sfgans_core.data.layout import read_split

DATASETS = {"gtea": ("gtea_scnn/split{split}", 4), "salads": ("50salads_accel", 5)}
"""Each data set's root under DATA, and how many splits it has."""
HORIZONS = (1, 4, 10)
WINDOW = 20
PENALTIES = (300, 1000, 3000, 10_000, 30_000, 100_000)
MAX_ERROR_RATIO = 1.01


def stack_windows(video: Array) -> Array:
    """(time, dim) -> (time, dim * WINDOW). Frames before the start repeat frame 0."""
    padded = np.pad(video, ((WINDOW - 1, 0), (0, 0)), mode="edge")
    return sliding_window_view(padded, WINDOW, axis=0).reshape(len(video), -1)


def compute_squared_error(videos: list[Array], predictions: list[Array], horizon: int) -> float:
    pairs = zip(videos, predictions, strict=True)
    return sum(float(np.square(predicted[:-horizon] - video[horizon:]).sum()) for video, predicted in pairs)


def compute_relative_error(videos: list[Array], predictions: list[Array], horizon: int) -> float:
    return compute_squared_error(videos, predictions, horizon) / compute_squared_error(videos, videos, horizon)


def compute_ridge_errors(train: list[Array], test: list[Array]) -> list[float]:
    """From the flattened window to the change, with the penalty selected on the last fifth of `train`."""
    boundary = len(train) * 4 // 5
    parts = [np.concatenate([stack_windows(video) for video in part]) for part in (train[:boundary], train[boundary:])]
    grams = [inputs.T @ inputs for inputs in parts]
    eye = np.eye(len(grams[0]))

    def compute_moments(videos: list[Array], gram: Array, horizon: int) -> tuple[Array, Array]:
        final_windows = np.concatenate([stack_windows(video)[-horizon:] for video in videos])
        cross = sum(stack_windows(video)[:-horizon].T @ (video[horizon:] - video[:-horizon]) for video in videos)
        return gram - final_windows.T @ final_windows, np.asarray(cross)

    def evaluate_ridge(videos: list[Array], gram: Array, cross: Array, horizon: int) -> float:
        weights = np.linalg.solve(gram, cross)
        return compute_relative_error(videos, [video + stack_windows(video) @ weights for video in videos], horizon)

    errors = []
    for horizon in HORIZONS:
        gram, cross = compute_moments(train[:boundary], grams[0], horizon)
        _, penalty = min(
            (evaluate_ridge(train[boundary:], gram + candidate * eye, cross, horizon), candidate)
            for candidate in PENALTIES
        )
        last_gram, last_cross = compute_moments(train[boundary:], grams[1], horizon)
        errors.append(evaluate_ridge(test, gram + last_gram + penalty * eye, cross + last_cross, horizon))
    return errors


def compare_with_ridge(root: Path, split: int, args: argparse.Namespace) -> tuple[list[float], list[float], float]:
    """The generator's errors, ridge regression's, and the seconds that the fit took."""
    start_time = time.perf_counter()
    if args.generator:
        generator = load_generator(args.generator, args.device, args.precision)
    else:
        options = {name: getattr(args, name) for name in ("arch", "objective", "steps", "seed", "device", "precision")}
        generator = fit(root, split, **options)
    seconds = time.perf_counter() - start_time

    resolved_split = read_split(root, split)
    videos = resolved_split.videos()
    train, test = (
        [videos[name].read().astype(np.float64) for name in names]
        for names in (resolved_split.train, resolved_split.test)
    )
    frames = np.concatenate(train)
    mean, scale = frames.mean(0), frames.std(0)

    def standardise_arrays(arrays: list[Array]) -> list[Array]:
        return [(array - mean) / scale for array in arrays]

    errors = []
    for horizon in HORIZONS:
        encoded = [generator.encode(video.T, horizon).T for video in test]
        errors.append(compute_relative_error(standardise_arrays(test), standardise_arrays(encoded), horizon))
    return errors, compute_ridge_errors(standardise_arrays(train), standardise_arrays(test)), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", default=",".join(DATASETS))
    parser.add_argument("--splits", help="default: all")
    parser.add_argument("--generator", type=Path, help="measure this file, on the one split that it was fitted for")
    parser.add_argument("--arch")
    parser.add_argument("--objective")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device")
    parser.add_argument("--precision", default="auto")
    args = parser.parse_args()
    cases = [
        (name, split)
        for name in args.sets.split(",")
        for split in range(1, DATASETS[name][1] + 1)
        if not args.splits or str(split) in args.splits.split(",")
    ]
    if args.generator and len(cases) != 1:
        parser.error("a generator belongs to one split: give one of --sets and one of --splits")

    print(f"{'set':8}{'split':>5}  {'generator':19}{'ridge':19}{'ratio':19}{'fit':>5}   at horizons {HORIZONS}")
    worst = 0.0
    for name, split in cases:
        errors, ridge, seconds = compare_with_ridge(args.data / DATASETS[name][0].format(split=split), split, args)
        ratios = [generator_error / ridge_error for generator_error, ridge_error in zip(errors, ridge, strict=True)]
        worst = max(worst, *ratios)
        cells = "  ".join(" ".join(f"{value:.3f}" for value in row) for row in (errors, ridge, ratios))
        print(f"{name:8}{split:5}  {cells}  {seconds:3.0f} s", flush=True)
    print(f"The worst ratio is {worst:.3f}, and the limit {MAX_ERROR_RATIO}.")
    sys.exit(worst > MAX_ERROR_RATIO)


if __name__ == "__main__":
    main()
