"""Li, Abu Farha and Gall's timestamp supervision: github.com/ZheLi2020/TimestampActionSeg."""

import itertools
import random

import numpy as np

from sfgans_core import Adapter, Workspace, read_labels

from .common.layouts import get_only_split, write_pickled_npy
from .common.repairs import NUMPY_ALIASES


def prepare_workspace(workspace: Workspace) -> None:
    # The output directories' names contain the start time, so a later prediction would find no model.
    workspace.set_constant("time_data", "")
    (workspace.cwd / "result").mkdir(exist_ok=True)
    name = get_annotation_file(workspace)
    if workspace.call.action == "train" and not (workspace.source / name).exists():
        videos, stride = get_only_split(workspace)[1].train, get_stride(workspace)
        timestamps = {f"{v}.txt": sample_timestamps(read_labels(workspace.source, v)[::stride], v) for v in videos}
        write_pickled_npy(workspace.data / name, timestamps)
        workspace.notes.append(
            f"The data set has no {name}, so one seeded timestamp was sampled for each training segment. "
            f"They are in the run directory: {(workspace.data / name).relative_to(workspace.folder)}."
        )


def get_annotation_file(workspace: Workspace) -> str:
    return f"groundTruth/{workspace.data.name}_annotation_all.npy"


def get_stride(workspace: Workspace) -> int:
    return int(str(workspace.call.constant("sample_rate")))


def read_timestamps(workspace: Workspace, video: str) -> list[int]:
    # The codebase unpickles this file too.
    timestamps = np.load(workspace.data / get_annotation_file(workspace), allow_pickle=True).item()
    stride = get_stride(workspace)
    return [int(frame) * stride for frame in timestamps.get(f"{video}.txt", ())]


def sample_timestamps(labels: list[str], video: str) -> list[int]:
    """Sample one frame index per segment. The seed is `video`, so that every arm and seed has the same labels."""
    rng = random.Random(video)
    return [rng.choice(list(frames)) for _, frames in itertools.groupby(range(len(labels)), labels.__getitem__)]


ADAPTER = Adapter(
    name="timestamp",
    markers={"batch_gen.py": "_annotation_all", "model.py": "def confidence_loss"},
    scripts={"main.py": "{action}"},
    options={"action": "train", "dataset": "breakfast", "split": "1"},
    outputs=("models", "results", "result", "runs"),
    predictions="results/{dataset}/margin_map_both_split_{split}",
    labelled_frames=read_timestamps,
    repairs=(NUMPY_ALIASES,),
    prepare=prepare_workspace,
)
