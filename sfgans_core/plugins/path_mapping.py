"""Rewrites a script's path arguments, so that they have the same meaning in the run directory."""

import os
from pathlib import Path

from .staging import stage_argument_path
from .workspace import Workspace


def map_argument(workspace: Workspace, argument: str) -> str:
    """Return `argument` with its path mapped into the run directory, and stage the file that it names."""
    flag, equals, text = argument.partition("=") if argument.startswith("-") else ("", "", argument)
    if not text:
        return argument
    call, is_relative = workspace.call, not os.path.isabs(text)
    path = call.path(text)
    mapped = workspace.map_path(path) if is_relative else None
    if path == call.data or any(path.is_relative_to(call.data / name) for name in call.adapter.layout.inputs):
        mapped = workspace.data / path.relative_to(call.data)
    elif mapped and os.path.exists(path):
        stage_argument_path(workspace, path, mapped)
    elif not mapped and is_relative and (text.startswith("..") or os.path.exists(path)):
        mapped = path
    if mapped is None or Path(os.path.normpath(workspace.cwd / text)) == mapped:
        return argument
    mapped_text = os.path.relpath(mapped, workspace.cwd) if is_relative else str(mapped)
    return flag + equals + mapped_text + ("/" if text.endswith("/") else "")


def confine_output_flags(workspace: Workspace) -> None:
    """Point each output flag whose path is outside the run directory at a directory inside it."""
    for name in workspace.parser.flags:
        template = f"{{{name}}}"
        if template in workspace.call.adapter.outputs and not workspace.path(template).is_relative_to(workspace.folder):
            workspace.notes.append(f"--{name} points outside the run directory, so it is set to {name}/ inside it.")
            workspace.set_option(name, name)
