"""`sfgans compare`: runs a trial for each arm, split and seed, and writes the report."""

import contextlib
import glob
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from ..cache import Cache
from ..data.leakage import check_split_leakage
from ..data.preflight import validate_split
from ..errors import SfgansError, log
from ..plugins.registry import find_adapter, load_working_plugins
from ..runs.manifest import MANIFEST
from ..supervisor.jobs.dataset import hash_videos
from ..supervisor.options import RunOptions
from ..utils.files import hash_values, write_bytes
from ..utils.formatting import format_path, format_truncated_list
from ..utils.progress import track_progress
from .arms import SegmenterCommandFactory
from .decoded_scores import ComparisonDecoder
from .executors import run_trials
from .report import write_report
from .results import Results, Setup, read_json_object
from .scoring import select_layout
from .trial import Trial, check_same_code, check_same_noise, read_finished_results

MAX_RUN_COUNT = 10_000
BUILT_IN_EPOCH_COUNT = 50


def compare(
    data: str | Path,
    out: str | Path,
    *,
    command: Sequence[str] = (),
    segmenter: SegmenterCommandFactory | None = None,
    arms: Sequence[str] = ("original", "default"),
    splits: Sequence[int | str] = (),
    seeds: int = 3,
    epochs: int | None = None,
    shard: str | None = None,
    slurm: bool = False,
    adapter: str | None = None,
    overrides: Mapping[str, object] | None = None,
    arch: str | None = None,
    steps: int | None = None,
    all_data: bool = False,
    protocol: str | None = None,
    device: str | None = None,
    precision: str = "auto",
    decode: bool = False,
) -> Results:
    """Train `command`, or else `segmenter`, for each arm, split and seed. Finished runs in `out` are kept.

    With `decode`, each finished run's predictions are also decoded and scored, into `Result.decoded_scores`.
    """
    output_directory = Path(out).resolve()
    setup = Setup(
        data=os.path.abspath(data),
        command=list(command),
        cwd=os.getcwd(),
        adapter=adapter,
        epochs=epochs or (None if command else BUILT_IN_EPOCH_COUNT),
        overrides={name: str(value) for name, value in (overrides or {}).items()},
        arch=arch,
        steps=steps,
        all_data=all_data,
        protocol=protocol,
        precision=precision,
    )
    adapter = adapter or _detect_adapter()
    digests = _validate_and_hash_splits(setup, [str(split).strip() for split in splits], adapter)
    if command and len(digests) > 1 and not any("{split}" in argument for argument in command):
        raise SfgansError("With several splits, the command needs a {split} placeholder, as in --split={split}.")
    if (run_count := len(arms) * len(digests) * seeds) > MAX_RUN_COUNT:
        raise SfgansError(f"--arms, --splits and --seeds give {run_count} runs. Expected at most {MAX_RUN_COUNT}.")
    trials = [
        Trial(output_directory, setup, arm, split, seed, _build_argv(setup, segmenter, split, device), device)
        for seed in range(1, seeds + 1)  # In this order, an interrupted comparison has complete pairs.
        for split in digests
        for arm in dict.fromkeys(arm.strip() for arm in arms)
    ]
    for trial in trials[: len(arms)]:
        RunOptions(**trial.get_run_options())  # Raises on conflicting options.
    remaining = [trial for trial in _select_shard(trials, shard) if trial.read_result().status != "finished"]
    # Decoding runs none of the segmenter's code, and the built-in segmenter's code changes with each release.
    if remaining or (command and not decode):
        check_same_code(output_directory)
    check_same_noise(output_directory, {trial.arm for trial in remaining})
    _check_leakage(setup, remaining, adapter)
    decoder = ComparisonDecoder(output_directory, setup, list(digests), adapter) if decode else None
    _save_setup(output_directory, setup, digests, will_train=bool(remaining))

    def collect_results(decoder: ComparisonDecoder | None = None) -> Results:
        runs = [trial.read_result() for trial in trials]
        results = Results(setup, decoder.decode_runs(runs) if decoder else runs)
        results.write_json(output_directory / "results.json")
        return results

    if remaining:
        log_directory = format_path(remaining[0].log_path.parent)
        log.info("%d of %d runs to do. Their logs are in %s.", len(remaining), len(trials), log_directory)
        ended_trials = run_trials(remaining, device, slurm, shares_gpus=_may_share_gpus(setup, remaining))
        for trial in remaining:
            trial.clear_failure()
        with track_progress("Comparing", len(remaining)) as advance, contextlib.closing(ended_trials):
            for trial in ended_trials:
                if (result := trial.read_result()).error:
                    log.warning("%s failed: %s", trial.name, result.error)
                collect_results()
                advance("")
    results = collect_results(decoder)
    adapter = next((run.adapter for run in results.runs if run.adapter), adapter)

    def read_truth(split: str) -> Mapping[str, Sequence[str]]:
        return select_layout(setup.get_data_path(split), adapter).read_truth(setup.get_data_path(split), split)

    write_report(results, output_directory, read_truth)
    log.info("The report is %s.", format_path(output_directory / "report.html"))
    return results


def _check_leakage(setup: Setup, remaining: Sequence[Trial], adapter: str | None) -> None:
    run_options = (RunOptions(**trial.get_run_options()) for trial in remaining)
    for split in dict.fromkeys(
        str(options.split) for options in run_options if options.uses_generator or options.is_default
    ):
        root = setup.get_data_path(split)
        data_split = select_layout(root, adapter).read_split(root, split)
        check_split_leakage(data_split, all_data=setup.all_data, select_on_test=setup.protocol == "paper")


def _may_share_gpus(setup: Setup, remaining: Sequence[Trial]) -> bool:
    """Return True if the trials are known to need little memory and none has failed, possibly out of memory."""
    is_small = not (setup.command or setup.protocol or setup.arch == "paper")
    return is_small and not any(trial.read_result().status == "failed" for trial in remaining)


def _detect_adapter() -> str | None:
    for plugin in load_working_plugins():
        if plugin.adapter and plugin.adapter.matches_codebase(Path.cwd()):
            return plugin.name
    return None


def _validate_and_hash_splits(setup: Setup, splits: list[str], adapter: str | None) -> dict[str, str]:
    """Return a hash of the videos and test labels of each of `splits`, or of every split if `splits` is empty."""
    data = setup.data
    if adapter:
        find_adapter(adapter)
    if not splits and "{split}" in data:
        pattern = "(.+)".join(map(re.escape, data.split("{split}")))
        directories = glob.glob(glob.escape(data).replace("{split}", "*") + "/")
        splits = sorted(match[1] for path in directories if (match := re.fullmatch(pattern + "/", path)))
    elif not splits:
        splits = select_layout(Path(data), adapter).split_names(Path(data))
    if not splits:
        raise SfgansError(f"{data} has no splits. Expected a data set that contains splits/train.split1.bundle.")
    digests = {}
    for split in splits:
        root = setup.get_data_path(split)
        layout = select_layout(root, adapter)
        data_split = layout.read_split(root, split)
        validate_split(data_split, Cache())
        video_hash = hash_videos(list(data_split.videos().values()))
        digests[split] = hash_values(video_hash, layout.read_truth(root, split))[:16]
    return digests


def _build_argv(setup: Setup, segmenter: SegmenterCommandFactory | None, split: str, device: str | None) -> list[str]:
    if not (setup.command or segmenter):
        raise SfgansError("Pass `command`, or a `segmenter` such as sfgans.adapters.builtin.command.")
    argv = segmenter(setup.data, split, device, setup.precision) if segmenter and not setup.command else setup.command
    return [argument.replace("{split}", split) for argument in argv]


def _select_shard(trials: list[Trial], shard: str | None) -> list[Trial]:
    match = re.fullmatch(r"(\d+)/(\d+)", shard or "1/1")
    if not (match and 1 <= int(match[1]) <= int(match[2])):
        raise SfgansError(f"--shard is {shard!r}. Expected I/N with I from 1 to N, such as 1/4.")
    return trials[int(match[1]) - 1 :: int(match[2])]


def _save_setup(directory: Path, setup: Setup, digests: Mapping[str, str], *, will_train: bool) -> None:
    """Write `setup.json`. Reject a `directory` with runs of another setup, or with user files that would be lost."""
    split_digests = {f"set of videos in split {split}": value for split, value in digests.items()}
    requested = asdict(setup) | split_digests
    if not setup.command:
        requested["cwd"] = None  # The built-in segmenter does not depend on the working directory.
    stored = read_json_object(directory / "setup.json")
    if not stored.keys() >= {"data", "command", "overrides", "all_data"}:
        for name in ("setup.json", "results.json", "results.csv", "report.html"):
            if (path := directory / name).exists():
                raise SfgansError(f"{format_path(path)} is not from a comparison, and would be replaced. Change --out.")
    # Results remain when their run directories are deleted to free disk space.
    elif any(directory.glob(f"runs/*/{MANIFEST}")) or read_finished_results(directory):
        if not will_train and split_digests.keys() <= stored.keys():
            # The digests identify the data, so a copy of a finished comparison may use other paths.
            del requested["data"], requested["cwd"]
        if changed := format_truncated_list(key for key, value in requested.items() if stored.get(key, value) != value):
            raise SfgansError(f"{format_path(directory)} contains a comparison with another {changed}. Change --out.")
        requested = stored | requested
    write_bytes(directory / "setup.json", json.dumps(requested, indent=1).encode())
