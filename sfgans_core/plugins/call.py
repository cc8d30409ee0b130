"""An invocation of a codebase's script, with its action, options and data set."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path, PurePath

from ..errors import SfgansError
from .adapter import Adapter
from .python_command import PythonCommand
from .script import Options, Parser, Script, parse_value


class Action(StrEnum):
    """The operation that a script performs. `EVALUATE` loads no features."""

    TRAIN = "train"
    PREDICT = "predict"
    EVALUATE = "evaluate"


@dataclass(frozen=True)
class Call:
    """One invocation of a script that `adapter` describes."""

    adapter: Adapter
    python: PythonCommand
    code: Path
    """The codebase's root."""
    file: PurePath
    """The script's path, relative to `code`."""
    overrides: Mapping[str, str] = field(default_factory=dict)
    """The unparsed values of `--set`."""

    @cached_property
    def script(self) -> Script:
        return self.adapter.read_repaired_script(self.code, self.file)[0]

    @cached_property
    def parser(self) -> Parser:
        return Parser(self.script, self.adapter.options)

    @cached_property
    def given(self) -> Options:
        """The options on the command line."""
        return self.parser.parse_options(self.python.arguments)

    @cached_property
    def arguments(self) -> Options:
        """Every option of `parser`, with its value from `given` or else its default."""
        return self.parser.defaults | self.given

    @cached_property
    def configured(self) -> Options:
        """The options that `adapter.read_config` returns."""
        return self.adapter.read_config(self) if self.adapter.read_config else {}

    @cached_property
    def options(self) -> Options:
        return self.arguments | self.configured

    @property
    def action(self) -> Action:
        scripts = self.adapter.scripts
        action = self.fill(scripts.get(self.file.as_posix()) or next(iter(scripts.values())))
        if action not in Action:
            raise SfgansError(f"{self.script.path} was given the action {action!r}. Expected train or predict.")
        return Action(action)

    @property
    def data(self) -> Path:
        """The data set root that the script reads."""
        return self.path(self.fill(self.adapter.data))

    @property
    def split(self) -> str:
        return self.fill(self.adapter.split)

    def constant(self, name: str) -> object:
        """Return the `--set` value of the script's constant `name`, or else the literal that it is assigned."""
        if name in self.overrides:
            return parse_value(self.overrides[name])
        return self.script.evaluate_constant(name, self.arguments)

    def path(self, text: str) -> Path:
        """Return `text` as an absolute path, relative to the script's working directory."""
        return Path(os.path.normpath(self.python.cwd / text))

    def fill(self, template: str, options: Options | None = None) -> str:
        values = {name: value for name, value in (options or self.options).items() if value is not None}
        try:
            return template.format_map(values)
        except KeyError as missing:
            raise SfgansError(
                f"{self.script.path} was not given its option {missing}, which the {self.adapter.name} adapter "
                "needs to locate the data and the outputs. Add that option to the command."
            ) from None

    def get_predict_argv(self) -> list[str] | None:
        """Return the command that predicts with the model that this call trains."""
        predict = self.adapter.predict
        return [self.python.interpreter, *self.python.flags, *predict(self)] if predict else None

    def with_options(self, options: Mapping[str, object]) -> "Call":
        """Return a copy of this call with the flags in `options` set."""
        arguments: Sequence[str] = self.python.arguments
        for name, value in options.items():
            arguments = self.parser.with_option(arguments, name, value)
        return replace(self, python=replace(self.python, arguments=tuple(arguments)))
