"""The contract between sfgans and a codebase."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from ..data.layout import Layout
from ..evaluation.convention import Convention
from .script import Options, Script

if TYPE_CHECKING:
    from .call import Call
    from .workspace import Workspace


@dataclass(frozen=True)
class Repair:
    """A regular-expression edit that fixes one `breakage` of a codebase. It never changes what the model computes."""

    breakage: str
    """The problem, as the summary shows it."""
    files: str
    """A path relative to the codebase's root, or a glob such as `*.py`."""
    pattern: str
    """A regular expression, applied with `re.MULTILINE`. If it does not match, the repair is skipped."""
    replacement: str
    required: bool = False
    """Whether a missing match is an error, because the run would otherwise be silently wrong."""

    def apply(self, file: PurePath, script: Script) -> Script:
        if not file.match(self.files):
            return script
        return replace(script, text=re.sub(self.pattern, self.replacement, script.text, flags=re.MULTILINE))


DOTTED_NAMES_REPAIR = Repair(
    "it truncates a video name at the first dot, and some video names contain a dot",
    "*.py",
    r"""(?<!version)(?<!version__)\.split\((['"])\.\1\)\[0\]""",
    r".rsplit(\1.\1, 1)[0]",
    required=True,
)


def build_predict_arguments(call: "Call") -> Sequence[str]:
    """Return the target and arguments of the train command `call`, with `--action=predict`."""
    return [*call.python.target, *call.parser.with_option(call.python.arguments, "action", "predict")]


@dataclass(frozen=True, kw_only=True)
class Adapter:
    """The description of a codebase. The defaults are those of the MS-TCN family.

    In a *template*, `{name}` is replaced by the value of the script's option `name`, such as `--split`.
    """

    name: str
    markers: Mapping[str, str]
    """Detects the codebase: maps each file to a regular expression that its text must contain."""
    scripts: Mapping[str, str] = field(default_factory=lambda: {"main.py": "{action}", "eval.py": "evaluate"})
    """Maps each script to a template for its action: `train`, `predict` or `evaluate`, which loads no features."""
    options: Mapping[str, str] = field(default_factory=lambda: {"action": "train", "dataset": "gtea", "split": "1"})
    """The options that select the action and the data, with the defaults to use if the script declares none."""

    data: str = "data/{dataset}"
    """A template for the data set's root. Paths are relative to the working directory."""
    split: str = "{split}"
    all_splits: str | None = None
    """The value of `split` with which one process iterates over all splits."""
    layout: Layout = field(default_factory=Layout)
    time_first: Callable[["Workspace"], bool] = lambda workspace: False
    """Whether the codebase expects (T, D) files instead of (D, T)."""
    cuts_names_at_dots: bool = True
    """Whether the codebase parses `a.b.txt` as the video `a`, so that such names need `DOTTED_NAMES_REPAIR`."""
    reloads: bool = True
    """Whether the codebase reloads each training video in every epoch."""
    labelled_frames: Callable[["Workspace", str], Sequence[int]] | None = None
    """Returns the indices of a training video's frames whose labels the codebase uses. None means all frames."""

    outputs: Sequence[str] = ("models", "results")
    """Templates for the output directories. The user's existing outputs are never copied to a run directory."""
    predictions: str | None = "results/{dataset}/split_{split}"
    """A template for the directory of prediction files."""
    predict: Callable[["Call"], Sequence[str]] | None = build_predict_arguments
    """Maps a train call to the arguments of `python` that predict with its model. None if training also predicts."""
    convention: Convention = field(default_factory=Convention)

    seed: str | None = "seed"
    """The constant or option that `--seed` sets. Python, NumPy and torch are always seeded."""
    feature_size: str | None = "features_dim"
    """The constant or option that is set to the feature dimension D."""
    epochs: str = "num_epochs"
    """The constant or option that `compare --epochs` sets."""
    repairs: Sequence[Repair] = ()

    read_config: Callable[["Call"], Options] | None = None
    """Returns more options, such as a configuration file's. Templates can use them, and they identify the run."""
    moves_arguments: bool = True
    """Whether path arguments are mapped into the run directory. Set it to False if `prepare` maps them."""
    prepare: Callable[["Workspace"], None] | None = None
    """Completes the run directory before each script starts."""

    def __post_init__(self) -> None:
        # An invalid adapter must fail its plugin's import, and not a later run of another codebase.
        if not (self.markers and self.scripts):
            raise ValueError("An adapter needs at least one marker and one script.")
        for pattern in (*self.markers.values(), *(repair.pattern for repair in self.repairs)):
            re.compile(pattern)

    def matches_codebase(self, code: Path) -> bool:
        files = {code / name: pattern for name, pattern in self.markers.items()}
        return all(path.is_file() and re.search(regex, Script.from_file(path).text) for path, regex in files.items())

    def with_dotted_names(self) -> "Adapter":
        """Return an adapter that supports video names with dots."""
        if not self.cuts_names_at_dots:
            return self
        return replace(self, repairs=(*self.repairs, DOTTED_NAMES_REPAIR), cuts_names_at_dots=False)

    def read_repaired_script(self, code: Path, file: PurePath) -> tuple[Script, list[Repair]]:
        """Return the repaired script `code / file`, and the repairs that changed it."""
        script, applied = Script.from_file(code / file), []
        for repair in self.repairs:
            before, script = script, repair.apply(file, script)
            if script != before:
                applied.append(repair)
        return script, applied
