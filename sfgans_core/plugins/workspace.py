"""The run directory of one call, as an adapter's `prepare` sees it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..data.layout import Split
from .adapter import Repair
from .call import Call
from .script import Script, parse_value
from .script_editor import ScriptEditor


@dataclass(eq=False)
class Workspace:
    """The paths and settings with which `call` runs in the run directory `folder`."""

    call: Call
    folder: Path
    source: Path
    """The user's data set. Never write to it."""
    splits: Mapping[str, Split]
    dim: int
    seed: int | None
    notes: list[str] = field(default_factory=list)
    """Lines for the summary."""
    held_out: set[str] = field(default_factory=set)
    """Training videos that the codebase validates on. They get no noise."""
    wants_last_epoch: bool = False
    """Whether `prepare` must keep the codebase from selecting a best epoch."""
    repairs: dict[Repair, list[str]] = field(default_factory=dict)
    """The files that each repair changed."""
    code_digests: dict[str, str] = field(default_factory=dict)
    copies: dict[str, list[int]] = field(default_factory=dict)
    """See `RunMetadata.copies`."""

    def __post_init__(self) -> None:
        videos = (name for split in self.splits.values() for name in (*split.train, *split.validation, *split.test))
        if any("." in name for name in videos):
            self.call = replace(self.call, adapter=self.call.adapter.with_dotted_names())
        call, cwd = self.call, self.call.python.cwd
        self.parser, self.options = call.parser, dict(call.options)
        """`options` fills the adapter's templates. `prepare` updates it for what it changes."""
        self.overrides = {name: parse_value(text) for name, text in call.overrides.items()}
        """The values of `--set`. `prepare` removes those that it applies itself."""
        self.editor = ScriptEditor(call.script, call.parser, call.python.arguments, self.options)
        self.set_constant, self.set_option = self.editor.set_constant, self.editor.set_option

        self.project_root = call.code if cwd.is_relative_to(call.code) else cwd
        self.original_outputs = [call.path(call.fill(template)) for template in call.adapter.outputs]
        self.cwd = self.folder / cwd.relative_to(self.project_root)
        self.code = self.map_path(call.code) or self.folder / call.code.name
        if call.python.module and call.python.script != call.python.get_local_module_file():
            self.code = self.cwd / call.code.name  # An installed package.
        mapped_data = call.data != self.project_root and self.map_path(call.data)
        self.data = mapped_data or self.folder / "data" / call.data.name
        """`cwd`, `code` and `data` are the working directory, the codebase and the data set inside `folder`."""

    @property
    def script(self) -> Script:
        return self.editor.script

    @property
    def arguments(self) -> Sequence[str]:
        """The script's arguments. `prepare` may replace them."""
        return self.editor.arguments

    @arguments.setter
    def arguments(self, arguments: Sequence[str]) -> None:
        self.editor.arguments = arguments

    def map_path(self, path: Path) -> Path | None:
        """Return the counterpart of the user's `path` inside `folder`, or None if it is outside their project."""
        runs_directory = self.folder.parent
        is_in_a_run = path.is_relative_to(runs_directory) and not self.project_root.is_relative_to(runs_directory)
        if path.is_relative_to(self.project_root) and not is_in_a_run:
            return self.folder / path.relative_to(self.project_root)
        return None

    def path(self, template: str, split: str | None = None) -> Path:
        """Return an adapter's `template` as a path inside `folder`. `split` selects one of several splits."""
        options = dict(self.options)
        if split and len(self.splits) > 1:
            options[self.call.adapter.split.strip("{}")] = split
        return Path(os.path.normpath(self.cwd / self.call.fill(template, options)))
