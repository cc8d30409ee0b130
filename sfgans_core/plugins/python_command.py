"""Parses a Python command line, and checks that it will run the hook."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

BOOTSTRAP_DIRECTORY = Path(__file__).absolute().parents[1] / "bootstrap"


@dataclass(frozen=True)
class PythonCommand:
    """`interpreter flags (script | -m module) arguments`, run in `cwd`."""

    cwd: Path
    interpreter: str
    flags: tuple[str, ...]
    target: tuple[str, ...]
    """The script or `-m module`, as on the command line. Empty for `-c` and for standard input."""
    arguments: tuple[str, ...]
    script: Path | None

    @property
    def module(self) -> str | None:
        return self.target[1] if self.target[:1] == ("-m",) else None

    def get_local_module_file(self) -> Path | None:
        """Return the path that the file of `-m module` has if it is under `cwd`."""
        return self.cwd.joinpath(*self.module.split(".")).with_suffix(".py") if self.module else None

    def get_argv(self) -> list[str]:
        return [self.interpreter, *self.flags, *self.target, *self.arguments]

    def create_launch_request(self, environment: Mapping[str, str], seed: int | None) -> dict[str, object]:
        """Return the message with which the launcher replaces a process by this command."""
        assert self.script is not None
        return {
            "cwd": str(self.cwd),
            "flags": self.flags,
            "script": str(self.script),
            "module": self.module,
            "import_root": str(self.cwd if self.module else self.script.resolve().parent),
            "arguments": self.arguments,
            "environment": environment,
            "seed": seed,
        }

    def find_hook_obstacle(self, environment: Mapping[str, str] | None = None) -> str | None:
        """Return an error message if `flags` or `environment` disable the hook."""
        for flag in self.flags:
            if re.fullmatch("-[IES]", flag):
                return f"`{flag}` turns the hook off. Remove it."
        if environment is not None and str(BOOTSTRAP_DIRECTORY) not in environment.get("PYTHONPATH", ""):
            return "PYTHONPATH was replaced or cleared. Extend it instead: PYTHONPATH=.:$PYTHONPATH."
        return None


def parse_python(argv: Sequence[str], cwd: Path) -> PythonCommand:
    """Parse `argv` as the interpreter does. With `-m`, `script` is None: the process resolves the module's file."""
    remaining, flags = list(argv[1:]), []
    target: tuple[str, ...] | None = None
    while target is None and remaining and re.match("-.", remaining[0]):
        argument = remaining.pop(0)
        if argument == "--":
            break
        if argument.startswith("--"):
            flags += [argument, remaining.pop(0)] if argument == "--check-hash-based-pycs" and remaining else [argument]
            continue
        switches, option, value = re.findall(r"-([^cmWX]*)(.?)(.*)", argument, re.DOTALL)[0]
        flags += [f"-{switch}" for switch in switches]
        if option and not value and remaining:
            value = remaining.pop(0)
        if option in ("c", "m"):
            target = ("-m", value) if option == "m" else ()
        elif option:
            flags.append(f"-{option}{value}")
    script = None
    if target is None and remaining and remaining[0] != "-":
        target = (remaining.pop(0),)
        script = Path(os.path.normpath(cwd / target[0]))
    return PythonCommand(cwd, argv[0], tuple(flags), target or (), tuple(remaining), script)


def is_python(program: str) -> bool:
    return bool(re.fullmatch(r"python[\d.]*", os.path.basename(program), re.IGNORECASE))


def find_python(argv: Sequence[str], cwd: Path) -> PythonCommand | None:
    """Return the Python command within `argv`, such as `env A=1 python main.py`, or None."""
    return next((parse_python(argv[index:], cwd) for index, argument in enumerate(argv) if is_python(argument)), None)


def create_hooked_environment(address: str) -> dict[str, str]:
    """Return a copy of `os.environ` with which each Python process connects to the server at `address`."""
    path = os.pathsep.join(filter(None, [str(BOOTSTRAP_DIRECTORY), os.environ.get("PYTHONPATH")]))
    inherited = {name: value for name, value in os.environ.items() if name not in ("SFGANS_JOB", "SFGANS_EDITED")}
    return inherited | {"PYTHONPATH": path, "SFGANS_SOCKET": address}
