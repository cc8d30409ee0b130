"""Times `sfgans decode` on synthetic labels of Breakfast's size, and the decoder on ever longer videos.

python benchmarks/decoding.py [--videos N] [--median-duration FRAMES]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from sfgans_core import write_lines
from sfgans_core.data.features import Array
from sfgans_core.data.layout import get_list_path
from sfgans_core.evaluation.priors import estimate_priors
from sfgans_core.evaluation.viterbi import decode_labels

VIDEO_COUNT, FRAMES_PER_VIDEO, CLASS_COUNT = 1712, 2100, 48
TRAINING_VIDEO_COUNT = 1460
MEDIAN_DURATION = 170
"""With a log deviation of 1, a video has about seven segments."""
SCALING_FRAME_COUNTS = (10_000, 40_000, 160_000, 640_000)
CLASS_NAMES = np.array([f"action_{index}" for index in range(CLASS_COUNT)])


def generate_truth(rng: np.random.Generator, frame_count: int, median_duration: int = MEDIAN_DURATION) -> Array:
    """Class indices in segments of log-normal duration."""
    durations = np.ceil(rng.lognormal(np.log(median_duration), 1, frame_count // median_duration + 20)).astype(int)
    return np.resize(np.repeat(rng.integers(CLASS_COUNT, size=len(durations)), durations), frame_count)


def generate_oversegmented(rng: np.random.Generator, frame_count: int) -> Array:
    """Return the ground truth, with one wrong segment of up to 30 frames per 100 frames."""
    frames = generate_truth(rng, frame_count)
    for start in rng.integers(frame_count, size=frame_count // 100):
        frames[start : start + rng.integers(1, 31)] = rng.integers(CLASS_COUNT)
    return frames


def generate_flickering(rng: np.random.Generator, frame_count: int) -> Array:
    """Return labels that change at every frame."""
    return rng.integers(1, CLASS_COUNT, frame_count).cumsum() % CLASS_COUNT


Predictor = Callable[[np.random.Generator, int], Array]
PREDICTORS: dict[str, Predictor] = {"over-segmented": generate_oversegmented, "flickering": generate_flickering}


def measure_command(predictor: Predictor, video_count: int, median_duration: int) -> float:
    """Return the wall-clock seconds of `sfgans decode`, including its start-up, reading and writing."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as temporary_directory:
        data, predictions, out = (Path(temporary_directory, name) for name in ("data", "predictions", "decoded"))
        training_videos = [f"train_{index}" for index in range(TRAINING_VIDEO_COUNT)]
        test_videos = [f"test_{index}" for index in range(video_count)]
        write_lines(get_list_path(data, "train", 1), training_videos)
        write_lines(get_list_path(data, "test", 1), test_videos)
        for video in training_videos:
            truth = generate_truth(rng, FRAMES_PER_VIDEO, median_duration)
            write_lines(data / "groundTruth" / f"{video}.txt", CLASS_NAMES[truth].tolist())
        for video in test_videos:
            write_lines(predictions / video, CLASS_NAMES[predictor(rng, FRAMES_PER_VIDEO)].tolist())
        arguments = ["decode", str(data), str(predictions), "--split", "1", "--out", str(out)]
        start_time = time.perf_counter()
        subprocess.run([sys.executable, "-m", "sfgans.cli", *arguments], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start_time


def measure_scaling(predictor: Predictor) -> list[float]:
    """Return the decoder's CPU microseconds per frame, for one video of each of `SCALING_FRAME_COUNTS`."""
    rng = np.random.default_rng(0)
    priors = estimate_priors(CLASS_NAMES[generate_truth(rng, FRAMES_PER_VIDEO)].tolist() for _ in range(200))
    microseconds = []
    for frame_count in SCALING_FRAME_COUNTS:
        labels = CLASS_NAMES[predictor(rng, frame_count)].tolist()
        start_time = time.process_time()
        decode_labels(labels, priors)
        microseconds.append(1e6 * (time.process_time() - start_time) / frame_count)
    return microseconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, default=VIDEO_COUNT, help="the number of videos to decode")
    parser.add_argument(
        "--median-duration", type=int, default=MEDIAN_DURATION, help="of the command's training segments, in frames"
    )
    options = parser.parse_args()
    for name, predictor in PREDICTORS.items():
        seconds = measure_command(predictor, options.videos, options.median_duration)
        print(f"{name}: {options.videos * FRAMES_PER_VIDEO:,} frames in {seconds:.1f} s through the CLI", flush=True)
        for frame_count, microseconds in zip(SCALING_FRAME_COUNTS, measure_scaling(predictor), strict=True):
            print(f"  one video of {frame_count:>7,} frames: {microseconds:.2f} microseconds per frame", flush=True)


if __name__ == "__main__":
    main()
