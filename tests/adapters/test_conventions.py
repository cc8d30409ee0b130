"""Each adapter's convention against its codebase's scorer, which is read from the checkout in vendor/."""

import argparse
import ast
import collections
import contextlib
import copy
import glob
import io
import itertools
import os
import re
import statistics
import sys
import typing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import numpy as np
import pytest
import torch
from cli_runner import ROOT

from sfgans_core.data.layout import Layout
from sfgans_core.evaluation.convention import Convention
from sfgans_core.evaluation.predictions import read_prediction
from sfgans_core.evaluation.scores import score
from sfgans_core.plugins.registry import find_adapter
from sfgans_core.utils.files import write_lines

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # LTContext gives tensors to NumPy

VENDOR = ROOT / "vendor"
HEADER = "### Frame level recognition: ###"
KEYS = ("acc", "edit", "f1@10", "f1@25", "f1@50")
ACTIONS = [f"action{index}" for index in range(10)]
CLASSES = {
    "gtea": [*ACTIONS, "background"],
    "breakfast": ["SIL", *ACTIONS],
    "50salads": [*ACTIONS, "action_start", "action_end"],
}
"""The non-action labels have their real names, and the class ids that FACT hard-codes."""


@dataclass
class Case:
    """A data set's name, its classes, and each test video's true and predicted labels."""

    name: str
    classes: list
    videos: dict

    def write_files(self):
        """Write the case to the working directory in the MS-TCN layout, and return the arguments of `score`."""
        root = Path("data", self.name)
        write_lines(root / "mapping.txt", [f"{index} {label}" for index, label in enumerate(self.classes)])
        write_lines(root / "splits/test.split1.bundle", [f"{video}.txt" for video in self.videos])
        for video, (truth, _) in self.videos.items():
            write_lines(root / "groundTruth" / f"{video}.txt", truth)
        return root, self.write_predictions("predictions"), 1

    def write_predictions(self, directory, suffix=""):
        for video, (_, predicted) in self.videos.items():
            write_lines(Path(directory, video + suffix), [HEADER, " ".join(predicted)])
        return directory

    def iterate_class_ids(self):
        for video, pair in self.videos.items():
            yield video, *(np.array([self.classes.index(label) for label in side]) for side in pair)


def create_random_case(name, extra_frames):
    """Short segments, so that one frame more or less moves an IoU across a threshold."""
    random = np.random.default_rng(0)
    classes = CLASSES[name]
    used = [label for label in classes if label not in ACTIONS[3:]]
    videos = {}
    for index in range(30):
        segments = np.array([ACTIONS[0], *random.choice(used, random.integers(3, 12))])
        predicted_segments = np.where(random.random(len(segments)) < 0.2, random.choice(used, len(segments)), segments)
        lengths = random.integers(2, 8, len(segments))
        truth = segments.repeat(lengths)
        predicted = predicted_segments.repeat(np.maximum(lengths + random.integers(-3, 4, len(segments)), 1))
        frames = np.minimum(np.arange(len(truth) + extra_frames), len(predicted) - 1)
        videos[f"video{index}"] = truth.tolist(), predicted[frames].tolist()
    return Case(name, classes, videos)


class OldNumpy:
    float = float

    def __getattr__(self, name):
        return getattr(np, name)


def load_definitions(*files, **imported):
    """Load the functions and classes of `files`, without running their imports or other statements."""
    modules = {module.__name__: module for module in (argparse, copy, glob, os, re, torch)}
    names = {**vars(typing), **vars(collections), **modules, "np": OldNumpy(), "__name__": "checkout", **imported}
    for file in files:
        text = re.sub(r"^( +)print (?!\()(.+)$", r"\1print(\2)", file.read_text(), flags=re.MULTILINE)  # Python 2
        body = [node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        exec(compile(ast.Module(body, []), str(file), "exec"), names)
    return SimpleNamespace(**names)


def evaluate_setting(file, pattern, **names):
    """Evaluate the expression that `pattern` captures in `file`, a script that cannot be partially run."""
    return eval(re.search(pattern, file.read_text(), re.DOTALL)[1], names)


def parse_printed_metrics(function, *arguments):
    """Call the scorer `function`, and parse the metrics in its standard output."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        function(*arguments)
    labels = ("Acc|frame accuracy", "Edit|Edit score", r"F1@0\.10", r"F1@0\.25", r"F1@0\.50")
    return [float(re.search(rf"^(?:{label}): (.+)$", output.getvalue(), re.MULTILINE)[1]) for label in labels]


def score_with_mstcn(code, case, subdirectory=""):
    case.write_predictions(f"results/{case.name}/split_1/{subdirectory}")
    with patch.object(sys, "argv", ["eval.py", "--dataset", case.name]):
        return parse_printed_metrics(load_definitions(code / "eval.py").main)


def score_with_timestamp(code, case):
    case.write_predictions(f"results/{case.name}/margin_map_both_split_1")
    return parse_printed_metrics(
        load_definitions(code / "eval.py", xlsxwriter=MagicMock()).evaluate, case.name, "1", ""
    )


def score_with_asformer(code, case):
    videos = f"data/{case.name}/splits/test.split1.bundle"
    acc, edit, f1 = load_definitions(code / "eval.py").func_eval(case.name, "predictions/", videos)
    return [acc, edit, *f1]


def score_with_diffact(code, case):
    directory = case.write_predictions("prediction", ".txt")
    acc, edit, f1 = load_definitions(code / "utils.py").func_eval(
        f"data/{case.name}/groundTruth", directory, case.videos
    )
    return [acc, edit, *f1]


def score_with_online_mstcn2(code, case):
    f1_score = pytest.importorskip("sklearn.metrics").f1_score
    codebase = load_definitions(code / "metrics.py", f1_score=f1_score, st=statistics, colored=lambda text, _: text)
    for video, (truth, _) in case.videos.items():
        write_lines(Path("transcriptions", f"{video}.txt"), [f"{t} {t} {label}" for t, label in enumerate(truth)])
    predictions = [np.array(predicted) for _, predicted in case.videos.values()]
    metrics, _ = codebase.metric_calculation("transcriptions", predictions, list(case.videos))
    return [metrics[f"{key} "] for key in ("Acc", "Edit", "F1@10", "F1@25", "F1@50", "F1-macro")]


def score_with_fact(code, case):
    codebase = load_definitions(code / "utils/utils.py", code / "utils/evaluate.py")
    counts_background = "eval_bg: true" in (code / f"configs/{case.name}.yaml").read_text()
    background = evaluate_setting(code / "utils/dataset.py", rf'dataset == "{case.name}".*?bg_class = (\[.*?\])')
    checkpoint = codebase.Checkpoint(0, [] if counts_background else background)
    # FACT's loader truncates the labels to the features' length.
    checkpoint.add_videos(
        codebase.Video(video, gt_label=truth[: len(predicted)], pred=predicted)
        for video, truth, predicted in case.iterate_class_ids()
    )
    metrics = checkpoint.compute_metrics()
    return [metrics[key] for key in ("Acc", "Edit", "F1@0.10", "F1@0.25", "F1@0.50")]


def score_with_ltcontext(code, case):
    files = ("base", "external/mstcn_code", "segmentation", "fully_supervised", "__init__")
    log = MagicMock()
    codebase = load_definitions(
        *(code / f"ltc/utils/metrics/{file}.py" for file in files),
        code / "ltc/test_net.py",
        **vars(os.path),
        **dict.fromkeys(["DataLoader", "CfgNode", "Tensor", "nn", "logger"], MagicMock()),
        pd=pytest.importorskip("pandas"),
        tqdm=lambda batches, total: batches,
        misc=MagicMock(prepare_prediction=lambda ids: ids),
        logging=log,
    )
    defaults = code / "ltc/config/defaults.py"
    config = MagicMock(CONFIG_FILE="config.yaml")
    config.MODEL.PAD_IGNORE_IDX = evaluate_setting(defaults, r"PAD_IGNORE_IDX = (\S+)")
    config.TEST = SimpleNamespace(SAVE_RESULT_PATH="results", DATASET=case.name, SAVE_PREDICTIONS=False)
    config.TEST.IGNORED_CLASSES = evaluate_setting(defaults, r"IGNORED_CLASSES = (\[.*?\])")
    batches = [
        {"targets": torch.tensor(truth[None]), "features": torch.tensor(ids[None]), "masks": 0, "video_name": [[video]]}
        for video, truth, ids in case.iterate_class_ids()
    ]
    codebase.eval_model(batches, MagicMock(side_effect=lambda features, masks: features), "cpu", config)
    metrics = log.log_json_stats.call_args.args[0]
    return [metrics[key] for key in ("MoF", "Edit", "F1@10", "F1@25", "F1@50")]


def score_with_asrf(code, case):
    stride = evaluate_setting(
        code / "evaluate.py", r"downsamp_rate = (.*?)\n", config=SimpleNamespace(dataset=case.name)
    )
    meter = load_definitions(code / "libs/metric.py").ScoreMeter(dict(enumerate(case.classes)))
    for _, truth, predicted in case.iterate_class_ids():
        meter.update(predicted[None, ::stride], truth[None, ::stride])
    acc, edit, f1 = meter.get_scores()
    return [acc, edit, *f1]


def score_with_c2f_tcn(code, case):
    background = evaluate_setting(code / "eval.py", rf"""== ["']{case.name}["'].*?back_gd = (\[.*?\])""")
    for video, (_, predicted) in case.videos.items():
        write_lines(Path("results", f"{video}.txt"), predicted)
    return parse_printed_metrics(
        load_definitions(code / "utils.py").calculate_mof, f"data/{case.name}/groundTruth", "results", background
    )


@dataclass
class Scorer:
    checkout: str
    compute_metrics: typing.Callable
    extra_frames: tuple = (0,)
    """The supported differences in frame count between a prediction and its ground truth."""
    data_sets: tuple = tuple(CLASSES)
    tolerance: float = 1e-4


SCORERS = {
    "mstcn": Scorer("ms-tcn", score_with_mstcn, (0, 3)),
    "mstcn2": Scorer("MS-TCN2", score_with_mstcn, (0, 3)),
    "asformer": Scorer("ASFormer", score_with_asformer, (0, 3)),
    "dtgrm": Scorer("DTGRM", partial(score_with_mstcn, subdirectory="stages_4_layers_10_fmaps_64_dfsize_3"), (0, 3)),
    "timestamp": Scorer("TimestampActionSeg", score_with_timestamp, (0, 3)),
    "online-mstcn2": Scorer("Real-Online-MSTCN-", score_with_online_mstcn2, (0, 3, -3)),
    "diffact": Scorer("DiffAct", score_with_diffact),
    # FACT adds 1e-5 to the denominators of F1.
    "fact": Scorer("CVPR2024-FACT", score_with_fact, (0, -3), ("gtea", "breakfast"), tolerance=1e-3),
    "ltcontext": Scorer("LTContext", score_with_ltcontext),
    "asrf": Scorer("asrf", score_with_asrf),
    "c2f-tcn": Scorer("C2F-TCN", score_with_c2f_tcn, (0, -3)),
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_same_metrics(adapter, case):
    scorer = SCORERS[adapter]
    code = VENDOR / scorer.checkout
    if not code.is_dir():
        pytest.skip(f"there is no checkout in {code}")
    actual = score(*case.write_files(), convention=find_adapter(adapter).convention).as_dict()
    with np.errstate(invalid="ignore"):  # the IoU of two empty segments
        expected = dict(zip((*KEYS, "f1_macro"), scorer.compute_metrics(code, case), strict=False))
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=scorer.tolerance)


@pytest.mark.parametrize("split", ["1", "2"])
@pytest.mark.parametrize("adapter", SCORERS)
def test_real_predictions(real_data, adapter, split):
    directory = real_data / "gtea_scoring"
    videos = {
        video: (truth, read_prediction(directory / f"results/split_{split}" / video))
        for video, truth in Layout().read_truth(directory / "gtea", split).items()
    }
    assert_same_metrics(adapter, Case("gtea", (directory / "gtea/mapping.txt").read_text().split()[1::2], videos))


@pytest.mark.parametrize(
    ("adapter", "data_set", "extra_frames"),
    [
        (adapter, *case)
        for adapter, scorer in SCORERS.items()
        for case in itertools.product(scorer.data_sets, scorer.extra_frames)
    ],
)
def test_random_predictions(adapter, data_set, extra_frames):
    assert_same_metrics(adapter, create_random_case(data_set, extra_frames))


@pytest.mark.parametrize(
    ("data_set", "extra_frames", "change"),
    [
        ("gtea", 0, {"background": ()}),
        ("breakfast", 0, {"background": ("SIL",)}),
        ("50salads", 0, {"background": ("action_start",)}),
        ("50salads", 0, {"background": ("action_end",)}),
        ("gtea", 0, {"background_in_accuracy": False}),
        ("gtea", 0, {"last_segment_ends_early": True}),
        ("gtea", 0, {"per_video": True}),
        ("gtea", -3, {"cuts_truth": True}),
        ("50salads", 0, {"strides": {"50salads": 2}}),
    ],
)
def test_the_random_predictions_distinguish_conventions(data_set, extra_frames, change):
    arguments, default = create_random_case(data_set, extra_frames).write_files(), Convention(accepts_short=True)
    before, after = (score(*arguments, convention=c).as_dict() for c in (default, replace(default, **change)))
    assert max(abs(before[key] - after[key]) for key in KEYS) > 0.1
