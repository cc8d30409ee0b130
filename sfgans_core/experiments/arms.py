"""Maps an arm's name to options of `run`, and runs its train and predict commands."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..errors import SfgansError
from ..runs.manifest import Run
from ..supervisor import event_loop
from ..supervisor.jobs.builder import get_transform_config
from ..transforms.factory import Control, describe_transform

SegmenterCommandFactory = Callable[[str, str, str | None, str], list[str]]
"""Takes (data, split, device, precision), and returns the built-in segmenter's train command."""

NAMED_ARMS: dict[str, dict[str, Any]] = {
    "default": {},
    "original": {"original": True},
    "smooth": {"control": Control.SMOOTH},
    "noise": {"control": Control.NOISE},
}


def get_arm_options(arm: str) -> dict[str, Any]:
    if arm in NAMED_ARMS:
        return NAMED_ARMS[arm]
    if match := re.fullmatch(r"encoded:([1-9]\d*)", arm):
        return {"horizon": int(match[1]), "sample": False}
    if match := re.fullmatch(r"sampled:([1-9]\d*)(?::(\d+(?:\.\d+)?))?", arm):
        return {"horizon": int(match[1]), "sample": True, "sample_strength": match[2] and float(match[2])}
    raise SfgansError(f"{arm!r} is not an arm. Choose {', '.join(NAMED_ARMS)}, encoded:H or sampled:H[:STRENGTH].")


def uses_versioned_noise(arm: str) -> bool:
    """Return whether the features of `arm` depend on `NOISE_VERSION`."""
    return arm == "default" or bool(get_arm_options(arm).get("sample"))


def describe_features(run: Run, split: str) -> str:
    schedule = run.record.schedules.get(split) if run.record.strengths.get(split) else None
    return describe_transform(get_transform_config(run.settings), run.record.arch, schedule)


def train_arm(command: Sequence[str], **options: Any) -> Run:
    """Train from scratch, and overwrite any earlier run with the same settings."""
    directories = _run_command(command, "train", overwrite=True, **options).folders
    if len(directories) != 1:
        raise SfgansError(f"The command created {len(directories)} runs. It must train once, through an adapter.")
    return Run.from_directory(directories[0])


def predict_split(run: Run, split: str, **options: Any) -> Path:
    """Return the predictions directory of `split`. Run the predict command first if the directory is empty."""
    record = run.record
    if split not in record.predictions:
        raise SfgansError(f"The command wrote no predictions for split {split}: it trained split {run.settings.split}.")
    if record.predict_command and not any((run.folder / record.predictions[split]).glob("*")):
        command = ["sh", "-c", 'cd "$0" && exec "$@"', record.cwd, *record.predict_command]
        _run_command(command, "predict", from_run=run.folder, adapter=run.settings.adapter, data=record.data, **options)
    return run.folder / Run.from_directory(run.folder).record.predictions[split]


def _run_command(command: Sequence[str], action: str, **options: Any) -> event_loop.Outcome:
    outcome = event_loop.run(command, summary=False, **options)
    if outcome.status:
        raise SfgansError(next(iter(outcome.errors), f"The {action} command exited with status {outcome.status}."))
    return outcome
