"""`sfgans compare`, mostly on the toy codebase."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from cli_runner import SFGANS, create_environment, get_error_output, snapshot_directory, wait_until

import sfgans_core
from sfgans_core.experiments import comparison, executors
from sfgans_core.supervisor.process.reaper import is_running
from sfgans_core.transforms.encoders import compute_moving_average

COMMAND = "-- python main.py --split={split}"
COMPARE = "compare data/gtea --out c --device cpu --precision float32 --steps 2"


def read_runs():
    return json.loads(Path("c/results.json").read_text())["runs"]


def read_received(run, action):
    directory = Path("c", run["folder"], f"models/gtea/split_{run['split']}")
    return dict(np.load(directory / f"{action}.npz")), json.loads((directory / f"{action}.json").read_text())


def test_each_arm_gets_its_own_features(project):
    arms = "original,encoded:4,sampled:4:1,smooth,noise"
    process = project.sfgans(f"{COMPARE} --arms {arms} --splits 2 --seeds 1 --epochs 2 --set lr=3 {COMMAND}")
    by_arm = {run["arm"]: run for run in read_runs()}
    assert list(by_arm) == arms.split(",") and all(arm in process.stdout for arm in by_arm)
    generator = sfgans_core.load_generator(Path("c", by_arm["encoded:4"]["generator"]), "cpu", "float32")
    encoders = {"encoded:4": lambda x: generator.encode(x, 4), "smooth": compute_moving_average}
    encoders["sampled:4:1"] = encoders["encoded:4"]
    for arm, run in by_arm.items():
        for action in ("train", "predict"):
            arrays, settings = read_received(run, action)
            has_noise = action == "train" and arm in ("sampled:4:1", "noise")
            for video, array in arrays.items():
                assert (
                    np.allclose(array, encoders.get(arm, np.asarray)(project.original(video)), atol=1e-4) != has_noise
                )
            assert (settings["seed"], settings["lr"], settings["split"]) == (1, 3, "2")
        scores = sfgans_core.score_folder(project.data, Path("c", run["predictions"]), 2).as_dict()
        assert scores.items() <= run.items()
    assert Path("c/report.html").exists() and len(Path("c/results.csv").read_text().splitlines()) == 6


def test_shards_accumulate_failures_are_reported_and_a_rerun_skips_finished_runs(project):
    project.edit("main.py", "lr = 0.5", "lr = 0.5; assert seed != 2 or os.path.exists('/' + os.environ['FIXED'])")
    arguments = f"{COMPARE} --arms original --splits 1,3 --seeds 2"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FIXED", "not-yet")
        project.sfgans(f"{arguments} --shard 1/4 {COMMAND}")
        assert [run["status"] for run in read_runs()] == ["finished", "pending", "pending", "pending"]
        first_run = read_runs()[0]
        process = project.sfgans(f"{arguments} {COMMAND}", status=1)
        assert [run["status"] for run in read_runs()] == ["finished", "finished", "failed", "failed"]
        assert (
            "3 of 4 runs to do" in process.stderr
            and "failed" in process.stdout
            and "status 1" in read_runs()[2]["error"]
        )
        patch.setenv("FIXED", "")
        assert "2 of 4 runs to do" in project.sfgans(f"{arguments} {COMMAND}").stderr
    assert read_runs()[0] == first_run and {run["status"] for run in read_runs()} == {"finished"}
    assert "another epochs" in get_error_output(project.sfgans(f"{arguments} --epochs 3 {COMMAND}", status=1))
    project.write("eval.py", "# training never imports this")
    project.sfgans(f"{arguments} {COMMAND}")
    project.edit("model.py", "> 0", "< 0")
    assert "model.py changed" in get_error_output(project.sfgans(f"{arguments} {COMMAND}", status=1))
    project.edit("model.py", "< 0", "> 0")
    np.save(project.data / "features/video_00.npy", project.original("video_00") + 1)
    assert "set of videos in split 1" in get_error_output(project.sfgans(f"{arguments} {COMMAND}", status=1))


def test_submitit_runs_the_built_in_segmenter_on_a_directory_for_each_split(project):
    if shutil.which("srun"):
        pytest.skip("this would submit real jobs")
    shutil.copytree(project.data, "sets/fold2")
    project.sfgans("compare sets/fold{split} --out c --arms original --seeds 1 --epochs 1 --slurm --device cpu")
    (run,) = read_runs()
    assert (run["split"], run["adapter"], run["videos"]) == ("2", "reference", 2)
    assert "epoch 1/1" in "".join(path.read_text() for path in Path("c/logs").glob("*.err"))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interruption_leaves_no_process_and_no_failure(project, signal_number):
    blocking_code = f"import time; open({str(project.root / 'started')!r}, 'w'); time.sleep(120)\nlr = 0.5"
    project.edit("main.py", "lr = 0.5", blocking_code)
    arguments = f"{COMPARE} --arms original --splits 1 --seeds 1 {COMMAND}"
    with subprocess.Popen([*SFGANS, *arguments.split()], env=create_environment()) as parent:
        assert wait_until(Path("started").exists)
        descendants = psutil.Process(parent.pid).children(recursive=True)
        parent.send_signal(signal_number)
    assert wait_until(lambda: not any(is_running(process.pid) for process in descendants))
    assert not list(Path("c/trials").glob("*.json"))
    project.edit("main.py", blocking_code, "lr = 0.5")
    project.sfgans(arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"{COMPARE} --arms original,encoded", "'encoded' is not an arm"),
        (f"{COMPARE} --splits 9", "split9"),
        (f"{COMPARE} --shard 0/2", "I from 1 to N"),
        (f"{COMPARE} -- python main.py", "{split}"),
        (f"{COMPARE} --seeds 100000", "at most"),
        (f"{COMPARE} --arms sampled:1 --protocol paper", "cannot be combined with"),
        ("compare nowhere --out c", "nowhere has no splits"),
        ("compare data/gtea --out .", "results.json is not from a comparison"),
    ],
)
def test_an_invalid_option_is_rejected_before_any_run(project, arguments, message):
    project.write("results.json", "user content")
    assert message in get_error_output(project.sfgans(arguments, status=1)) and not Path("c").exists()


@pytest.mark.parametrize("permitting_options", ["--arms original", "--arms encoded:1 --all-data"])
def test_a_copy_of_a_test_video_is_rejected_before_any_run_if_a_generator_would_train_on_it(
    project, permitting_options
):
    for name in ("features/{}.npy", "groundTruth/{}.txt"):
        shutil.copy(project.data / name.format("video_00"), project.data / name.format("video_03"))
    arguments = f"{COMPARE} --splits 1 --seeds 1 --epochs 1"
    assert "copies of test videos: video_03" in get_error_output(project.sfgans(f"{arguments} {COMMAND}", status=1))
    assert not Path("c").exists()
    project.sfgans(f"{arguments} {permitting_options} {COMMAND}")
    assert [run["status"] for run in read_runs()] == ["finished"]


def test_a_trained_run_is_reused_after_a_partial_prediction(project, monkeypatch):
    project.edit(
        "main.py", "lr = 0.5", f"lr = 0.5; open({str(project.root / 'calls')!r}, 'a').write(args.action + ' ')"
    )
    project.edit("main.py", "label(features)))", "label(features)))\n        assert os.environ['FIXED']")
    arguments = f"{COMPARE} --arms original --splits 1 --seeds 1 {COMMAND}"
    for fixed, status in (("", 1), ("yes", 0)):
        monkeypatch.setenv("FIXED", fixed)
        project.sfgans(arguments, status)
    assert Path("calls").read_text().split() == ["train", "predict", "predict"] and read_runs()[0]["videos"] == 2

    shutil.rmtree("c/runs")
    assert "another epochs" in get_error_output(
        project.sfgans(arguments.replace(COMMAND, f"--epochs 3 {COMMAND}"), status=1)
    )


def test_decode_scores_a_copied_comparison_without_training_and_keeps_scores_of_deleted_runs(
    project, tmp_path, monkeypatch
):
    arguments = f"{COMPARE} --arms original,smooth --splits 1 --seeds 1"
    undecoded_output = project.sfgans(f"{arguments} {COMMAND}").stdout
    undecoded_runs, trial_files = read_runs(), snapshot_directory("c/trials")
    assert undecoded_runs[0]["decoded_scores"] == {}

    monkeypatch.chdir(project.root.rename(tmp_path / "another_machine"))
    monkeypatch.setattr(comparison, "run_trials", lambda *args, **kwargs: pytest.fail("a run was trained again"))
    process = project.sfgans(f"{arguments} --decode {COMMAND}")
    assert process.stdout.startswith(undecoded_output) and "Gain from decoding" in process.stdout
    decoded_runs = read_runs()
    for run, undecoded_run in zip(decoded_runs, undecoded_runs, strict=True):
        sfgans_core.decode_predictions("data/gtea", Path("c", run["predictions"]), 1, run["arm"])
        expected_scores = sfgans_core.score_folder("data/gtea", run["arm"], 1).as_dict()
        assert run == undecoded_run | {"decoded_scores": expected_scores}
    assert snapshot_directory("c/trials") == trial_files
    assert "another data" in get_error_output(project.sfgans(f"{arguments} --seeds 2 --decode {COMMAND}", status=1))

    Path("c/decoded/smooth-split1-seed1.json").write_text("corrupt")
    project.sfgans(f"{arguments} --decode {COMMAND}")
    shutil.rmtree("c/runs")
    project.sfgans(f"{arguments} --decode {COMMAND}")
    assert read_runs() == decoded_runs

    Path("c/decoded/smooth-split1-seed1.json").unlink()
    process = project.sfgans(f"{arguments} --decode {COMMAND}", status=1)
    assert "were deleted" in process.stdout and "trials/smooth-split1-seed1.json to train" in process.stdout
    assert (
        read_runs()[0] == decoded_runs[0]
        and read_runs()[1]["status"] == "finished"
        and not read_runs()[1]["decoded_scores"]
    )

    np.save("data/gtea/features/video_00.npy", np.load("data/gtea/features/video_00.npy") + 1)
    assert "set of videos in split 1" in get_error_output(project.sfgans(f"{arguments} --decode {COMMAND}", status=1))


def test_decode_ignores_later_code_edits_and_replaces_the_scores_of_a_retrained_run(project):
    arguments = f"{COMPARE} --arms original --splits 1 --seeds 1 --decode {COMMAND}"
    project.sfgans(arguments)
    decoded_file = Path("c/decoded/original-split1-seed1.json")
    first_content = decoded_file.read_text()
    project.edit("model.py", "> 0", "< 0")
    project.sfgans(arguments)
    shutil.rmtree("c/runs")
    Path("c/trials/original-split1-seed1.json").unlink()
    project.sfgans(arguments)
    assert decoded_file.read_text() != first_content
    assert json.loads(decoded_file.read_text())["scores"] == read_runs()[0]["decoded_scores"]


@pytest.mark.parametrize("text", ["user content", "[]", '{"data": 1}'])
def test_an_unrelated_setup_file_is_not_overwritten(project, text):
    project.write("c/setup.json", text)
    assert "setup.json is not from a comparison" in get_error_output(project.sfgans(COMPARE, status=1))
    assert Path("c/setup.json").read_text() == text


@pytest.mark.parametrize(
    ("shares_gpus", "trial_count", "core_count", "gpu_state", "expected"),
    [
        (False, 99, 64, "Default, 80000", "46"),
        (True, 99, 64, "Default, 80000", "46464646"),
        (True, 99, 64, "Default, 20000", "464644"),
        (True, 99, 64, "Default, 100", "46444"),
        (True, 99, 64, "Exclusive_Process, 80000", "46444"),
        (True, 99, 64, "Default, [N/A]", "46444"),
        (True, 3, 64, "Default, 80000", "464"),
        (True, 99, 2, "Default, 80000", "46"),
    ],
)
def test_gpu_slots_are_limited_by_free_memory(monkeypatch, shares_gpus, trial_count, core_count, gpu_state, expected):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(core_count))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1 << 40))
    monkeypatch.setattr(executors, "query_gpu", lambda gpu, _: gpu_state if gpu == "6" else "Default, 80000")
    slots = executors.allocate_local_slots(None, trial_count, shares_gpus=shares_gpus)
    assert "".join(slot["CUDA_VISIBLE_DEVICES"] for slot in slots) == expected
