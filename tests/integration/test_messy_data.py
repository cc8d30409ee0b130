"""Non-canonical files give the canonical result in every command, and invalid files are rejected before training."""

import json
import shutil

import messy
import numpy as np
import pytest
from cli_runner import TRAIN, get_error_output, get_summary_rows

import sfgans_core
from sfgans_core import read_labels, read_lines, write_lines
from sfgans_core.data import preflight
from sfgans_core.data.layout import read_split
from sfgans_core.experiments import demo

IN_PLACE = "--adapter none --data data/gtea --split 1"


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    """The canonical data set, with a video shorter than the window, and its denormalized copy."""
    directory = tmp_path_factory.mktemp("datasets")
    clean = messy.write_clean_dataset(directory / "clean", videos=8, frames=60, dim=6, classes=3)
    for video, frames in (("take.2", 5), ("料理", 6)):  # the second is square
        np.save(clean / f"features/{video}.npy", np.load(clean / f"features/{video}.npy")[:, :frames])
        write_lines(clean / f"groundTruth/{video}.txt", read_labels(clean, video)[:frames])
    return clean, messy.denormalize_dataset(shutil.copytree(clean, directory / "messy"))


@pytest.fixture(scope="module")
def generator(datasets):
    return sfgans_core.fit(
        datasets[0], steps=5, device="cpu", precision="float32", out=datasets[0].parent / "g.safetensors"
    )


def assert_close(actual, expected):
    assert actual.shape == expected.shape and np.linalg.norm(actual - expected) <= 1e-4 * np.linalg.norm(expected)


def test_fit_and_inspect(datasets, generator):
    messy_generator = sfgans_core.fit(datasets[1], steps=5, device="cpu", precision="float32")
    assert messy_generator.info.fitted_on == generator.info.fitted_on and len(messy_generator.info.fitted_on) == 6
    video = np.load(datasets[0] / "features/take.1.npy")
    assert_close(messy_generator.encode(video), generator.encode(video))
    path = datasets[0].parent / "g.safetensors"
    expected, actual = (
        sfgans_core.inspect_generator(path, root, device="cpu", precision="float32") for root in datasets
    )
    assert actual.measured_on == expected.measured_on == ["take.1", "料理"]
    assert actual.horizons[4] == pytest.approx(expected.horizons[4], rel=1e-4)


def test_encode_and_the_loaders_preserve_the_axis_order(datasets, generator, tmp_path):
    directory, load = datasets[1] / "features", sfgans_core.FeatureLoader(generator)
    output_paths = sfgans_core.encode_files(generator, directory, tmp_path / "all")
    assert [path.name for path in output_paths] == sorted(path.name for path in datasets[0].glob("features/*"))
    for path in output_paths:
        expected = generator.encode(np.load(datasets[0] / "features" / path.name)).T
        (single_path,) = sfgans_core.encode_files(generator, directory / path.name, tmp_path / path.name)
        with sfgans_core.intercept(generator, directory):
            intercepted = np.load(directory / path.name)
        for array in (np.load(path), np.load(single_path), load(directory / path.name), intercepted):
            assert_close(array, expected)


@pytest.mark.parametrize(
    "options",
    [
        {"original": True},
        {"sample": False},
        {"sample_strength": 1.0},
        {"control": "smooth"},
        {"control": "noise"},
    ],
    ids=str,
)
def test_run_and_score(project, datasets, generator, options):
    if not {"original", "control"} & set(options):
        options = options | {"generator": datasets[0].parent / "g.safetensors", "precision": "float32"}
    results = []
    for root in datasets:
        command = TRAIN.replace("gtea", root.name)
        (project.data.parent / root.name).symlink_to(root)
        (directory,) = sfgans_core.run(command, **options).folders
        (predictions,) = sfgans_core.run(command.replace("train", "predict"), from_run=directory).predictions
        arrays = {name: array for file in directory.glob("models/*/*/*.npz") for name, array in np.load(file).items()}
        assert all(array.dtype.isnative and array.flags.c_contiguous for array in arrays.values())
        results.append((arrays, sfgans_core.score_folder(root, predictions, 1)))
    (expected, expected_scores), (arrays, scores) = results
    assert scores == expected_scores and set(arrays) == {*messy.NAMES, "video_07"}
    for name, array in arrays.items():
        assert_close(array, expected[name])


def test_from_option_accepts_a_denormalized_feature_directory(project, datasets):
    directory, predict = project.folder(project.run()), TRAIN.replace("train", "predict")
    results = (project.run(f"--from {directory} --features {root}/features", predict) for root in datasets)
    expected, arrays = (project.read_received(result, "predict")[0] for result in results)
    assert set(arrays) == {*messy.NAMES, "video_07"}
    for name, array in arrays.items():
        assert_close(array, expected[name])


def test_compare(project, datasets):
    for root in datasets:
        command = TRAIN.replace("gtea", root.name)
        project.sfgans(f"compare {root} --out {root.name} --arms original --seeds 1 -- {command}")
    (expected,), (actual,) = (
        json.loads((project.root / r.name / "results.json").read_text())["runs"] for r in datasets
    )
    assert [actual[key] for key in ("acc", "edit", "videos")] == [expected["acc"], expected["edit"], 2]


def test_first_demo_arm(project, datasets, monkeypatch):
    from sfgans.adapters.builtin import command

    monkeypatch.setattr(demo, "MAX_EPOCH_COUNT", 1)
    expected, actual = (
        next(demo.run_demo(command, project.root / r.name, r, None, "cpu", "float32")) for r in datasets
    )
    assert actual == expected


def insert_nan(project, video):
    array = project.original(video)
    array[0, -1] = np.nan
    np.save(project.data / f"features/{video}.npy", array)


@pytest.mark.parametrize("video", ["video_00", "video_03"], ids=["test", "train"])
@pytest.mark.parametrize("options", ["", "--original", "--steps 1", IN_PLACE, f"--original {IN_PLACE}"])
def test_nan_is_rejected_before_the_script_trains(project, options, video):
    insert_nan(project, video)
    assert f"{video}.npy holds NaN" in project.run_expecting_error(options)
    assert not list(project.root.rglob("models"))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_default_run_reports_the_non_finite_file_and_not_the_probe(project, value):
    np.save(project.data / "features/video_03.npy", np.full_like(project.original("video_03"), value))
    message = get_error_output(project.sfgans(f"run -- {TRAIN}", status=1))
    assert "video_03.npy holds NaN" in message and "probe" not in message


@pytest.mark.parametrize("line", ["compare data/gtea --out out", "demo --data data/gtea --split 1 --out out"])
def test_nan_is_rejected_before_any_trial(project, line):
    insert_nan(project, "video_03")
    assert "video_03.npy holds NaN" in get_error_output(project.sfgans(line, status=1))
    assert not (project.root / "out").exists()


def test_values_are_scanned_once_until_a_file_changes(project, monkeypatch):
    scanned_paths, scan = [], preflight.scan_value_range
    monkeypatch.setattr(preflight, "scan_value_range", lambda path: scanned_paths.append(path) or scan(path))
    project.run("--steps 1")
    assert not scanned_paths  # the fit has read them
    project.run()
    trained = project.run("--original")
    project.run_next_command(trained)
    assert len(scanned_paths) == 8
    insert_nan(project, "video_00")
    assert "video_00.npy holds NaN" in project.run_expecting_error("--original", TRAIN.replace("train", "predict"))


def test_frame_rate_mismatch_is_rejected_and_other_label_problems_are_logged(project):
    path = project.data / "groundTruth/video_03.txt"
    labels = read_lines(path)
    write_lines(path, labels * 2)
    message = project.run_expecting_error("--steps 1")
    assert f"has {len(labels)} frames, but {path} has {2 * len(labels)} labels" in message
    assert not (project.root / "sfgans-runs").exists()
    write_lines(path, ["Stir", *labels])
    warnings = project.run("--original").stderr.partition("Training mstcn2")[0]
    assert "Cut the labels" in warnings and "'Stir'" in warnings


def test_video_dropped_by_an_unknown_script_is_reported_before_and_after_the_run(project):
    path, last = project.data / "splits/train.split1.bundle", read_split(project.data, 1).train[-1]
    assert "never loaded" not in project.run(IN_PLACE).stderr
    path.write_text(path.read_text().rstrip())
    result = project.run(IN_PLACE)
    assert f"no newline after its last line, '{last}.txt'" in result.stderr
    assert get_summary_rows(result, "Note") == [f"The command never loaded these listed videos: {last}."]


def test_fit_logs_an_ambiguous_axis_order(tmp_path, caplog):
    for name in "ab":
        np.save(tmp_path / name, np.random.default_rng(ord(name)).normal(size=(4, 30)))
    assert sfgans_core.fit(tmp_path, steps=1, device="cpu").info.dim == 4
    assert "read as (D, T) with D = 4" in caplog.text
