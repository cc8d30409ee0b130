"""`sfgans run` on a codebase that has an adapter: what the script receives, and where it writes."""

import shutil

import numpy as np
import pytest
from cli_runner import PREDICT, TRAIN, get_error_output, get_summary_rows, snapshot_directory

import sfgans_core
from sfgans_core.data.layout import read_split
from sfgans_core.runs.manifest import Run


def test_train_predict_and_score_by_following_the_summaries(project):
    before, split = snapshot_directory(project.root), read_split(project.data, 1)
    trained = project.sfgans(f"run --no-sample --steps 5 --horizon 4 --precision float32 -- {TRAIN}")
    generator = project.folder(trained) / "generator-split1.safetensors"
    arrays, settings = project.read_received(trained)
    assert set(arrays) == set(split.train) and settings["features_dim"] == 6
    project.assert_encoded(arrays, 4, generator)
    assert set(sfgans_core.load_generator(generator).info.fitted_on) == set(split.train)
    assert get_summary_rows(trained, "Loads") == ["6 encoded, from 6 videos"] and trained.stdout == ""

    predicted = project.run_next_command(trained)
    assert project.folder(predicted) == project.folder(trained)
    project.assert_encoded(project.read_received(predicted, "predict")[0], 4, generator)
    assert "(2 videos)" in project.run_next_command(predicted).stdout
    assert project.sfgans("run -- python eval.py").stdout == "evaluated 2\n"
    assert snapshot_directory(project.root) == before


def test_original_is_isolated_and_serves_unchanged_features(project):
    project.write("models/gtea/split_1/train.json", "the user's baseline")
    before = snapshot_directory(project.root)
    result = project.run("--original")
    for video, array in project.read_received(result)[0].items():
        np.testing.assert_array_equal(array, project.original(video))
    assert project.folder(result) != project.folder(project.run())
    assert project.folder(project.run_next_command(result)) == project.folder(result)
    assert snapshot_directory(project.root) == before


def test_a_shell_loop_gives_each_split_its_own_generator(project):
    project.write(
        "all.sh", "set -e; for s in 1 2; do for a in train predict; do python main.py --ac $a --split $s; done; done"
    )
    result = project.run("--steps 2", "bash all.sh")
    runs = [Run.from_directory(project.root / run_directory) for run_directory in get_summary_rows(result, "Outputs")]
    assert [run.settings.split for run in runs] == ["1", "1", "2", "2"]
    for run in runs:
        fitted_on = sfgans_core.load_generator(run.verify_generator()).info.fitted_on
        assert set(fitted_on) == set(read_split(project.data, run.settings.split).train)


def test_the_next_command_follows_a_change_of_directory(project, monkeypatch):
    monkeypatch.chdir(project.root.parent)
    result = project.run("", f"bash -c 'cd project && {TRAIN}'")
    assert (project.root.parent / get_summary_rows(result, "Outputs")[0] / "models/gtea/split_1/train.npz").exists()
    assert get_summary_rows(result, "Next")[0].startswith(
        f"cd {project.root} && sfgans run --out {project.root.parent}/sfgans-runs"
    )


def test_a_python_launcher_starts_the_script(project):
    project.write("launch.py", "import subprocess, sys; subprocess.check_call([sys.executable, 'main.py'])")
    project.assert_encoded(project.read_received(project.run("", "python launch.py"))[0])


def test_a_predict_takes_flags_that_it_omits_from_the_train(project):
    project.run("", f"{TRAIN} --width 8")
    assert project.read_received(project.run("", PREDICT), "predict")[1]["width"] == 8


@pytest.mark.parametrize(
    ("options", "command", "message"),
    [
        ("--steps 2 --set lrr=1", TRAIN, "--set lrr was never applied"),
        ("--steps 2 --set split=2", TRAIN, "give --split to the script itself"),
        ("--steps 2", f"{TRAIN} --features_dim=2048", "have D = 6"),
        ("--steps 2 --horizon 11", TRAIN, "1 to 10"),
        ("--steps 2 --device warp", TRAIN, "'warp' is not a device"),
        ("--split 2", TRAIN, "was given split 1"),
        ("", f"{TRAIN} --split=9", "train.split9.bundle does not exist"),
        ("", f"{TRAIN} --dataset=other", "data/other, which is not a directory"),
        ("", f"{TRAIN} --action=tarin", "'tarin'"),
        ("", PREDICT, "contains no run"),
        ("--generator main.py", TRAIN, "main.py is unreadable"),
        ("--original --horizon 2", TRAIN, "cannot be combined with --horizon"),
        ("--adapter nosuch", TRAIN, "no adapter 'nosuch'"),
        ("--features data", TRAIN, "not from --features"),
        ("", "no-such-program", "Cannot run no-such-program"),
    ],
)
def test_an_invalid_command_prints_one_error_and_creates_no_run(project, options, command, message):
    assert message in project.run_expecting_error(options, command)
    assert not list(project.root.glob("sfgans-runs/*"))


def test_a_predict_lists_the_candidates_and_from_selects_one(project):
    first, second = project.run("--seed 1"), project.run("--seed 2")
    message = project.run_expecting_error("", PREDICT)
    assert project.folder(first).name in message and project.folder(second).name in message
    assert project.folder(project.run("--seed 1", PREDICT)) == project.folder(first)
    assert "--from" in get_summary_rows(second, "Next")[0]
    assert project.folder(project.run_next_command(second)) == project.folder(second)
    assert "another --seed" in project.run_expecting_error(f"--from {project.folder(first)} --seed 2", PREDICT)


def test_a_predict_never_uses_the_other_arm(project):
    project.run("--original")
    assert "No run" in get_error_output(project.sfgans(f"run -- {PREDICT}", status=1))


def test_the_paper_network_serves_a_run(project):
    result = project.run("--arch paper --steps 1 --horizon 2")
    project.assert_encoded(project.read_received(result)[0], 2, project.folder(result) / "generator-split1.safetensors")
    assert "(paper, " in get_summary_rows(result, "Generator")[0]


def test_a_train_that_loads_no_features_fails_and_is_unusable(project):
    project.edit("batch_gen.py", "np.load(", "np.lib.format.open_memmap(")
    assert "loaded no features" in project.run_expecting_error()
    assert "unusable" in project.run_expecting_error("", PREDICT)


def test_predictions_of_a_predict_that_loaded_no_features_are_not_scored(project):
    run_directory = project.folder(project.run())
    project.edit("batch_gen.py", "np.load(", "np.lib.format.open_memmap(")
    project.run_expecting_error("", PREDICT)
    score = f"score data/gtea {run_directory}/results/gtea/split_1 --split 1"
    assert "unusable" in get_error_output(project.sfgans(score, status=1))
    project.edit("batch_gen.py", "np.lib.format.open_memmap(", "np.load(")
    project.run("", PREDICT)
    project.sfgans(score)


def test_a_script_that_reads_features_elsewhere_is_stopped_early(project):
    other_directory = shutil.copytree(project.data / "features", project.root.parent / "features")
    project.edit("batch_gen.py", 'self.root + "/features/"', repr(f"{other_directory}/"))
    project.edit("main.py", "lr = 0.5", "while True: BatchGenerator('data/gtea', 'train', '1').load()")
    assert f"It loads them from {other_directory}" in project.run_expecting_error()


def test_a_script_that_ignores_its_split_fails(project):
    project.edit("main.py", 'else "test", args.split', 'else "test", "2"')
    assert "loaded the videos of split 2" in project.run_expecting_error()


def test_an_unknown_script_is_not_given_original_features(project):
    project.write("mine.py", "import numpy; numpy.load('data/gtea/features/video_00.npy'); print('loaded')")
    result = project.run("", "python mine.py", status=1)
    assert "has no adapter" in get_error_output(result) and result.stdout == ""


@pytest.mark.parametrize("options", ["", "--original"])
def test_time_first_files_are_served_as_the_codebase_expects(project, options):
    expected = project.read_received(project.run(options))[0]
    for path in (project.data / "features").iterdir():
        np.save(path, np.load(path).T)
    for video, array in project.read_received(project.run(f"{options} --overwrite"))[0].items():
        np.testing.assert_allclose(array, expected[video], atol=1e-5)


def test_the_ranks_of_torchrun_share_one_run(project):
    project.edit("main.py", "np.savez(", "import time; time.sleep(1); np.savez(")
    result = project.run("", "bash -c 'python main.py & python main.py; wait'")
    assert get_summary_rows(result, "Loads") == ["12 encoded, from 6 videos"]


@pytest.mark.parametrize("source_option", ["--features new/features", "--data new", "--dataset"])
def test_from_segments_new_unlabelled_videos(project, source_option):
    trained = project.run("--horizon 3 --set lr=9")
    (project.root / "new/features").mkdir(parents=True)
    new_features = project.original("video_00")[:, ::-1]
    np.save("new/features/fresh.npy", new_features)
    command = PREDICT
    if source_option == "--dataset":
        shutil.move("new", "data/new")
        source_option, command = "", f"{PREDICT} --dataset=new"
    shutil.rmtree(project.data)
    before = snapshot_directory(project.folder(trained), ignoring=["data"])

    result = project.run(f"--from {project.folder(trained)} {source_option}", command)
    arrays, settings = project.read_received(result, "predict")
    generator = sfgans_core.load_generator(project.generator, "cpu", "float32")
    np.testing.assert_allclose(arrays.pop("fresh"), generator.encode(new_features, 3), atol=1e-5)
    assert not arrays and settings["lr"] == settings["trained"]["lr"] == 9
    assert [path.name for path in (project.root / get_summary_rows(result, "Predictions")[0]).iterdir()] == ["fresh"]
    assert snapshot_directory(project.folder(trained), ignoring=["data"]) == before


def test_from_never_trains(project):
    assert "--action=predict" in project.run_expecting_error(f"--from {project.folder(project.run())}")


def test_run_from_python(project):
    options = {"generator": str(project.generator), "overrides": {"lr": 2}, "out": "elsewhere"}
    trained = sfgans_core.run(TRAIN.split(), **options)
    predicted = sfgans_core.run(PREDICT.split(), **options)
    assert (trained.status, trained.folders, trained.predictions) == (0, predicted.folders, [])
    assert sfgans_core.score_folder(project.data, predicted.predictions[0], 1).videos == 2


def test_a_script_that_loads_few_of_its_videos_gets_a_caveat(project):
    project.edit("batch_gen.py", "in self.names}", "in self.names[:2]}")
    assert "only 2 of 6 training videos" in get_summary_rows(project.run(), "Caveat")[0]


def test_a_predict_flag_takes_precedence_over_a_training_override(project):
    project.run("--set width=8", f"{TRAIN} --width 100")
    assert project.read_received(project.run("", f"{PREDICT} --width 100"), "predict")[1]["width"] == 8
    result = project.run("", f"{PREDICT} --width 77")
    assert project.read_received(result, "predict")[1]["width"] == 77
    assert "The training had other values: width=8." in get_summary_rows(result, "Note")


def test_an_unrecognized_script_that_would_read_older_results_fails(project):
    project.write("results/gtea/old", "the baseline")
    project.write("mine.py", "import os; print(os.listdir('./results/gtea'))")
    project.write("other.py", "print('fine')")
    result = project.run("", f"bash -c '{TRAIN}; python other.py; python mine.py'", status=1)
    assert "Run it in the run directory" in get_error_output(result) and result.stdout == "fine\n"


@pytest.mark.parametrize("video", range(6))
def test_a_predict_detects_any_changed_training_video(project, video):
    project.run("--original")
    name = read_split(project.data, 1).train[video]
    np.save(project.data / f"features/{name}.npy", -project.original(name))
    assert "have changed" in project.run_expecting_error("--original", PREDICT)


def test_scores_on_a_models_own_training_videos_carry_a_caveat(project):
    result = project.run(f"--from {project.folder(project.run('--original'))}", f"{PREDICT} --split=2")
    scored = project.sfgans(f"score data/gtea {get_summary_rows(result, 'Predictions')[0]} --split 2")
    assert "2 of these videos are training videos" in scored.stderr


def test_labels_determine_the_axes_of_files_that_all_have_one_shape(project):
    for path in (project.data / "features").iterdir():
        np.save(path, np.load(path)[:, :40].T)
        labels = project.data / f"groundTruth/{path.stem}.txt"
        labels.write_text("".join(labels.read_text().splitlines(keepends=True)[:40]))
    arrays, settings = project.read_received(project.run("--steps 1"))
    assert {array.shape for array in arrays.values()} == {(6, 40)} and settings["features_dim"] == 6
