"""Run directories: their reuse, their locks and their stored generators."""

import json
import shutil

import numpy as np
import pytest
from cli_runner import PREDICT, TRAIN, get_error_output, get_summary_rows, snapshot_directory

from sfgans_core.data.layout import read_split
from sfgans_core.runs.manifest import Run


def test_a_fitted_generator_is_reused_until_the_features_change(project):
    assert "fitted now" in project.run("--steps 2").stderr
    assert "reused" in project.run("--steps 2 --seed 1").stderr
    np.save(project.data / "features/video_03.npy", project.original("video_03") + 1)
    assert "fitted now" in project.run("--steps 2 --seed 2").stderr


def test_a_finished_run_is_kept_unless_overwritten(project):
    run_directory = project.folder(project.run())
    (run_directory / "marker").touch()
    assert "--overwrite" in project.run_expecting_error()
    project.run_expecting_error("--overwrite --set nosuch=1")
    assert (run_directory / "marker").exists()
    assert project.folder(project.run("--overwrite")) == run_directory and not (run_directory / "marker").exists()


def test_a_failed_run_returns_its_exit_status_and_can_be_retried(project):
    project.edit("main.py", "lr = 0.5", "lr = 0.5; raise SystemExit(3)")
    failed = project.run(status=3)
    assert "Train failed" in failed.stderr and "MS_TCB" in get_summary_rows(failed, "Hint")[-1]
    project.edit("main.py", "; raise SystemExit(3)", "")
    assert Run.from_directory(project.folder(project.run())).record.status == "finished"


def test_a_generator_fitted_on_test_videos_is_rejected(project):
    message = project.run_expecting_error("", f"{TRAIN} --split=2")
    assert read_split(project.data, 2).test[0] in message and "--all-data" in message
    project.run("--all-data", f"{TRAIN} --split=2")


def test_a_renamed_training_video_in_the_test_set_is_rejected(project):
    split = read_split(project.data, 1)
    shutil.copy(split.features / f"{split.train[0]}.npy", split.features / f"{split.test[0]}.npy")
    assert split.test[0] in project.run_expecting_error()


def test_a_generator_selected_on_test_videos_requires_the_paper_protocol(project):
    project.sfgans("fit data/gtea --split 1 --steps 2 --arch temporal --protocol paper --out picked.safetensors")
    assert "--protocol paper" in project.run_expecting_error("--generator picked.safetensors")
    predicted = project.run_next_command(project.run("--generator picked.safetensors --protocol paper"))
    assert "picked on test videos" in get_summary_rows(predicted, "Caveat")[0]
    assert "picked on test videos" in project.run_next_command(predicted).stderr


def test_encode_uses_a_runs_generator_and_horizon(project):
    project.sfgans(f"encode {project.folder(project.run('--horizon 3'))} data/gtea/features copies")
    project.assert_encoded({path.stem: np.load(path) for path in (project.root / "copies").iterdir()}, 3)


def test_a_run_uses_its_own_generator_copy_and_rejects_a_replaced_one(project):
    run_directory = project.folder(project.run())
    project.generator.unlink()
    project.sfgans(f"run -- {PREDICT}")
    project.sfgans(f"fit data/gtea --split 1 --steps 1 --seed 1 --out {run_directory}/generator-split1.safetensors")
    assert "not the generator that this run" in get_error_output(project.sfgans(f"run -- {PREDICT}", status=1))


def test_a_manifest_from_a_later_release_is_rejected(project):
    manifest = project.folder(project.run()) / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    assert "Upgrade sfgans" in project.run_expecting_error(f"--from {manifest.parent}", PREDICT)


@pytest.mark.parametrize("out", [".", "..", "deep/runs"])
def test_no_output_directory_causes_nested_runs(project, out):
    project.write("notes/extra.txt", "found")
    project.run("--out first")
    result = project.run(f"--out {out}", f"{TRAIN} --extra notes/extra.txt")
    assert project.read_received(project.run_next_command(result), "predict")[1]["extra"] == "found"
    assert len(list(project.folder(result).rglob("manifest.json"))) == 1


def test_a_retry_deletes_the_predictions_of_an_unfinished_run(project):
    project.write("main.py", (project.root / "main.py").read_text() + "raise SystemExit(os.getenv('FAIL'))")
    project.run("", f"env FAIL=1 {TRAIN}", status=1)
    assert "This run's training has not finished." in get_summary_rows(project.run("", PREDICT), "Note")
    assert get_summary_rows(project.run(), "Predictions") == []


def test_an_overwrite_that_fails_keeps_the_finished_run(project):
    run_directory = project.folder(project.run())
    before = snapshot_directory(run_directory)
    assert "was restored" in project.run("--overwrite", f"{TRAIN} --widht=3", status=2).stderr
    assert snapshot_directory(run_directory) == before
    project.run(f"--overwrite --generator {run_directory}/generator-split1.safetensors")
    assert [path for path in run_directory.parent.iterdir() if path.is_dir()] == [run_directory]


def test_a_copy_of_the_project_predicts_and_reuses_its_generator(project, monkeypatch):
    project.run("--steps 1")
    monkeypatch.chdir(shutil.copytree(project.root, project.root.parent / "a cöpy"))
    project.sfgans(f"run -- {PREDICT}")
    assert "reused" in project.run("--steps 1 --seed 1").stderr


def test_a_retry_does_not_import_deleted_code(project):
    project.write("helper.py", "raise SystemExit(4)")
    project.edit("main.py", "lr = 0.5", "import helper")
    project.run(status=4)
    (project.root / "helper.py").unlink()
    assert "No module named 'helper'" in project.run(status=1).stderr
