"""Exports predictions as label names, for codebases that write none."""

from sfgans_core import Workspace, write_lines

from .layouts import read_class_names

PREDICTIONS = "predictions"
EXPORT = '__import__("sfgans_export").save'
"""The function that a repair calls with a video's name or path and its class ids. `write_exporter` provides it."""

_EXPORTER = """\
import os


def save(video, ids):
    name = os.path.basename(video)
    name = name[:-4] if name.endswith((".npy", ".txt")) else name
    os.makedirs({directory!a}, exist_ok=True)
    with open(os.path.join({directory!a}, name + ".txt"), "w", encoding="utf-8") as file:
        file.writelines((NAMES[int(number)] + "\\n") * {stride} for number in ids)


NAMES = {names!a}"""


def write_exporter(workspace: Workspace, stride: int = 1) -> None:
    """Write the module of `EXPORT`. It repeats each label `stride` times, since `sfgans score` needs every frame."""
    text = _EXPORTER.format(directory=PREDICTIONS, stride=stride, names=read_class_names(workspace.source))
    write_lines((workspace.cwd if workspace.call.python.module else workspace.code) / "sfgans_export.py", [text])
