"""Each real codebase, from its checkout in vendor/, on real features."""

import importlib
import importlib.util
import json
import os
import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import checkouts
import messy
import numpy as np
import pytest
import torch
from checkouts.family import CASES as FAMILY_CASES
from checkouts.family import ONLINE_ARGUMENTS
from cli_runner import ROOT, create_environment, get_summary_rows, run_next_command, run_sfgans, snapshot_directory

from sfgans_core.plugins.registry import find_adapter, load_installed_plugins
from sfgans_core.runs.manifest import Run

CASES = [
    case
    for module in pkgutil.iter_modules(checkouts.__path__)
    for case in importlib.import_module(f"checkouts.{module.name}").CASES
]
EXCERPT_VIDEO_COUNTS = {"train": 8, "test": 2}
DETERMINISTIC_OPTIONS = "--seed 1 --device cpu --precision float32"


@pytest.fixture(scope="module")
def gtea(real_data, tmp_path_factory, pytestconfig):
    """GTEA's split 1, or a few of its videos at a third of the frame rate."""
    source, root = real_data / "gtea_scnn" / "split1", tmp_path_factory.mktemp("gtea")
    use_full_data = pytestconfig.getoption("--full-data")
    for directory in ("features", "groundTruth", "splits"):
        (root / directory).mkdir()
    shutil.copyfile(source / "mapping.txt", root / "mapping.txt")
    for part, count in EXCERPT_VIDEO_COUNTS.items():
        videos = (source / f"splits/{part}.split1.bundle").read_text().split()[: None if use_full_data else count]
        (root / f"splits/{part}.split1.bundle").write_text("".join(f"{video}\n" for video in videos))
        for video in videos:
            file, stride = f"features/{Path(video).stem}.npy", 1 if use_full_data else 3
            np.save(root / file, np.load(source / file)[:, ::stride])
            labels = (source / "groundTruth" / video).read_text().split()[::stride]
            (root / "groundTruth" / video).write_text("".join(f"{label}\n" for label in labels))
    return root


def create_project(case, gtea, directory):
    checkout = ROOT / "vendor" / case.checkout
    if not checkout.is_dir():
        pytest.skip(f"vendor/{case.checkout} is not checked out")
    for module in case.required_modules:
        if not importlib.util.find_spec(module):
            pytest.skip(f"{case.checkout} needs {module}")
    shutil.copytree(checkout, directory / case.checkout_path, ignore=shutil.ignore_patterns(".git"))
    return case.install_data(gtea, directory)


def train_and_predict(case, project, options):
    """Return the run and the last command's result."""
    result = run_sfgans(f"run {DETERMINISTIC_OPTIONS} {options} {case.train}", cwd=project)
    if not get_summary_rows(result, "Predictions"):
        result = run_next_command(result, project)
    return Run.from_directory(project / get_summary_rows(result, "Outputs")[-1]), result


def read_predictions(run, split):
    files = (run.folder / run.record.predictions[split]).iterdir()
    texts = (file for file in files if re.fullmatch(r"(\.txt|\.\d)?", file.suffix) and file.is_file())
    return {file.name.removesuffix(".txt"): file.read_text() for file in texts}


def collect_tensors(value):
    if isinstance(value, dict):
        return [tensor for item in value.values() for tensor in collect_tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def load_weights(case, run):
    files = sorted(run.folder.glob(case.checkpoints))
    return [tensor for file in files for tensor in collect_tensors(torch.load(file, weights_only=False))]


def test_every_shipped_adapter_has_a_case():
    shipped = {plugin.name for plugin in load_installed_plugins() if plugin.package == "sfgans"}
    assert shipped - {"reference"} == {case.adapter for case in CASES}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.adapter + case.label)
def test_wrapping_changes_only_the_features(case, gtea, tmp_path):
    project, exported_project = tmp_path / "wrapped", tmp_path / "exported"
    data, exported_data = create_project(case, gtea, project), create_project(case, gtea, exported_project)
    layout = find_adapter(case.adapter).layout
    split = layout.read_split(data, case.split)
    before = snapshot_directory(project)

    run, result = train_and_predict(case, project, "--no-sample --steps 20 --horizon 4")
    assert run.settings.adapter == case.adapter
    assert set(read_predictions(run, case.split)) == set(split.test)
    assert json.loads(run_next_command(result, project, "--json").stdout)["videos"] == len(split.test)
    if case.evaluate:
        run_sfgans(f"run {case.evaluate}", cwd=project)

    # A copy of a test video, with no labels and a new name, gets the same prediction as that video.
    (tmp_path / "new").mkdir()
    shutil.copy(split.features / f"{split.test[0]}.npy", tmp_path / "new" / "unseen.npy")
    command = shlex.join(run.record.predict_command)
    applied = run_sfgans(f"run --from {run.folder} --features {tmp_path / 'new'} -- {command}", cwd=project)
    applied = Run.from_directory(project / get_summary_rows(applied, "Outputs")[-1])
    assert read_predictions(applied, case.split) == {"unseen": read_predictions(run, case.split)[split.test[0]]}
    assert snapshot_directory(project) == before

    exported_features = layout.features(exported_data, case.split)
    run_sfgans("encode", run.folder, split.features, exported_features, "--overwrite", cwd=exported_project)
    baseline, _ = train_and_predict(case, exported_project, "--original")
    assert read_predictions(baseline, case.split) == read_predictions(run, case.split)
    weights, expected_weights = load_weights(case, run), load_weights(case, baseline)
    assert weights and all(torch.equal(a, b) for a, b in zip(weights, expected_weights, strict=True))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.adapter + case.label)
def test_compare_runs_the_default_arm(case, gtea, tmp_path):
    data, adapter = create_project(case, gtea, tmp_path / "project"), find_adapter(case.adapter)
    grid = f"--arms default --splits {case.split} --seeds 1 --epochs 1 --adapter {case.adapter}"
    run_sfgans(f"compare {data} --out {tmp_path / 'c'} {grid} {case.train}", cwd=tmp_path / "project")
    (run,) = json.loads((tmp_path / "c/results.json").read_text())["runs"]
    assert run["videos"] == len(adapter.layout.read_split(data, case.split).test)
    assert (run["strength"] > 0) == adapter.reloads


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.adapter + case.label)
def test_an_unnormalized_data_set_gives_the_same_result(case, tmp_path):
    source = messy.write_clean_dataset(tmp_path / "source", videos=10, frames=200, dim=16, classes=4)
    results = []
    for project in (tmp_path / "clean", tmp_path / "messy"):
        data = create_project(case, source, project)
        if project.name == "messy":
            messy.denormalize_dataset(data)
        run, result = train_and_predict(case, project, "--original")
        scores = json.loads(run_next_command(result, project, "--json").stdout)
        if case.evaluate:
            run_sfgans(f"run --original {case.evaluate}", cwd=project)
        results.append(
            (read_predictions(run, case.split), scores, [tensor.tolist() for tensor in load_weights(case, run)])
        )
    assert set(results[0][0]) == {"take.1", "料理", "video_08"} and results[0][2]
    assert results[0] == results[1]


STREAMING_SCRIPT = """
import sys
from unittest import mock
import numpy as np, torch
import sfgans_core as sfgans

# The frames here are features already, so no image library is needed.
transforms = mock.Mock(ToTensor=lambda: torch.from_numpy)
sys.modules.update(torchvision=mock.Mock(transforms=transforms), FrameGenrator=mock.Mock())
from model import MST_TCN2
from project import run

class Frames:
    def __init__(self, features):
        self.frames = iter(features.T)
    def next(self):
        return next(self.frames, None)

generator = sfgans.load_generator(sys.argv[1], "cpu", "float32")
features = np.load(sys.argv[2]).astype(np.float32)
model = MST_TCN2(3, 3, 1, 16, 128, [11], dropout=0.5, w_max=2, offline_mode=False)
model.load_state_dict(torch.load(sys.argv[3]))
extractor = sfgans.StreamingExtractor(lambda frame: (None, frame.reshape(1, -1)), generator, item=1)
outputs = run(Frames(features), model.eval(), extractor, None, None)
print([int(output[0].argmax()) for output in outputs], file=open("live.json", "w"))
"""


def test_all_folds_train_and_streaming_matches_batch_inference(gtea, tmp_path):
    official = ROOT / "vendor" / "Bounded-Future-MS-TCNPP-for-Surgical-Gesture-Recognition"
    if not official.is_dir():
        pytest.skip(f"vendor/{official.name} is not checked out")
    project = tmp_path / "project"
    data = create_project(FAMILY_CASES[-1], gtea, project)
    command = ONLINE_ARGUMENTS.replace(
        "--split 0", "--split all --offline_mode '' --window_dim 2 --num_epochs 6 --lr 0.01"
    )
    result = run_sfgans(f"run --steps 5 --seed 1 --precision float32 {command}", cwd=project)
    run = Run.from_directory(project / get_summary_rows(result, "Outputs")[0])
    assert len(set(run.settings.generators.values())) == len(get_summary_rows(result, "Predictions")) == 5
    assert "Acc" in run_next_command(result, project).stdout

    prediction = next((run.folder / run.record.predictions["0"]).iterdir())
    (model,) = run.folder.glob("models/*/*/split0/*.model")
    arguments = [run.verify_generator("0"), data / f"features/fold 0/{prediction.name}.npy", model]
    variables = create_environment(PYTHONPATH=os.fspath(official), PYTHONDONTWRITEBYTECODE=1)
    subprocess.run([sys.executable, "-c", STREAMING_SCRIPT, *arguments], cwd=tmp_path, env=variables, check=True)
    names = np.array((data / "mapping_gestures.txt").read_text().split()[1::2])
    batch = prediction.read_text().splitlines()[1].split()
    assert len(set(batch)) > 1 and list(names[json.loads((tmp_path / "live.json").read_text())]) == batch
