"""Prediction from a run's own checkpoint, for codebases that have no predict command."""

import filecmp
from pathlib import Path

from sfgans_core import SfgansError, Workspace


def find_run_checkpoint(workspace: Workspace, directory: str, default_glob: str, requested: str | None = None) -> str:
    """Return the run's checkpoint in `directory` with the file name of `requested`, or the last `default_glob` match.

    A checkpoint outside the run is never used, since it was trained on other features.
    """
    name = Path(requested or default_glob).name
    checkpoint = max((workspace.cwd / directory).rglob(name), key=lambda path: (path.name, path), default=None)
    if checkpoint is None:
        raise SfgansError(f"{workspace.cwd / directory} holds no checkpoint {name}. A run tests only its own models.")
    if requested:
        if len(workspace.splits) > 1:
            raise SfgansError(f"{requested} was trained on one split, with the others' test videos. Pass --split.")
        path = workspace.call.path(requested).resolve()
        is_in_run = any((parent / "manifest.json").is_file() for parent in path.parents)
        if is_in_run and not (path.is_file() and filecmp.cmp(path, checkpoint, shallow=False)):
            raise SfgansError(f"{requested} is not a checkpoint of {workspace.folder}. Select its run with --from RUN.")
    workspace.notes.append(f"The model is the run's own {checkpoint.relative_to(workspace.folder)}.")
    return str(checkpoint)


def remove_action_flag(workspace: Workspace) -> None:
    """Remove `--action`, which only sfgans reads. These codebases predict by training for zero epochs."""
    normalized = workspace.parser.with_option(workspace.arguments, "action", "")
    workspace.arguments = [argument for argument in normalized if argument != "--action="]
