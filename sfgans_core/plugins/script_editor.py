"""Applies `--set` and `--seed` to a script and its arguments, with or without an adapter."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from .script import Options, Parser, Script


@dataclass(frozen=True)
class Override:
    option: str
    """The command-line option, for messages, such as `--set lr`."""
    names: tuple[str, ...]
    """The constants or flags that it sets."""
    value: object


def create_overrides(values: Mapping[str, object], seed: int | None, seed_names: tuple[str, ...]) -> list[Override]:
    """Return one override for each of `values`, and one for `seed` unless `values` sets one of `seed_names`."""
    overrides = [Override(f"--set {name}", (name,), value) for name, value in values.items()]
    if seed is not None and seed_names and values.keys().isdisjoint(seed_names):
        overrides.append(Override("--seed", seed_names, seed))
    return overrides


@dataclass
class ScriptEditor:
    """A script's text and arguments. Each method returns whether the script has that constant or flag."""

    script: Script
    parser: Parser
    arguments: Sequence[str]
    options: Options = field(default_factory=dict)
    """The flags' values, which `set_option` updates."""

    def set_constant(self, name: str, value: object) -> bool:
        edited = self.script.with_constant(name, value)
        self.script = edited or self.script
        return edited is not None

    def set_option(self, name: str, value: object) -> bool:
        if name in self.parser.flags:
            self.arguments = self.parser.with_option(self.arguments, name, value)
            self.options[name] = str(value)
        return name in self.parser.flags

    def set_values(self, names: Iterable[str], value: object) -> bool:
        """Set both the constant and the flag of each name, since a script that has both may read either."""
        return any([setter(name, value) for name in names for setter in (self.set_constant, self.set_option)])  # noqa: C419
