"""Data set helpers: class names, placeholder labels and pickled arrays."""

import pickle
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sfgans_core import Layout, SfgansError, Split, Video, Workspace, read_lines, write_lines


class EveryClassLayout(Layout):
    """Placeholder labels cover every class, since these codebases fail on one segment or on background alone."""

    def write_stand_ins(self, root: Path, split: str, videos: Sequence[Video], trained_on: Path) -> None:
        super().write_stand_ins(root, split, videos, trained_on)
        names = list(read_class_names(root).values())
        for video in videos:
            labels = (names[frame * len(names) // video.frames] for frame in range(video.frames))
            write_lines(root / "groundTruth" / f"{video.name}.txt", labels)


def read_class_names(root: Path) -> dict[int, str]:
    path = root / "mapping.txt"
    try:
        return {int(class_id): name for class_id, name in (line.split(maxsplit=1) for line in read_lines(path))}
    except ValueError:
        raise SfgansError(f"{path} must have a class id and a class name on each line.") from None


def get_only_split(workspace: Workspace) -> tuple[str, Split]:
    """Return the only item of `workspace.splits`. On new videos it is the trained split, regardless of the command."""
    ((name, split),) = workspace.splits.items()
    return name, split


def write_pickled_npy(path: Path, value: dict[str, list[int]]) -> None:
    """Save `value` in a form that NumPy 1 can load too. The pickle of `numpy.save` refers to modules of NumPy 2."""

    class AsArray:
        def __reduce__(self) -> tuple[object, ...]:
            return np.array, (value,)

    path.unlink(missing_ok=True)  # It may be a link to the user's file.
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|O", "fortran_order": False, "shape": ()})
        pickle.dump(AsArray(), file, protocol=2)
