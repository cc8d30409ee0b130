"""Reads a script's options and edits its constants, without running it."""

import argparse
import ast
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from ..errors import SfgansError

Options = dict[str, Any]

_PARSING_KEYWORDS = ("action", "const", "default", "dest", "nargs")


@dataclass(frozen=True)
class Script:
    """A Python file's text. `path` is the user's file, for messages."""

    path: Path
    text: str

    @classmethod
    def from_file(cls, path: Path) -> "Script":
        return cls(path, path.read_text(encoding="utf-8-sig", errors="surrogateescape"))

    def to_bytes(self) -> bytes:
        return self.text.encode(errors="surrogateescape")

    def parse_ast(self) -> ast.Module:
        try:
            return ast.parse(self.to_bytes(), self.path)
        except SyntaxError as error:
            raise SfgansError(f"{self.path}, line {error.lineno}, does not parse: {error.msg}.") from None

    def evaluate_constant(self, name: str, options: Options) -> object:
        """Return the global `name`'s last literal. `options` decides branches such as `if args.dataset == "gtea":`."""
        try:
            return ast.literal_eval(list(_find_assigned_values(self.parse_ast().body, name, options))[-1])
        except (IndexError, KeyError, ValueError):
            raise SfgansError(f"Cannot evaluate `{name}` in {self.path} statically. Pass --set {name}=VALUE.") from None

    def with_constant(self, name: str, value: object) -> "Script | None":
        """Append `; name = value` to each assignment to the global `name`. Return None if there is no assignment."""
        ends = [(node.end_lineno or 1, node.end_col_offset) for node in _find_assignments(self.parse_ast(), name)]
        lines = self.to_bytes().split(b"\n")
        for row, column in sorted(ends, reverse=True):
            line = lines[row - 1]
            lines[row - 1] = line[:column] + f"; {name} = {value!a}".encode() + line[column:]
        return replace(self, text=b"\n".join(lines).decode(errors="surrogateescape")) if ends else None


class Parser(argparse.ArgumentParser):
    """A script's parser, rebuilt from its `add_argument` calls. Values are not converted from strings.

    It honours edited defaults and abbreviated flags, so it finds the data set and split that the script will use.
    """

    def __init__(self, script: Script, defaults: Mapping[str, str]) -> None:
        super().__init__(prog=str(script.path), add_help=False, conflict_handler="resolve")
        self.flags: dict[str, argparse.Action] = {}
        self.defaults: Options = {}
        for node in ast.walk(script.parse_ast()):
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(".add_argument"):
                with contextlib.suppress(ValueError, TypeError):  # The arguments are not literals.
                    self._declare_argument([ast.literal_eval(name) for name in node.args], _parse_keywords(node))
        for name, default in defaults.items():
            if name not in self.defaults:
                self._declare_argument([f"--{name}"], {})
            if self.defaults[name] is None:
                self.defaults[name] = default

    def _declare_argument(self, names: list[str], keywords: Options) -> None:
        default = keywords.pop("default", {"store_true": False, "store_false": True}.get(keywords.get("action", "")))
        action = self.add_argument(*names, **keywords, default=argparse.SUPPRESS)
        action.required = False  # Otherwise `--help` alone would be an error.
        self.defaults[action.dest] = default if isinstance(default, bool | list | None) else str(default)
        if action.option_strings:
            self.flags[action.dest] = action

    def parse_options(self, arguments: Sequence[str]) -> Options:
        """Return the options that `arguments` set, without the defaults."""
        return vars(self.parse_known_args(arguments)[0])

    def with_option(self, arguments: Sequence[str], name: str, value: object) -> list[str]:
        """Return a copy of `arguments` with the flag `name` set to `value`."""
        flag, argv = self.flags[name], list(arguments)
        long_option = max(flag.option_strings, key=len)
        if flag.nargs == 0:
            return [long_option, *argv] if value else argv
        if isinstance(value, list):
            return [*argv, long_option, *map(str, value)]
        assignment = f"{long_option}={value}"
        for index in reversed(range(len(argv))):
            prefix, equals, _ = argv[index].partition("=")
            matches = [f for f in self.flags.values() if any(s.startswith(prefix) for s in f.option_strings)]
            if prefix in flag.option_strings or (prefix.startswith("--") and matches == [flag]):
                argv[index : index + (1 if equals else 2)] = [assignment]
                return argv
        # Append the flag, unless a trailing list of overrides would consume it.
        return [*argv, assignment] if name in self.parse_options([*argv, assignment]) else [assignment, *argv]

    def error(self, message: str) -> NoReturn:
        raise SfgansError(f"{self.prog}: {message}.")


def parse_value(text: str) -> object:
    """Return `text` as a Python literal, or unchanged if it is not one."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _parse_keywords(call: ast.Call) -> Options:
    keywords = {}
    for keyword in call.keywords:
        if keyword.arg == "nargs" and ast.unparse(keyword.value).endswith("REMAINDER"):
            keywords["nargs"] = argparse.REMAINDER
        elif keyword.arg in _PARSING_KEYWORDS:
            with contextlib.suppress(ValueError):
                keywords[keyword.arg] = ast.literal_eval(keyword.value)
    return keywords


def _find_assignments(node: ast.AST, name: str) -> Iterator[ast.stmt]:
    """Yield the module-level statements under `node` that assign to `name`."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt) and _is_assignment(child, name):
            yield child
        elif not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
            yield from _find_assignments(child, name)


def _is_assignment(statement: ast.stmt, name: str) -> bool:
    if not isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign):
        return False
    stores = (n for n in ast.walk(statement) if isinstance(getattr(n, "ctx", None), ast.Store))
    return any(ast.unparse(target) == name for target in stores)


def _find_assigned_values(body: list[ast.stmt], name: str, options: Options) -> Iterator[ast.expr]:
    for statement in body:
        if isinstance(statement, ast.Assign) and _is_assignment(statement, name):
            yield statement.value
        elif isinstance(statement, ast.If) and any(_find_assignments(statement, name)):
            match statement.test:
                case ast.Compare(ast.Attribute(attr=option), [ast.Eq()], [ast.Constant(value)]):
                    is_true = options[option] == str(value)
                case ast.Compare(ast.Name("__name__")):
                    is_true = True
                case _:
                    raise ValueError(statement.test)
            yield from _find_assigned_values(statement.body if is_true else statement.orelse, name, options)
