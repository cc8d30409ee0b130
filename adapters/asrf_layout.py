"""The label arrays and lists of videos that ASRF's scripts in `utils/` derive from a data set."""

import csv
import io
from pathlib import Path

import numpy as np

from sfgans_core import SfgansError, Split, Workspace, read_labels, read_lines, write_lines

from .common.layouts import EveryClassLayout, get_only_split, read_class_names

COLUMNS = {"feature": "features", "label": "gt_arr", "boundary": "gt_boundary_arr"}
VALIDATION_PERIOD = 10


class ArrayLayout(EveryClassLayout):
    inputs = (*EveryClassLayout.inputs, "gt_arr", "gt_boundary_arr")


def write_lists_and_arrays(workspace: Workspace, csv_directory: Path, has_validation: bool) -> None:
    """Write the video lists and label arrays to `workspace.data`. Keep the user's arrays and video order, if any."""
    split_name, split = get_only_split(workspace)
    lists = {"test": list(split.test)}
    if workspace.call.action == "train":
        validation = list(split.train[VALIDATION_PERIOD - 1 :: VALIDATION_PERIOD])
        lists |= {"train": [video for video in split.train if video not in validation], "val": validation}
        files = {part: csv_directory / f"{part}{split_name}.csv" for part in lists}
        if any(file.exists() for file in files.values()):
            lists = {part: _read_list(workspace, file) for part, file in files.items()}
            _check_lists(lists, split, csv_directory)
        workspace.held_out.update(lists["val"] if has_validation else ())
    class_ids = {name: class_id for class_id, name in read_class_names(workspace.source).items()}
    for part, videos in lists.items():
        text = io.StringIO()
        rows = ([workspace.data / directory / f"{video}.npy" for directory in COLUMNS.values()] for video in videos)
        csv.writer(text).writerows([list(COLUMNS), *rows])
        write_lines(workspace.data / f"{part}{split_name}.csv", text.getvalue().splitlines())
        for video in videos:
            _write_arrays(workspace, video, class_ids)


def _read_list(workspace: Workspace, file: Path) -> list[str]:
    paths = [workspace.call.path(row.get("feature") or "") for row in csv.DictReader(read_lines(file))]
    expected = (workspace.call.data / "features").resolve()
    for directory in {path.parent for path in paths}:
        if directory.exists() and directory.resolve() != expected:
            raise SfgansError(f"{file} lists features in {directory}, not {expected}. Correct it or dataset_dir.")
    return [path.stem for path in paths]


def _check_lists(lists: dict[str, list[str]], split: Split, directory: Path) -> None:
    mismatched = ({*lists["train"], *lists["val"]} ^ set(split.train)) | (set(lists["test"]) ^ set(split.test))
    if mismatched:
        raise SfgansError(
            f"{split.origin} and the lists in {directory} disagree on the video {min(mismatched)} "
            f"(mismatch count: {len(mismatched)}). Regenerate the lists with utils/make_csv_files.py, or remove them."
        )


def _write_arrays(workspace: Workspace, video: str, class_ids: dict[str, int]) -> None:
    labels = read_labels(workspace.source, video)
    if unknown := set(labels) - set(class_ids):
        raise SfgansError(f"{workspace.source / 'mapping.txt'} lacks {min(unknown)!r}, a label of {video}.")
    classes = np.array([class_ids[label] for label in labels], dtype=float)
    is_boundary = np.diff(classes, prepend=-1) != 0
    for directory, array in (("gt_arr", classes), ("gt_boundary_arr", is_boundary.astype(float))):
        file = Path(directory, f"{video}.npy")
        if not (workspace.source / file).exists():
            (workspace.data / directory).mkdir(exist_ok=True)
            (workspace.data / file).unlink(missing_ok=True)  # It may be a link to the user's file.
            np.save(workspace.data / file, array)
