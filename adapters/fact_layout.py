"""Where FACT looks for a data set, and its layout for EgoProceL and Epic-Kitchens."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from sfgans_core import Config, SfgansError, Split, Video, Workspace, read_labels, read_lines, write_lines

from .common.layouts import EveryClassLayout, get_only_split, read_class_names

BUILTIN_DATASETS = {"breakfast": "breakfast", "gtea": "gtea", "ego": "egoprocel", "epic": "epic-kitchens/processed"}
"""The data sets whose paths are hard-coded, and their directories in `data/`."""
FLAT_LIST_DATASETS = ("ego", "epic")
"""These list their videos in `splitK.train` and `splitK.test`, and their files are (T, D)."""
PATH_KEYS = {"feature_path": "features", "groundTruth_path": "groundTruth", "split_path": "splits"}
PATH_KEYS |= {"map_fname": "mapping.txt"}
EPIC_MAPPINGS = ("verb_mapping.txt", "noun_mapping.txt")


class FactLayout(EveryClassLayout):
    inputs = (*EveryClassLayout.inputs, *EPIC_MAPPINGS)

    def read_split(self, root: Path, split: str) -> Split:
        if not (test := _read_flat_list(root, split, "test")):
            return super().read_split(root, split)
        return Split(root / "features", _read_flat_list(root, split, "train"), test, origin=f"Split {split} of {root}")

    def read_truth(self, root: Path, split: str) -> dict[str, list[str]]:
        return {video: read_labels(root, video) for video in self.read_split(root, split).test}

    def videos_to_segment(self, root: Path, split: str) -> list[Path]:
        paths = [root / "features" / f"{video}.npy" for video in _read_flat_list(root, split, "test")]
        return paths or super().videos_to_segment(root, split)

    def write_stand_ins(self, root: Path, split: str, videos: Sequence[Video], trained_on: Path) -> None:
        super().write_stand_ins(root, split, videos, trained_on)
        for name in EPIC_MAPPINGS:
            if (trained_on / name).exists():
                write_lines(root / name, read_lines(trained_on / name))


def get_data_root(config: Config) -> Path:
    call, name = config.call, str(config["dataset"])
    if name in BUILTIN_DATASETS or not config["feature_path"]:
        return call.code.resolve().parent / "data" / BUILTIN_DATASETS.get(name, name)
    root = call.path(config["feature_path"]).parent
    for key, part in PATH_KEYS.items():
        if call.path(str(config[key])) != root / part:
            raise SfgansError(f"{key} is {config[key]}, but sfgans needs it to be {root / part}. Link it there.")
    return root


def is_time_first(config: Config) -> bool:
    name = config["dataset"]
    if name in BUILTIN_DATASETS:
        return name in FLAT_LIST_DATASETS
    return bool(config["feature_path"] and not config["feature_transpose"])


def stage_dataset(workspace: Workspace, config: Config) -> dict[str, object]:
    """Complete the data set in `workspace.data`, and return the configuration keys that point to it."""
    split_name, split = get_only_split(workspace)
    keys: dict[str, object] = {"dataset": config["dataset"], "split": f"split{split_name}"}
    if config["dataset"] in FLAT_LIST_DATASETS:
        write_lines(workspace.data / f"split{split_name}.train", split.train or split.test)
        write_lines(workspace.data / f"split{split_name}.test", split.test)
    if config["dataset"] in BUILTIN_DATASETS:
        return keys
    if not config["feature_path"]:
        _fill_missing_keys(workspace, config)
    return keys | {key: workspace.data / part for key, part in PATH_KEYS.items()}


def _fill_missing_keys(workspace: Workspace, config: Config) -> None:
    """Infer from the training labels the keys that FACT's gen_config.py would write."""
    labels = [read_labels(workspace.source, video) for video in get_only_split(workspace)[1].train]
    counts = [len(set(row) if config["Loss.match"] == "o2m" else list(itertools.groupby(row))) for row in labels]
    background = [class_id for class_id, name in read_class_names(workspace.source).items() if name == "background"]
    inferred = {"average_transcript_len": fmean(counts or [0]), "bg_class": min(background, default=config["bg_class"])}
    missing = {key: value for key, value in inferred.items() if key not in config.stated}
    if missing and workspace.call.action == "train":
        workspace.notes.append(f"Inferred from the training labels: {missing}.")
    config.stated |= missing | {"feature_transpose": True}


def _read_flat_list(root: Path, split: str, part: str) -> tuple[str, ...]:
    has_lists = (root / f"split{split}.test").exists()
    return tuple(line.removesuffix(".txt") for line in read_lines(root / f"split{split}.{part}")) if has_lists else ()
