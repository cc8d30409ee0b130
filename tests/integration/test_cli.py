"""The commands other than `run`, and the package as it installs."""

import json
import re
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from cli_runner import ROOT, get_error_output, run_sfgans, snapshot_directory

import sfgans_core
from sfgans.cli import main
from sfgans_core.data.synthetic import write_synthetic
from sfgans_core.experiments import demo


def test_fit_inspect_and_encode(project):
    assert project.sfgans("fit data/gtea --split 2 --steps 3 --seed 4 --out g.safetensors").stdout == "g.safetensors\n"
    info = json.loads(project.sfgans("inspect g.safetensors --data data/gtea --split 2 --json").stdout)
    assert (info["seed"], list(info["horizons"]), info["seen"]) == (4, ["1", "4", "10"], [])
    assert "relative error" in project.sfgans("inspect g.safetensors --data data/gtea --split 2").stdout
    project.sfgans("encode g.safetensors data/gtea/features/video_00.npy one.npy --horizon 4 --precision float32")
    project.assert_encoded({"video_00": np.load("one.npy")}, 4, "g.safetensors")
    project.sfgans("encode g.safetensors data/gtea/features/video_01.npy one.npy --overwrite --precision float32")
    project.assert_encoded({"video_01": np.load("one.npy")}, 1, "g.safetensors")


def test_fit_takes_a_validation_list_all_data_and_a_bare_directory(project):
    def fit_and_inspect(arguments):
        project.sfgans(f"fit {arguments} --steps 1 --out g.safetensors")
        return json.loads(project.sfgans("inspect g.safetensors --json").stdout)

    project.write("validation.txt", "video_03\r\n")
    info = fit_and_inspect("data/gtea --split 1 --validation validation.txt")
    assert list(info["selected_on"]) == ["video_03"] and len(info["fitted_on"]) == 5
    info = fit_and_inspect("data/gtea --all-data --arch temporal --objective paper")
    assert (len(info["fitted_on"]), info["all_data"], info["objective"]) == (8, True, "paper")
    assert len(fit_and_inspect(shutil.copytree(project.data / "features", "bare"))["fitted_on"]) == 8


def test_compare_forwards_the_fit_options_and_its_run_directories_can_be_inspected(project):
    fit_options = "--arch temporal --protocol paper --all-data --steps 1"
    project.sfgans(f"compare data/gtea --out c --arms default --splits 1 --seeds 1 {fit_options} -- python main.py")
    (run,) = json.loads((project.root / "c/results.json").read_text())["runs"]
    info = json.loads(project.sfgans(f"inspect c/{run['folder']} --json").stdout)
    assert (info["arch"], info["protocol"], info["all_data"]) == ("temporal", "paper", True)
    assert run["caveats"] == info["caveats"] != []


def test_score_takes_a_convention_and_background_labels(project):
    predictions = project.folder(project.run_next_command(project.run())) / "results/gtea/split_1"
    variants = ["", "--convention online-mstcn2", "--background action_1 --background action_2"]
    scores = [
        project.sfgans(f"score data/gtea {predictions} --split 1 --json {variant}").stdout for variant in variants
    ]
    assert list(json.loads(scores[0])) == ["acc", "edit", "f1@10", "f1@25", "f1@50", "f1_macro", "videos"]
    assert len(set(scores)) == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit nowhere --out g", "nowhere"),
        ("fit data/gtea --out g", "--split"),
        ("fit data/gtea --split 1 --out main.py", "main.py exists"),
        ("inspect main.py", "main.py"),
        ("inspect data", "data is not a run directory"),
        ("encode ../g.safetensors data/gtea/features data/gtea/features", "its own input"),
        ("encode ../g.safetensors main.py out.npy", "main.py"),
        ("score data/gtea data --split 1", "no prediction"),
        ("score data/gtea data --split 1 --convention nosuch", "nosuch"),
        ("check nowhere", "nowhere is not a directory"),
        ("demo --data data/gtea", "--split"),
    ],
)
def test_an_invalid_command_prints_one_error(project, line, message):
    before = sorted(project.root.iterdir())
    result = project.sfgans(line, status=1)
    assert message in get_error_output(result) and result.stdout == "" and sorted(project.root.iterdir()) == before


def test_the_demo_scores_both_arms(project, monkeypatch):
    monkeypatch.setattr(demo, "MAX_EPOCH_COUNT", 1)
    lines = project.sfgans("demo").stdout.splitlines()
    assert [line.partition(": Acc ")[0] for line in lines] == [
        "original (synthetic data)",
        "default, with noise (synthetic data)",
    ]


@pytest.mark.parametrize("is_checked_by_run", [False, True])
def test_the_demo_rejects_a_copy_of_a_test_video_once_and_before_it_trains(project, monkeypatch, is_checked_by_run):
    monkeypatch.setattr(demo, "MAX_EPOCH_COUNT", 1)
    if is_checked_by_run:
        monkeypatch.setattr(demo, "check_split_leakage", lambda split: None)
        write_synthetic(project.data, videos=8, frames=300, dim=6, classes=3, splits=3, smoothing=0.9)
    for name in ("features/{}.npy", "groundTruth/{}.txt"):
        test, train = (project.data / name.format(video) for video in ("video_00", "video_03"))
        train.write_bytes(test.read_bytes())
    assert "copies of test videos" in get_error_output(project.sfgans("demo --data data/gtea --split 1", status=1))
    assert any(project.root.rglob("runs")) == is_checked_by_run


def test_the_demo_reuses_its_own_data_and_never_replaces_the_users(project):
    synthetic_data = demo._ensure_synthetic_data(project.root / "earlier/synthetic")
    assert demo._ensure_synthetic_data(synthetic_data) == synthetic_data
    project.data.rename("data/smooth-synthetic")
    before = snapshot_directory(project.root)
    assert "data/smooth-synthetic holds other data" in get_error_output(project.sfgans("demo --out data", status=1))
    assert snapshot_directory(project.root) == before


@pytest.mark.parametrize("line", ["--help", "run --help", "adapters"])
def test_listing_does_not_import_torch(tmp_path, line):
    imported = run_sfgans(line, cwd=tmp_path, PYTHONPROFILEIMPORTTIME=1).stderr
    assert re.search(r"\| +click$", imported, re.MULTILINE) and not re.search(r"\| +torch$", imported, re.MULTILINE)


def test_the_manual_has_every_option_and_public_name():
    manual = (ROOT / "docs/reference.md").read_text()
    options = {
        flag
        for command in main.commands.values()
        for parameter in command.params
        for flag in parameter.opts + parameter.secondary_opts
        if "--" in flag
    }
    assert set(re.findall(r"--[a-z][a-z-]*", manual)) == options | {"--help"}
    assert [name for name in sfgans_core.__all__ if not getattr(sfgans_core, name) or name not in manual] == []


def test_the_wheel_contains_every_module_and_runs_from_where_it_is_installed(project, tmp_path):
    source, site = tmp_path / "source", project.root / ".venv/site-packages"
    for directory in ("adapters", "sfgans_core"):
        shutil.copytree(ROOT / directory, source / directory)
    for file in ("cli.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    modules = {path.relative_to(source).as_posix() for path in source.rglob("*.py")}
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--wheel-dir", tmp_path, source], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name.removeprefix("sfgans/") for name in wheel.namelist() if name.endswith(".py")} == modules
        wheel.extractall(site)
    segmenter = "python -m sfgans.adapters.reference.segmenter --action train --data data/gtea --split 1 --epochs 1"
    result = run_sfgans(f"run --original -- {segmenter}", cwd=project.root, PYTHONPATH=site)
    assert "reference (.venv/site-packages/sfgans/" in result.stderr
