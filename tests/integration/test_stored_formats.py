"""The keys, directory names and resume keys of format version 1, as release 0.4.0 wrote them.

Never regenerate tests/fixtures/stored. A renamed field or attribute must leave these tests as they are.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from cli_runner import ROOT, TRAIN
from filelock import FileLock
from safetensors import safe_open

import sfgans_core
from sfgans.adapters.reference.network import Segmenter
from sfgans_core.model.networks import NETWORKS

STORED = ROOT / "tests/fixtures/stored/format1"
COMPARE = "compare data/gtea --out comparison --seeds 1 --steps 5 --device cpu --precision float32"
TOY_COMMAND = "-- python main.py --split={split}"
GENERATOR = STORED / "runs/run/generator-split1.safetensors"


@pytest.fixture
def stored_project(project):
    shutil.rmtree(project.data)
    shutil.copytree(STORED / "data", project.data)
    return project


def read_json(path):
    return json.loads(Path(path).read_text())


def read_generator_metadata(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["sfgans"])


def test_a_new_comparison_has_the_stored_keys_and_directory_names(stored_project):
    stored_project.sfgans(f"{COMPARE} --arms original,noise {TOY_COMMAND}")
    for name in ("setup.json", "results.json", "trials/noise-split1-seed1.json"):
        assert read_json(f"comparison/{name}").keys() >= read_json(STORED / "comparison" / name).keys()
    assert read_json("comparison/setup.json")["set of videos in split 1"] == "0d7f96f961324942"
    (header, *_), (stored_header, *_) = (
        (root / "comparison/results.csv").read_text().splitlines() for root in (Path(), STORED)
    )
    assert header == stored_header
    for name in ("gtea-split1-original-seed1-b2779074", "gtea-split1-noise-seed1-3e7f04f9"):
        manifest, stored = (read_json(root / f"comparison/runs/{name}/manifest.json") for root in (Path(), STORED))
        assert manifest["settings"] == stored["settings"] and manifest["record"].keys() >= stored["record"].keys()


def test_a_stored_comparison_reopens_completely_and_decodes(stored_project):
    shutil.copytree(STORED / "comparison", "comparison")
    result = stored_project.sfgans(f"{COMPARE} --arms original,default,noise --decode {TOY_COMMAND}")
    assert "runs to do" not in result.stderr
    runs, stored_runs = (read_json(root / "comparison/results.json")["runs"] for root in (Path(), STORED))
    for run, stored in zip(runs, stored_runs, strict=True):
        assert run.items() >= stored.items() and run["decoded_scores"]["videos"] == 1
    assert "a temporal generator" in Path("comparison/report.html").read_text()


def test_a_stored_run_is_not_trained_again_without_overwrite(stored_project):
    shutil.copytree(STORED / "comparison/runs", "sfgans-runs")
    outcome = sfgans_core.run("python main.py --split=1", original=True, seed=1, label="original")
    assert outcome.status == 1 and "original-seed1-b2779074 holds a finished run" in outcome.errors[0]


def test_a_stored_run_of_the_real_mstcn2_reproduces_its_prediction(stored_project):
    if not (ROOT / "vendor/MS-TCN2").is_dir():
        pytest.skip("vendor/MS-TCN2 is not checked out")
    pytest.importorskip("loguru")
    shutil.copytree(ROOT / "vendor/MS-TCN2", Path(), ignore=shutil.ignore_patterns(".git"), dirs_exist_ok=True)
    (stored,) = (STORED / "mstcn2").iterdir()
    run_directory = shutil.copytree(stored, Path("sfgans-runs", stored.name), ignore=shutil.ignore_patterns("results"))
    shutil.copy(GENERATOR, run_directory)
    stored_project.sfgans(f"run --device cpu -- {TRAIN.replace('train', 'predict')}")
    prediction = "results/gtea/split_1/video_00"
    assert (run_directory / prediction).read_text() == (stored / prediction).read_text()


def test_a_new_generator_has_the_stored_metadata_keys(toy_generator):
    metadata, stored = read_generator_metadata(toy_generator), read_generator_metadata(GENERATOR)
    assert metadata.keys() >= stored.keys() and metadata["epochs"][-1].keys() == stored["epochs"][-1].keys()


@pytest.mark.parametrize(("name", "expected"), read_json(STORED / "state_dicts.json").items(), ids=lambda x: str(x)[:9])
def test_state_dict_keys_and_shapes_are_the_stored_ones(name, expected):
    network = Segmenter(2, 2) if name == "segmenter" else NETWORKS[name](2)
    assert {key: list(tensor.shape) for key, tensor in network.state_dict().items()} == expected


@pytest.mark.parametrize(("arch", "key"), [("temporal", "9dd108d3"), ("paper", "97be5d10")])
def test_a_fit_resumes_from_the_stored_resume_directory(tmp_path, arch, key):
    videos = [np.arange(64, dtype="f4").reshape(2, 32) % (3 + index) for index in range(4)]
    lock = FileLock(tmp_path / f"generator.resume-{key}" / "lock")
    with lock, pytest.raises(sfgans_core.SfgansError, match="Another process is fitting"):
        sfgans_core.fit(videos, arch=arch, steps=5, device="cpu", precision="float32", out=tmp_path / "generator")


def test_check_reports_the_documented_json_keys(stored_project):
    (stored_project.data / "groundTruth/video_01.txt").unlink()
    report = json.loads(stored_project.sfgans("check data/gtea --json", status=1).stdout)
    assert report.keys() == {"ok", "data", "videos", "frames", "dim", "axes", "splits", "problems"}
    assert report["problems"][0].keys() == {"level", "kind", "file", "found", "effect", "mend"}
