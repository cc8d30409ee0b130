"""Applies the adapter's and the user's settings to a staged workspace, and writes its script."""

import contextlib
from dataclasses import replace

from ..errors import SfgansError
from ..utils.formatting import format_path
from .call import Action
from .file_tree import write_code
from .path_mapping import confine_output_flags, map_argument
from .python_command import PythonCommand
from .script_editor import create_overrides
from .workspace import Workspace


def configure_workspace(workspace: Workspace) -> None:
    call, adapter = workspace.call, workspace.call.adapter
    if adapter.moves_arguments:
        workspace.arguments = [map_argument(workspace, argument) for argument in workspace.arguments]
    workspace.options.update(workspace.parser.parse_options(workspace.arguments))
    confine_output_flags(workspace)
    if adapter.prepare:
        adapter.prepare(workspace)
    if call.action is Action.EVALUATE:
        for name, value in workspace.overrides.items():  # A flag can select the directory that it evaluates.
            workspace.set_option(name, value)
    else:
        _set_feature_size(workspace)
        _apply_overrides(workspace)
    for path in map(workspace.path, adapter.outputs):
        if not path.is_relative_to(workspace.folder):
            raise SfgansError(
                f"{call.script.path} would write to {path}, which is outside the run directory and "
                "could hold other results. Pass a relative output path inside the project."
            )


def write_script(workspace: Workspace) -> PythonCommand:
    """Write the edited script, and return the command that runs it."""
    python, script = workspace.call.python, workspace.code / workspace.call.file
    write_code(script, workspace.editor.script.to_bytes())
    module = python.module and ".".join(script.relative_to(workspace.cwd).with_suffix("").parts)
    target = ("-m", module) if module else (str(script),)
    return replace(python, cwd=workspace.cwd, script=script, target=target, arguments=tuple(workspace.arguments))


def find_epoch_count(workspace: Workspace) -> int | None:
    """Return the adapter's `epochs` setting, from `--set`, a flag, a constant, a default or a configuration."""
    call, name = workspace.call, workspace.call.adapter.epochs
    value = workspace.options.get(name)
    if name in call.overrides or name not in call.given:
        with contextlib.suppress(SfgansError):
            value = call.constant(name)
    text = str(value)
    return int(text) if text.isdecimal() and int(text) > 0 else None


def _set_feature_size(workspace: Workspace) -> None:
    call, name, dim = workspace.call, workspace.call.adapter.feature_size, workspace.dim
    if name is None:
        return
    requested_dim = workspace.overrides.get(name, call.given.get(name, dim))
    if str(requested_dim) != str(dim):
        raise SfgansError(
            f"{name} is given as {requested_dim}, but the features in {format_path(workspace.source)} have D = {dim}. "
            f"Omit {name}: it is set from the data."
        )
    if not workspace.editor.set_values([name], dim):
        workspace.notes.append(f"{call.file} has no `{name}` to set, so it must itself expect D = {dim}.")


def _apply_overrides(workspace: Workspace) -> None:
    call, adapter = workspace.call, workspace.call.adapter
    for override in create_overrides(workspace.overrides, workspace.seed, (adapter.seed,) if adapter.seed else ()):
        option, (name,) = override.option, override.names
        if name in adapter.options:
            raise SfgansError(f"{option} cannot be used: give --{name} to the script itself.")
        # A predict script may lack a constant that the train script has.
        if not workspace.editor.set_values([name], override.value) and call.action is Action.TRAIN:
            raise SfgansError(f"{option} was never applied: {call.script.path} has no constant or flag `{name}`.")
