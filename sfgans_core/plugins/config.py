"""Reads a codebase's JSON or YAML configuration, and writes the one that a run uses."""

import ast
import contextlib
import difflib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from ..errors import SfgansError
from ..utils.files import write_bytes
from ..utils.formatting import format_path, format_truncated_list
from .call import Action, Call
from .script import Options, Script, parse_value
from .workspace import Workspace


class Config:
    """The settings of `call` by dotted key. In rising precedence: `defaults`, `base`, `files`, `pairs`, `--set`.

    `defaults` is the Python file that declares every key, and `pairs` are trailing `KEY VALUE` arguments.
    """

    def __init__(
        self,
        call: Call,
        files: Sequence[str | None],
        pairs: Sequence[str] = (),
        *,
        defaults: str | None = None,
        base: Mapping[str, object] | None = None,
    ) -> None:
        self.call = call
        self.defaults = _read_declared_defaults(call.code / defaults) if defaults else {}
        self.stated: Options = dict(base or {})
        """The settings from every source except `defaults`."""
        for file in files:
            if file is None:
                raise SfgansError(f"{call.script.path} was given no configuration file.")
            self.stated |= _read_config_file(call.path(file))
        if len(pairs) % 2:
            raise SfgansError(f"{call.script.path} takes pairs of a key and a value, but was given: {' '.join(pairs)}.")
        pair_values = _parse_values(dict(zip(pairs[::2], pairs[1::2], strict=True)))
        self._overrides = _parse_values(call.overrides)
        known_keys = [*self.defaults, *self.stated]
        if unknown_keys := [key for key in self._overrides if key not in known_keys]:
            name = unknown_keys[0]
            similar_keys = [key for key in known_keys if key.lower().endswith(name.lower())]
            similar_keys = similar_keys or difflib.get_close_matches(name, known_keys)
            message = f"--set {name} was never applied: the configuration of {call.script.path} has no such key."
            hint = f" Similar keys: {format_truncated_list(similar_keys)}." if similar_keys else ""
            raise SfgansError(message + hint)
        self._cli_values = {key: self._coerce_type(key, v) for key, v in (pair_values | self._overrides).items()}
        self.stated |= self._cli_values

    def __getitem__(self, key: str) -> Any:
        values = self.defaults | self.stated
        if key not in values:
            raise SfgansError(f"The configuration of {self.call.script.path} lacks the key `{key}`.")
        return values[key]

    def write(
        self,
        workspace: Workspace,
        name: str,
        *,
        fixed: Mapping[str, object],
        sizes: Mapping[str, int] | None = None,
        seed: str | None = None,
    ) -> str:
        """Write the run's configuration to `workspace.cwd / name`, and return `name`.

        `fixed` sets the action and the paths, `sizes` come from the data, and the key `seed` receives `--seed`.
        """
        if self.call.action is Action.TRAIN and (reserved_keys := self._overrides.keys() & fixed.keys()):
            raise SfgansError(
                f"--set {min(reserved_keys)} cannot be used. Select the data, the split and the action with the "
                "codebase's own options. Outputs are always written to the run directory."
            )
        for key, size in (sizes or {}).items():
            if self._cli_values.get(key, size) != size:
                raise SfgansError(
                    f"{key} is given as {self._cli_values[key]}, but {format_path(workspace.source)} needs {size}. "
                    f"Omit {key}: it is set from the data."
                )
        values = self.stated | dict(sizes or {}) | dict(fixed)
        if seed and workspace.seed is not None and seed not in self._overrides:
            values[seed] = workspace.seed
        workspace.overrides.clear()
        nested = _unflatten_keys(json.loads(json.dumps(values, default=str)))
        text = json.dumps(nested, indent=2) if name.endswith(".json") else yaml.safe_dump(nested)
        write_bytes(workspace.cwd / name, text.encode())
        return name

    def _coerce_type(self, key: str, value: object) -> object:
        """Convert the command-line `value` to the type of `key`. The string `false` would otherwise be truthy."""
        types = {type(values.get(key)) for values in (self.defaults, self.stated)}
        if bool in types and str(value).lower() in ("true", "false"):
            return str(value).lower() == "true"
        if isinstance(value, str) and str not in types and types & {bool, int, float, list}:
            raise SfgansError(f"{key} is given as {value!r}, but takes a value such as {self[key]!r}.")
        return float(value) if float in types and type(value) is int else value


def _read_config_file(path: Path) -> Options:
    try:
        content = (json.loads if path.suffix == ".json" else yaml.safe_load)(path.read_bytes())
    except OSError as error:
        raise SfgansError(f"Cannot read the configuration {path}: {error.strerror}.") from None
    except (ValueError, yaml.YAMLError) as error:
        raise SfgansError(f"The configuration {path} does not parse: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise SfgansError(f"The configuration {path} must map keys to values.")
    return _flatten_keys(content)


def _read_declared_defaults(path: Path) -> Options:
    """Return the literals that the file `path` assigns to the fields of a dataclass or of the yacs node `_C`."""
    if not path.is_file():
        raise SfgansError(f"{path}, which declares the codebase's default settings, does not exist.")
    values = {}
    for node in ast.walk(Script.from_file(path).parse_ast()):
        with contextlib.suppress(ValueError):  # not a literal
            if isinstance(node, ast.AnnAssign) and node.value:
                values[ast.unparse(node.target)] = ast.literal_eval(node.value)
            elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Attribute):
                values[ast.unparse(node.targets[0]).removeprefix("_C.")] = ast.literal_eval(node.value)
    return values


def _parse_values(texts: Mapping[str, str]) -> Options:
    return _flatten_keys({key: parse_value(text) for key, text in texts.items()})


def _flatten_keys(nested: Mapping[str, object], prefix: str = "") -> Options:
    flat: Options = {}
    for key, value in nested.items():
        name = f"{prefix}{key}"
        flat |= _flatten_keys(value, f"{name}.") if value and isinstance(value, dict) else {name: value}
    return flat


def _unflatten_keys(flat: Options) -> Options:
    nested: Options = {}
    for key, value in flat.items():
        *parents, leaf_key = key.split(".")
        node = nested
        for parent in parents:
            if not isinstance(node.get(parent), dict):
                node[parent] = {}
            node = node[parent]
        node[leaf_key] = value
    return nested
