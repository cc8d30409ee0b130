"""Reads the MS-TCN layout. Like any wrapped codebase, the segmenter imports nothing from sfgans."""

import re
from pathlib import Path, PurePosixPath

import numpy as np
import torch
from torch import Tensor

LENGTH_TOLERANCE = 40
"""Extractors leave features a few frames off their labels. More than this means another frame rate."""


class InputError(Exception):
    """A user's mistake, reported without a traceback."""


def read_lines(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if not lines:
        raise InputError(f"{path} is empty.")
    return lines


def read_videos(root: Path, part: str, split: str) -> list[str]:
    lines = read_lines(root / "splits" / f"{part}.split{split}.bundle")
    return [re.sub(r"\.(txt|npy)$", "", PurePosixPath(line).name) for line in lines]


def read_classes(root: Path) -> list[str]:
    """Class names, in the order of `mapping.txt`."""
    path = root / "mapping.txt"
    rows = [line.split(maxsplit=1) for line in read_lines(path)]
    if bad := [row[0] for row in rows if len(row) < 2]:
        raise InputError(f"{path} has the line {bad[0]!r}. Expected an id and a label on each line.")
    return list(dict.fromkeys(label for _, label in rows))


def read_labels(root: Path, video: str, classes: list[str]) -> Tensor:
    path = root / "groundTruth" / f"{video}.txt"
    ids = {label: index for index, label in enumerate(classes)}
    try:
        return torch.tensor([ids[label] for label in read_lines(path)])
    except KeyError as error:
        raise InputError(f"{path} has the label {error}. Add it to {root / 'mapping.txt'}.") from None


def load_features(root: Path, video: str, dim: int | None = None, frames: int | None = None) -> Tensor:
    """(time, dim) float32, of about `frames` frames. Never cached, since a wrapper may vary each load."""
    path = root / "features" / f"{video}.npy"
    try:
        stored = np.load(path)
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is truncated, pickled or not a .npy file ({error}).") from None
    if stored.ndim != 2 or stored.size == 0 or dim not in (None, len(stored)):
        raise InputError(f"{path} has shape {stored.shape}. Expected ({dim or 'D'}, T).")
    if frames is not None and abs(stored.shape[1] - frames) > LENGTH_TOLERANCE:
        raise InputError(
            f"{path} has shape {stored.shape}, but the video has {frames} labels. "
            "Expected (D, T), with a frame for each label."
        )
    return torch.from_numpy(np.require(stored, np.float32, "W")).T
