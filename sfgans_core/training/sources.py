"""Partitioning the input of a fit into training, validation and test videos."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from ..data.features import Array, create_in_memory_videos
from ..data.layout import (
    Split,
    create_directory_split,
    find_missing_videos,
    list_split_names,
    read_split,
    read_video_list,
    resolve_split_name,
)
from ..data.leakage import VideoPartition
from ..data.problems import raise_on_errors, summarise_problems
from ..errors import SfgansError, log

Arrays = Iterable[Array | Tensor]
Data = str | os.PathLike[str] | Split | Arrays
Validation = str | os.PathLike[str] | Arrays | None


def partition_videos(
    data: Data, split: int | str | None, validation: Validation, *, all_data: bool, select_on_test: bool
) -> VideoPartition:
    if isinstance(data, str | os.PathLike):
        partition = _partition_split(find_split(Path(data), split, all_data), validation)
    elif split is not None:
        raise SfgansError(f"split={split!r} needs a data set's directory as the data.")
    elif isinstance(data, Split):
        partition = _partition_split(data, validation)
    else:
        partition = _partition_arrays(data, validation)

    if select_on_test and not partition.validation:
        if not partition.test:
            raise SfgansError(
                "--protocol paper selects the epoch on test videos, but this data has none. "
                "Pass a data set and --split, or --validation."
            )
        partition = replace(partition, validation=partition.test)
    if all_data:
        # Prepend them, so that the videos held out from the end are still training videos.
        partition = replace(partition, train=partition.test + partition.train)
    if not partition.train:
        raise SfgansError("No videos are left to train on. List at least one that is not for validation.")
    return partition


def find_split(root: Path, split: int | str | None, all_data: bool = False) -> Split:
    """Return a split of the data set at `root`, or all videos of a plain directory as a training list."""
    uses_all_videos = all_data and split is None and len(list_split_names(root)) > 1
    if not uses_all_videos and (name := resolve_split_name(root, split)) is not None:
        return read_split(root, name)
    directory_split = create_directory_split(root)
    parent = directory_split.features.parent
    if not all_data and directory_split.features.name == "features" and list_split_names(parent):
        advice = f"To keep test videos out, pass {parent} and --split."
        log.warning("Every video in %s counts as a training video. %s", directory_split.features, advice)
    return directory_split


def _partition_split(split: Split, validation: Validation) -> VideoPartition:
    if validation is None:
        names = split.validation
    elif isinstance(validation, str | os.PathLike):
        names = read_video_list(Path(validation))
        raise_on_errors(find_missing_videos(split.features, names, Path(validation)).values())
    else:
        raise SfgansError("With data in files, `validation` must be the path of a list of videos.")
    # check_no_leak handles test videos in `names`, because the options may allow them.
    test_names, held_out = set(split.test), set(names)
    videos, problems = replace(split, validation=tuple(name for name in names if name not in test_names)).describe()
    raise_on_errors(problems)
    if problems:
        log.warning("%s", summarise_problems(problems))
    train = [name for name in split.train if name not in held_out]
    return VideoPartition(*([videos[name] for name in subset] for subset in (train, names, split.test)))


def _partition_arrays(data: Arrays, validation: Validation) -> VideoPartition:
    if isinstance(validation, str | os.PathLike):
        raise SfgansError("With arrays as the data, `validation` must be a list of arrays too.")
    train = create_in_memory_videos(map(_convert_to_array, data))
    arrays = [] if validation is None else validation
    held_out = create_in_memory_videos(map(_convert_to_array, arrays), "validation array")
    if train and held_out and train[0].dim != held_out[0].dim:
        raise SfgansError(
            f"The validation arrays have D = {held_out[0].dim}. Expected the training D = {train[0].dim}."
        )
    return VideoPartition(train, held_out, [])


def _convert_to_array(features: Array | Tensor) -> Array:
    if isinstance(features, Tensor):
        return (features.float() if features.itemsize < 4 else features).numpy(force=True)
    return features
