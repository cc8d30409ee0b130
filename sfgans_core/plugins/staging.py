"""Populates a run directory with the codebase and the data set."""

import os
from pathlib import Path

from ..data.layout import read_normalized_lines
from ..errors import SfgansError
from ..utils.files import hash_file
from ..utils.formatting import format_path, format_truncated_list
from .call import Action
from .file_tree import MAX_COPY_BYTES, copy_path, create_link, list_code_files, stage_input, walk_tree, write_code
from .workspace import Workspace

CONFIG_SUFFIXES = (".cfg", ".ini", ".json", ".toml", ".yaml", ".yml")


def stage_code(workspace: Workspace) -> None:
    """Copy the codebase, with the adapter's repairs applied. `write_script` writes the script itself."""
    call, data_roots = workspace.call, (workspace.call.data, workspace.source)
    excluded = {workspace.folder.parent, workspace.folder, *data_roots, *workspace.original_outputs}
    excluded.update(path for root in data_roots for path in root.parent.glob("*") if os.path.isdir(path / "features"))
    workspace.cwd.mkdir(parents=True, exist_ok=True)
    for path in list_code_files(call.code, excluded):
        file = path.relative_to(call.code)
        if path.suffix != ".py" or path.is_dir():
            _copy_unless_modified(workspace, path, workspace.code / file)
            continue
        workspace.code_digests[file.as_posix()] = hash_file(path)[:16]
        script, applied = call.adapter.read_repaired_script(call.code, file)
        for repair in applied:
            workspace.repairs.setdefault(repair, []).append(file.as_posix())
        if file != call.file:
            write_code(workspace.code / file, script.to_bytes())
    for repair in call.adapter.repairs:
        if repair.required and repair not in workspace.repairs:
            raise SfgansError(
                f"The {call.adapter.name} adapter must edit {call.code / repair.files} ({repair.breakage}), "
                f"but did not find `{repair.pattern}` there. Restore that code, or pass --adapter none."
            )


def stage_data(workspace: Workspace) -> None:
    """Link the inputs that the adapter's layout declares."""
    normalized = []
    for name in workspace.call.adapter.layout.inputs:
        source, target = workspace.source / name, workspace.data / name
        if any(split.features.is_relative_to(source) for split in workspace.splits.values()):
            create_link(source, target)
        elif source.exists():
            _check_unchanged(workspace, source, target)
            normalized += stage_input(workspace.source, source, target)
    if normalized:
        names = format_truncated_list(map(format_path, normalized), 3)
        workspace.notes.append(f"The script reads normalized copies of {names}.")


def stage_argument_path(workspace: Workspace, source: Path, target: Path) -> None:
    """Stage the file or directory `source` that an argument names, except the codebase's earlier outputs."""
    outputs = workspace.original_outputs
    if source.suffix in CONFIG_SUFFIXES:
        copy_path(source, target)
    elif not any(map(source.is_relative_to, outputs)) and source != workspace.project_root:
        for path in walk_tree(source, {workspace.folder.parent, workspace.call.data, *outputs}):
            staged = target / path.relative_to(source)
            if path.suffix == ".npy" and path.stat().st_size > MAX_COPY_BYTES:
                create_link(path, staged)
            elif path.suffix != ".py" or not staged.exists():
                _copy_unless_modified(workspace, path, staged)


def _check_unchanged(workspace: Workspace, source: Path, staged: Path) -> None:
    """Reject a change of `source` after training, since the model's class indices follow the training's mapping."""
    was_staged = workspace.call.action is not Action.TRAIN and staged.is_file()
    if was_staged and read_normalized_lines(workspace.source, source) != read_normalized_lines(workspace.data, staged):
        raise SfgansError(f"{format_path(source)} has changed since training. Restore it from {format_path(staged)}.")


def _copy_unless_modified(workspace: Workspace, source: Path, target: Path) -> None:
    """Copy `source`, unless training has overwritten the earlier copy at `target`."""
    name = target.relative_to(workspace.folder).as_posix()
    is_training = workspace.call.action is Action.TRAIN
    if is_training or not target.exists() or workspace.copies.get(name) == _get_size_and_mtime(target):
        copy_path(source, target)
        if target.is_file():
            workspace.copies[name] = _get_size_and_mtime(target)


def _get_size_and_mtime(path: Path) -> list[int]:
    """Manifests store this. Unlike `get_stat_signature`, it survives a move of the run directory."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]
