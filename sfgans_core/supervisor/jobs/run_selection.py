"""Selects the training run that a predict or evaluate command uses."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ...errors import SfgansError
from ...plugins.call import Call
from ...runs.manifest import MANIFEST, Run
from ...utils.files import hash_file, hash_values
from ..options import RunOptions


def list_trained_runs(output_directory: Path, call: Call, split: str) -> list[Run]:
    """Return the runs that trained `split` with the adapter and the data set name of `call`."""
    runs = []
    for manifest in sorted(output_directory.glob(f"[!.]*/{MANIFEST}")):
        with contextlib.suppress(SfgansError):
            run = Run.from_directory(manifest.parent)
            settings = run.settings
            is_same_task = (settings.adapter, settings.dataset) == (call.adapter.name, call.data.name)
            if is_same_task and split in settings.training_videos and not settings.derived_from:
                runs.append(run)
    return runs


def find_run(call: Call, split: str, videos_hash: str, options: RunOptions, preferred: Collection[Path]) -> Run:
    """Return the only matching run. `preferred` are the run directories that the same wrapped command trained."""
    trained = list_trained_runs(options.out, call, split)
    description = f"{call.adapter.name} on {call.data.name}, split {split}"
    if not trained:
        raise SfgansError(
            f"{options.out} contains no run of {description}. Train it under `sfgans run` first, "
            "or apply another run's model with --from RUN."
        )
    runs = [run for run in trained if not find_conflicting_options(run, options)]
    if not runs:
        raise _create_selection_error(f"No run of {description} was trained with these sfgans options.", trained)
    runs = [run for run in runs if run.settings.training_videos[split] == videos_hash]
    if not runs:
        raise _create_selection_error(f"The training videos of {description} have changed since its training.", trained)
    runs = [run for run in runs if run.folder in preferred] or runs
    min_count = min(_count_differences(run, call) for run in runs)
    runs = [run for run in runs if _count_differences(run, call) == min_count]
    runs = [run for run in runs if run.record.status == "finished"] or runs
    if len(runs) > 1:
        raise _create_selection_error(f"Several runs of {description} match this command.", runs)
    return runs[0]


def find_conflicting_options(run: Run, options: RunOptions) -> list[str]:
    """Return the flags that are set in `options` and differ from the training settings of `run`."""
    settings, record = run.settings, run.record
    pairs = {
        "--original": (options.original or (None if options.from_run else False), settings.original),
        "--horizon": (options.horizon, settings.horizon),
        "--sample": (options.sample, settings.sampled),
        "--sample-strength": (options.sample_strength, settings.sample_strength),
        "--seed": (options.seed, settings.seed),
        "--arch": (options.arch, record.arch),
        "--steps": (options.steps, record.steps),
        "--protocol": (options.protocol, record.protocol),
        "--all-data": (options.all_data or None, record.all_data),
        **{f"--set {name}": (value, settings.overrides.get(name)) for name, value in options.overrides.items()},
    }
    conflicts = [flag for flag, (requested, actual) in pairs.items() if requested is not None and requested != actual]
    if options.generator and hash_file(options.generator) not in settings.generators.values():
        conflicts.append("--generator")
    return conflicts


def find_differing_options(run: Run, options: Mapping[str, object]) -> list[str]:
    """Return the names in `options` whose values differ from those of the train script of `run`."""
    trained = run.settings.options
    return [name for name, value in options.items() if hash_values(trained.get(name, value)) != hash_values(value)]


def _count_differences(run: Run, call: Call) -> int:
    return len(find_differing_options(run, call.given | replace(call, overrides=run.settings.overrides).configured))


def _create_selection_error(problem: str, runs: Sequence[Run]) -> SfgansError:
    return SfgansError("\n  ".join([f"{problem} Select one with --from RUN:", *(run.format_summary() for run in runs)]))
