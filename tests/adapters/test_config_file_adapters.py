"""Configuration files, and the adapters that use them, on stubs of each codebase's command line."""

import argparse
import csv
import json
import runpy
from dataclasses import replace

import numpy as np
import pytest
import yaml

from sfgans_core import SfgansError, read_labels, read_lines, write_lines
from sfgans_core.plugins.python_command import parse_python
from sfgans_core.plugins.registry import detect_call, find_plugin
from sfgans_core.plugins.staging import stage_data
from sfgans_core.plugins.workspace import Workspace
from sfgans_core.plugins.workspace_setup import configure_workspace
from sfgans_core.supervisor.jobs.dataset import resolve_dataset

DIM = 6
VIDEOS = [f"v{index:02}" for index in range(13)]
TRAIN, TEST = VIDEOS[:11], VIDEOS[11:]
STUBS = {
    "diffact": {"main.py": "p.add_argument('--config')"},
    "asrf": {
        "train.py": "p.add_argument('config'); p.add_argument('--seed')",
        "evaluate.py": "p.add_argument('config'); p.add_argument('--model')",
        "libs/config.py": "class C:\n split: int = 1\n dataset_dir: str = 'data'\n csv_dir: str = 'csv'\n"
        " param_search: bool = False",
    },
    "ltcontext": {
        "run_net.py": "p.add_argument('--cfg', dest='cfg_file'); p.add_argument('opts', nargs=argparse.REMAINDER)",
        "ltc/config/defaults.py": "_C.TRAIN = Node(); _C.TRAIN.ENABLE = True; _C.TRAIN.DATASET = 'breakfast'\n"
        "_C.TRAIN.CHECKPOINT_FILE_PATH = ''; _C.TEST.CHECKPOINT_PATH = ''; _C.RNG_SEED = 1; _C.SOLVER.BASE_LR = 0.1\n"
        "_C.DATA.PATH_TO_DATA_DIR = 'data/mine'; _C.DATA.CV_SPLIT_NUM = 2; _C.DATA.FRAME_SAMPLING_RATE = 1\n"
        "_C.MODEL.INPUT_DIM = 2048; _C.MODEL.NORM = True; _C.OUTPUT_DIR = 'out'",
    },
    "fact": {
        "train.py": "p.add_argument('--cfg', dest='cfg_file', nargs='*', default=[])\n"
        "p.add_argument('--set', dest='set_cfgs', nargs=argparse.REMAINDER)",
        "configs/default.py": "_C.dataset = 'mine'; _C.split = 'split1'; _C.aux.debug = False; _C.aux.resume = 'max'\n"
        "_C.feature_path = _C.x = None; _C.groundTruth_path = None; _C.bg_class = 0\n"
        "_C.FACT = FACT = Node(); FACT.trans = False; Loss.match = 'o2o'",
    },
    "c2f-tcn": {"train.py": "p.add_argument('--ft_file'); p.add_argument('--ft_size')\nrun_settings = {}"},
}


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "data" / "mine"
    write_lines(root / "mapping.txt", ["0 cut", "1 background", "2 mix"])
    for part, videos in (("train", TRAIN), ("test", TEST)):
        write_lines(root / f"splits/{part}.split1.bundle", [f"{video}.txt" for video in videos])
    (root / "features").mkdir()
    for extra_frames, video in enumerate(VIDEOS):
        labels = ["cut", "cut", "mix", "cut", *["background"] * (4 + extra_frames)]
        write_lines(root / f"groundTruth/{video}.txt", labels)
        np.save(root / f"features/{video}.npy", np.zeros((DIM, len(labels))))
    return tmp_path


def create_workspace(project, name, command, config=None, seed=None, **overrides):
    """Return the configured workspace of adapter `name`. `config` is written to c.json, which is also valid YAML."""
    code = project / "src" if name == "fact" else project
    for file, text in STUBS[name].items():
        write_lines(code / file, [text])
    (project / "c.json").write_text(json.dumps(config or {}))
    call = detect_call(parse_python(["python", *command.split()], project), [find_plugin(name)], trusted=True)
    call = replace(call, overrides=overrides)
    splits, directory = resolve_dataset(call, call.data).splits, project / "runs" / "run"
    workspace = Workspace(call, directory, source=call.data, splits=splits, dim=DIM, seed=seed)
    stage_data(workspace)
    configure_workspace(workspace)
    return workspace


def read_run_config(workspace, name="run.yaml"):
    return yaml.safe_load((workspace.cwd / name).read_text())


def create_ltcontext_workspace(project, trailing_arguments="", config=None, **keywords):
    return create_workspace(
        project, "ltcontext", f"run_net.py --cfg c.json DATA.CV_SPLIT_NUM 1 {trailing_arguments}", config, **keywords
    )


def test_set_overrides_trailing_arguments_which_override_the_file(project):
    file = {"SOLVER": {"BASE_LR": 0.5, "EPOCHS": 3, "DECAY": 0.5}, "DATA": {"CV_SPLIT_NUM": 4}}
    workspace = create_ltcontext_workspace(
        project, "SOLVER.BASE_LR 0.25 SOLVER.EPOCHS 4", file, **{"SOLVER.BASE_LR": "2"}
    )
    solver = read_run_config(workspace)["SOLVER"]
    assert solver == {"BASE_LR": 2, "EPOCHS": 4, "DECAY": 0.5} and type(solver["BASE_LR"]) is float
    assert workspace.call.split == "1" and workspace.arguments == ["--cfg", "run.yaml"]


def test_the_run_sets_the_sizes_seed_and_paths(project):
    file = {"MODEL": {"INPUT_DIM": 2048}, "OUTPUT_DIR": str(project / "mine")}
    workspace = create_ltcontext_workspace(project, config=file, seed=7, **{"MODEL.NORM": "false"})
    config = read_run_config(workspace)
    assert config["MODEL"] == {"INPUT_DIM": DIM, "NUM_CLASSES": 3, "NORM": False}
    assert (config["RNG_SEED"], config["OUTPUT_DIR"]) == (7, "experiments")
    assert config["DATA"]["PATH_TO_DATA_DIR"] == str(workspace.folder / "data" / "mine")


@pytest.mark.parametrize(
    ("trailing_arguments", "overrides", "message"),
    [
        ("", {"BASE_LR": "1"}, "never applied.*SOLVER.BASE_LR"),
        ("", {"OUTPUT_DIR": "x"}, "--set OUTPUT_DIR cannot be used"),
        ("", {"MODEL.NORM": "off"}, "takes a value such as True"),
        ("MODEL.INPUT_DIM 2048", {}, "needs 6"),
        ("RNG_SEED", {}, "pairs of a key and a value"),
        ("TRAIN.DATASET assembly101", {}, "without numpy.load"),
        ("TRAIN.ENABLE False", {}, "holds no checkpoint"),
    ],
)
def test_a_setting_that_would_not_take_effect_is_rejected(project, trailing_arguments, overrides, message):
    with pytest.raises(SfgansError, match=message):
        create_ltcontext_workspace(project, trailing_arguments, **overrides)


@pytest.mark.parametrize(
    ("text", "message"), [(None, "Cannot read"), ("{", "does not parse"), ("[]", "must map"), ("{}", "root_data_dir")]
)
def test_an_invalid_configuration_file_is_reported(project, text, message):
    if text:
        (project / "bad.json").write_text(text)
    with pytest.raises(SfgansError, match=message):
        create_workspace(project, "diffact", "main.py --config bad.json")


def test_predictions_are_exported_by_name_at_the_full_frame_rate(project, monkeypatch):
    workspace = create_ltcontext_workspace(project, "DATA.FRAME_SAMPLING_RATE 2")
    monkeypatch.chdir(workspace.cwd)
    runpy.run_path("sfgans_export.py")["save"]("features/a.b.npy", np.array([2, 0]))
    assert read_lines(workspace.cwd / "predictions/a.b.txt") == ["mix", "mix", "cut", "cut"]


def test_only_the_runs_own_checkpoints_are_tested(project):
    checkpoints = project / "runs/run/experiments/1"
    for name in ("checkpoint_epoch_00002", "checkpoint_epoch_00010", "best"):
        write_lines(checkpoints / name, ["own"])
    for name in ("runs/other/best", "runs/other/manifest.json", "logs/best"):
        write_lines(project / name, ["another"])

    def get_test_checkpoint(trailing_arguments):
        workspace = create_ltcontext_workspace(project, f"TRAIN.ENABLE False {trailing_arguments}")
        return read_run_config(workspace)["TEST"]["CHECKPOINT_PATH"]

    assert get_test_checkpoint("") == str(checkpoints / "checkpoint_epoch_00010")
    assert get_test_checkpoint("TEST.CHECKPOINT_PATH logs/best") == str(checkpoints / "best")
    with pytest.raises(SfgansError, match="--from RUN"):
        get_test_checkpoint("TEST.CHECKPOINT_PATH runs/other/best")


def test_diffact_predicts_by_training_no_epochs_from_its_checkpoint(project):
    config = {"root_data_dir": str(project / "data"), "dataset_name": "mine", "split_id": 1, "num_epochs": 9}
    with pytest.raises(SfgansError, match=r"latest\.pt"):
        create_workspace(project, "diffact", "main.py --action predict --config c.json", config)
    write_lines(project / "runs/run/result/run/latest.pt", [])
    workspace = create_workspace(project, "diffact", "main.py --action predict --config c.json", config)
    assert workspace.arguments == ["--config=run.json"] and read_run_config(workspace, "run.json")["num_epochs"] == 0


def read_asrf_list(workspace, part):
    return [row["feature"].split("/")[-1][:-4] for row in csv.DictReader(read_lines(workspace.data / f"{part}1.csv"))]


def write_asrf_lists(project, directory="data/mine/features", **lists):
    for part, videos in lists.items():
        write_lines(project / f"csv/mine/{part}1.csv", ["feature", *(f"{directory}/{video}.npy" for video in videos)])


def test_asrf_gets_lists_and_arrays_but_keeps_the_users_own(project):
    (project / "data/mine/gt_arr").mkdir()
    np.save(project / "data/mine/gt_arr/v01.npy", [5])
    workspace = create_workspace(project, "asrf", "train.py c.json", {"dataset": "mine"})
    assert (read_asrf_list(workspace, "val"), read_asrf_list(workspace, "test")) == (["v09"], TEST)
    assert np.load(workspace.data / "gt_arr/v00.npy").tolist() == [0, 0, 2, 0, 1, 1, 1, 1]
    assert np.load(workspace.data / "gt_boundary_arr/v00.npy").tolist() == [1, 0, 1, 1, 1, 0, 0, 0]
    assert np.load(workspace.data / "gt_arr/v01.npy").tolist() == [5]
    assert [path.name for path in (project / "data/mine/gt_arr").iterdir()] == ["v01.npy"]

    write_asrf_lists(project, train=TRAIN[:0:-1], val=TRAIN[:1], test=TEST)
    assert (
        read_asrf_list(create_workspace(project, "asrf", "train.py c.json", {"dataset": "mine"}), "train")
        == TRAIN[:0:-1]
    )


def test_asrf_lists_of_other_videos_or_features_are_rejected(project):
    write_asrf_lists(project, train=TRAIN, val=TEST[:1], test=TEST[1:])
    with pytest.raises(SfgansError, match=r"disagree on the video v11 \(mismatch count: 1\)"):
        create_workspace(project, "asrf", "train.py c.json", {"dataset": "mine"})
    write_asrf_lists(project, "data", train=TRAIN, val=[], test=TEST)
    with pytest.raises(SfgansError, match="lists features in"):
        create_workspace(project, "asrf", "train.py c.json", {"dataset": "mine"})


def test_fact_infers_missing_keys_from_the_labels(project):
    workspace = create_workspace(project, "fact", "src/train.py")
    config = read_run_config(workspace)
    assert (config["average_transcript_len"], config["bg_class"], config["feature_transpose"]) == (4, 1, True)
    assert config["feature_path"] == str(workspace.folder / "data/mine/features")


@pytest.mark.parametrize(
    ("pairs", "message"),
    [("aux.debug True", "trains on the test videos"), ("feature_path data/mine/i3d", "needs it to be .*features")],
)
def test_fact_rejects_unsupported_settings(project, pairs, message):
    with pytest.raises(SfgansError, match=message):
        create_workspace(project, "fact", f"src/train.py --set {pairs}")


def test_c2f_gets_both_mappings_and_its_settings(project):
    command = "train.py --dataset_name mine --base_dir data/mine --split 1"
    workspace = create_workspace(project, "c2f-tcn", command, epochs="3")
    rows = list(csv.reader(read_lines(workspace.data / "mapping.csv")))
    assert rows == [["label_id", "label_name"], ["0", "cut"], ["1", "background"], ["2", "mix"]]
    script = {"p": argparse.ArgumentParser()}
    exec(workspace.script.text, script)
    assert {"epochs": 3, "num_class": 3, "feature_size": DIM}.items() <= script["run_settings"].items()

    write_lines(project / "data/mine/mapping.csv", ["label_name,label_id", "stir,0"])
    assert read_lines(create_workspace(project, "c2f-tcn", command).data / "mapping.txt") == ["0 stir"]
    assert len(read_lines(project / "data/mine/mapping.txt")) == 3
    with pytest.raises(SfgansError, match="--ft_file"):
        create_workspace(project, "c2f-tcn", f"{command} --ft_file other")


@pytest.mark.parametrize("name", STUBS)
def test_placeholder_labels_contain_every_class(project, name):
    layout, root = find_plugin(name).adapter.layout, project / "data/mine"
    video = layout.read_split(root, "1").videos()["v00"]
    layout.write_stand_ins(project / "new", "1", [video], root)
    labels = read_labels(project / "new", "v00")
    assert len(labels) == video.frames and set(labels) == {"cut", "background", "mix"}
