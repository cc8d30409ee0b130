"""Detects scripts that would read unintended inputs, or write outside their run directory."""

import ast
import contextlib
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePath

from ..data.layout import Layout, Split
from ..errors import SfgansError, log
from ..plugins.call import Action, Call
from ..plugins.python_command import PythonCommand
from ..plugins.script import Script
from ..plugins.workspace import Workspace
from ..runs.manifest import Run
from ..utils.formatting import format_path


def check_absolute_outputs(call: Call) -> None:
    """Raise for an absolute path into the user's existing outputs. Warn of others with an output's name."""
    if call.action is Action.EVALUATE:
        return
    outputs = [call.path(call.fill(template)) for template in call.adapter.outputs]
    for origin, text in _iterate_strings(call):
        path = Path(os.path.expanduser(text))
        # A fragment that is joined to another path, such as "/results/", starts with no existing directory.
        if not (path.is_absolute() and len(path.parts) > 2 and os.path.isdir(Path(*path.parts[:2]))):
            continue
        if os.path.isfile(path):  # Usually pretrained weights.
            continue
        for output in outputs:
            if Path(os.path.realpath(path)).is_relative_to(os.path.realpath(output)) and any(output.glob("*")):
                raise SfgansError(
                    f"{origin} names {text}, so the script could overwrite your own {format_path(output)}/. "
                    "Use a relative path, which resolves in the run directory, or run in place with --adapter none."
                )
        if not path.is_relative_to(call.data) and any(output.name in path.parts[-3:] for output in outputs):
            log.warning(
                f"{origin} names {text}. Files written there are not isolated, so each run overwrites those of "
                "the previous run. Use a relative path."
            )


def _iterate_strings(call: Call) -> Iterator[tuple[str, str]]:
    """Yield the location and text of each string in the script or `--set`, except defaults of output flags."""
    redirected = [call.parser.defaults[name] for name in call.parser.flags if f"{{{name}}}" in call.adapter.outputs]
    for node in ast.walk(call.script.parse_ast()):
        match node:
            case ast.Constant(str(text)) if text.isprintable() and text not in redirected:
                yield f"{format_path(call.script.path)}, line {node.lineno},", text
    yield from ((f"--set {name}", text.strip("'\"")) for name, text in call.overrides.items())


def check_unrecognized_script(python: PythonCommand, call: Call, run: Run) -> None:
    """Raise if `python.script`, which runs in the user's directory, would read older outputs than those of `run`."""
    script, runs_name = python.script, run.folder.parent.name
    if not (script and script.is_file() and script.is_relative_to(call.python.cwd)):
        return
    if python.cwd.is_relative_to(run.folder) or any(runs_name in argument for argument in python.arguments):
        return
    text = " ".join([Script.from_file(script).text, *python.arguments])
    for output in (PurePath(path).name for path in run.record.outputs):
        if (python.cwd / output).is_dir() and re.search(rf"""(^|["'/ =]){re.escape(output)}($|["'/])""", text):
            raise SfgansError(
                f"{format_path(script)} names {output}/, but no adapter recognises it, so it would read your existing "
                f"{output}/. Run it in the run directory: cd {shlex.quote(format_path(run.folder))}"
            )


def check_nested_script(call: Call | None, parent: Workspace) -> None:
    """A nested script shares the run directory and generator of `parent`, so it must have the same split."""
    if call and (call.split not in (parent.call.split, *parent.splits) or call.data.name != parent.data.name):
        raise SfgansError(
            f"{parent.call.file} started {call.file} with a different data set or split. "
            "Start each from a shell script instead."
        )


def looks_like_features(path: str | None) -> bool:
    return path is not None and path.endswith(".npy") and "feat" in "/".join(Path(path).parts[-3:-1]).lower()


def find_loaded_split(load_counts: Counter[str], expected: Split, layout: Layout, root: Path) -> str | None:
    """Return the name of a split other than `expected` whose training or test videos are exactly the loaded ones."""
    loaded, expected_test, max_count = set(load_counts), set(expected.test), max(load_counts.values())
    # A script that also tests loads its training videos most often.
    most_loaded = {video for video, count in load_counts.items() if count == max_count}
    for name in layout.split_names(root):
        with contextlib.suppress(SfgansError):
            other = layout.read_split(root, name)
            train, test = set(other.train), set(other.test)
            # With two splits, the training videos of one are the test videos of the other.
            if expected_test not in (train, test) and (train in (loaded, most_loaded) or test == loaded):
                return name
    return None
