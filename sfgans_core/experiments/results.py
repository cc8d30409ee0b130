"""The schema of `results.json`."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..utils.files import write_bytes

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The settings that all runs of a comparison share."""

    data: str
    """The data set's path, with an optional `{split}` placeholder."""
    command: list[str]
    """The train command, with a `{split}` placeholder. Empty for the built-in segmenter."""
    cwd: str
    adapter: str | None
    epochs: int | None
    """None keeps the command's own epoch count."""
    overrides: dict[str, str]
    arch: str | None
    steps: int | None
    all_data: bool
    protocol: str | None
    precision: str

    def get_data_path(self, split: str) -> Path:
        return Path(self.data.replace("{split}", split))


@dataclass(kw_only=True)
class Result:
    """The result of one arm on one split with one seed."""

    arm: str
    split: str
    seed: int
    status: str = "pending"
    """`finished`, `failed` or `pending`."""
    error: str | None = None
    scores: dict[str, float] = field(default_factory=dict)
    """The value of `Scores.as_dict`. Empty unless `status` is `finished`."""
    seconds: float | None = None
    adapter: str | None = None
    features: str | None = None
    """A description of the segmenter's input features."""
    strength: float | None = None
    """The noise strength, or None without sampling."""
    noise_version: int = 1
    """The `NOISE_VERSION` at training time."""
    caveats: list[str] = field(default_factory=list)
    folder: str | None = None
    predictions: str | None = None
    generator: str | None = None
    """`folder`, `predictions` and `generator` are relative to the comparison's output directory."""
    decoded_scores: dict[str, float] = field(default_factory=dict)
    """The scores of the decoded predictions, with the keys of `scores`. Empty without `compare(decode=True)`."""
    decoding_error: str | None = None
    """The error message, if decoding a finished run failed."""

    @property
    def name(self) -> str:
        return f"{self.arm.replace(':', '_')}-split{self.split}-seed{self.seed}"

    def as_dict(self) -> dict[str, Any]:
        """Return the fields, with the items of `scores` at the top level."""
        stored = asdict(self)
        return {**{key: stored.pop(key) for key in ("arm", "split", "seed")}, **stored.pop("scores"), **stored}


@dataclass(frozen=True)
class Results:
    setup: Setup
    runs: list[Result]
    """One for each requested arm, split and seed, including failed and pending runs."""

    @property
    def has_decoding(self) -> bool:
        """Whether decoding was attempted on any run."""
        return any(run.decoded_scores or run.decoding_error for run in self.runs)

    @property
    def has_errors(self) -> bool:
        """Whether any run failed, or could not be decoded."""
        return any(run.status == "failed" or run.decoding_error for run in self.runs)

    def write_json(self, path: Path) -> None:
        stored = {"format_version": FORMAT_VERSION, **asdict(self.setup), "runs": [run.as_dict() for run in self.runs]}
        write_bytes(path, json.dumps(stored, indent=1).encode() + b"\n")


def read_json_object(path: Path) -> dict[str, Any]:
    """Return an empty dictionary if `path` is missing or does not contain a JSON object."""
    try:
        stored = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return stored if isinstance(stored, dict) else {}
