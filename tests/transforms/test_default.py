"""What plain `sfgans run` serves, for each kind of feature and of codebase."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from cli_runner import TRAIN, get_error_output, get_summary_rows

from sfgans_core.data.layout import read_split
from sfgans_core.data.synthetic import write_synthetic
from sfgans_core.runs.manifest import Run

SAVE_EVERY_LOAD = """
loads = {name: [np.load(f"{root}/features/{name}.npy") for _ in range(10)] for name in ("video_00", "video_01")}
assert all(len({array.dtype for array in arrays}) == 1 for arrays in loads.values())
np.savez(f"{models}/{args.action}_loads.npz", **loads)
"""
TEST_VIDEO, TRAINING_VIDEO = "video_00", "video_01"


@pytest.fixture
def smooth_project(project):
    """Smooth features with a low probe accuracy. The script loads two videos ten more times after its one epoch."""
    write_synthetic(project.data, videos=8, frames=300, dim=6, classes=3, splits=3, smoothing=0.9)
    for path in (project.data / "groundTruth").iterdir():
        path.write_text("\n".join(np.random.default_rng(0).permutation(path.read_text().split())) + "\n")
    project.edit("main.py", "for _ in range(num_epochs):", "for _ in range(1):")
    project.write("main.py", Path("main.py").read_text() + SAVE_EVERY_LOAD)
    return project


def label_by_first_feature(project):
    """Make the labels linearly separable, as they are for a fine-tuned extractor."""
    for path in (project.data / "groundTruth").iterdir():
        values = project.original(path.stem)[0]
        path.write_text("".join("action_1\n" if value > np.median(values) else "background\n" for value in values))


def read_noise(project, directory, video=TRAINING_VIDEO, action="train"):
    """(load, dim, time)"""
    return np.load(directory / f"models/gtea/split_1/{action}_loads.npz")[video] - project.original(video)


def test_rapidly_changing_features_are_served_unchanged_with_the_reason(project):
    trained = project.sfgans(f"run -- {TRAIN}")
    assert get_summary_rows(trained, "Sampling")[0].startswith("strength 0, since the features change too quickly")
    for result, action in ((trained, "train"), (project.run_next_command(trained), "predict")):
        for video, array in project.read_received(result, action)[0].items():
            np.testing.assert_array_equal(array, project.original(video))
    assert not (project.root / "sfgans-runs/generators").exists()
    assert project.folder(project.run("--original")) != project.folder(trained)


@pytest.mark.parametrize("option", ["--horizon 1", "--sample", "--no-sample", "--sample-strength 0", "--all-data"])
def test_an_encoding_option_serves_the_generators_predictions(project, option, monkeypatch):
    monkeypatch.setattr(
        "sfgans_core.runs.generator_store.fit", lambda *_, out, **__: shutil.copy(project.generator, out)
    )
    project.assert_encoded(project.read_received(project.sfgans(f"run --precision float32 {option} -- {TRAIN}"))[0])


def test_noise_decays_by_the_last_epoch_and_reaches_only_training(smooth_project):
    project = smooth_project
    label_path = project.data / f"groundTruth/{TEST_VIDEO}.txt"
    label_path.unlink()
    decayed = project.sfgans(f"run --set num_epochs=10 -- {TRAIN}")
    sampling_row = get_summary_rows(decayed, "Sampling")[0]
    assert sampling_row.startswith("strength 1, decaying to 0 by epoch 10, since the features are")
    assert not read_noise(project, project.folder(decayed), TEST_VIDEO).any()
    assert not read_noise(project, project.folder(project.run_next_command(decayed)), action="predict").any()

    label_by_first_feature(project)
    constant = project.sfgans(f"run --set num_epochs=10 --out other -- {TRAIN}")
    sampling_row = get_summary_rows(constant, "Sampling")[0]
    assert sampling_row.startswith("strength 1, since") and "probe" in sampling_row
    full_noise = read_noise(project, project.folder(constant))
    assert full_noise.std(axis=(1, 2)).min() > 0.05 and not np.allclose(full_noise[0], full_noise[1], atol=0.05)
    factors = np.array([1, 1, *(np.arange(6.5, 0, -1) / 7), 0])[:, None, None]
    np.testing.assert_allclose(read_noise(project, project.folder(decayed)), factors * full_noise, atol=1e-5)


def test_a_seed_repeats_the_noise_regardless_of_the_test_videos(smooth_project):
    def run_with_seed(seed):
        result = smooth_project.sfgans(f"run --seed {seed} --set num_epochs=10 --overwrite -- {TRAIN}")
        return read_noise(smooth_project, smooth_project.folder(result))

    expected = run_with_seed(1)
    for name in read_split(smooth_project.data, 1).test:
        shape = smooth_project.original(name).shape
        np.save(smooth_project.data / f"features/{name}.npy", np.random.default_rng(0).random(shape, "f4") * 100)
    np.testing.assert_array_equal(run_with_seed(1), expected)
    assert not np.allclose(run_with_seed(2), expected, atol=0.01)


@pytest.mark.parametrize(
    ("definition", "flag", "expected"),
    [
        ("num_epochs = 30", "", "epoch 30"),
        ("parser.add_argument('--num_epochs', default=40)", "", "epoch 40"),
        ("num_epochs = 30; parser.add_argument('--num_epochs', default=num_epochs)", "--num_epochs=20", "epoch 20"),
        ("num_epochs = int('7')", "", "load 50 (the number of epochs is unknown)"),
    ],
)
def test_the_epoch_count_is_read_from_the_script(smooth_project, definition, flag, expected):
    smooth_project.edit("main.py", "num_epochs = 1\n", "")
    smooth_project.edit("main.py", "args = parser", f"{definition}\nargs = parser")
    result = smooth_project.sfgans(f"run -- {TRAIN} {flag}")
    assert f"decaying to 0 by {expected}," in get_summary_rows(result, "Sampling")[0]


def test_a_program_with_no_adapter_gets_noise_only_once_it_reloads(smooth_project):
    result = smooth_project.sfgans(f"run --adapter none --data data/gtea --split 1 -- {TRAIN}")
    assert "from each video's load 3, decaying to 0 by load 50" in get_summary_rows(result, "Sampling")[0]
    assert read_noise(smooth_project, Path()).any(axis=(1, 2)).tolist() == [False] + [True] * 9
    assert not read_noise(smooth_project, Path(), TEST_VIDEO).any()
    assert not Path("sfgans-runs/generators").exists()


@pytest.mark.parametrize("options", ["", "--adapter none --data data/gtea --split 1"])
def test_noise_is_never_generated_from_a_copy_of_a_test_video(smooth_project, options):
    for name in ("features/{}.npy", "groundTruth/{}.txt"):
        shutil.copy(smooth_project.data / name.format(TEST_VIDEO), smooth_project.data / name.format(TRAINING_VIDEO))
    assert "copies of test videos" in get_error_output(smooth_project.sfgans(f"run {options} -- {TRAIN}", status=1))


def test_float16_features_stay_float16_and_finite(smooth_project):
    for path in (smooth_project.data / "features").iterdir():
        np.save(path, (np.load(path) * 60000).clip(-60000, 60000).astype("f2"))
    result = smooth_project.sfgans(f"run --set num_epochs=10 -- {TRAIN}")
    loads = np.load(smooth_project.folder(result) / "models/gtea/split_1/train_loads.npz")[TRAINING_VIDEO]
    assert loads.dtype == "f2" and np.abs(loads).max() == np.finfo("f2").max


def test_timestamp_supervision_selects_from_its_timestamps_alone(smooth_project):
    project, names = smooth_project, read_split(smooth_project.data, 1).train
    label_by_first_feature(project)
    project.edit("main.py", "lr = 0.5", "sample_rate = 1\nlr = 0.5")
    np.save("data/gtea/groundTruth/gtea_annotation_all.npy", {f"{name}.txt": range(0, 200, 10) for name in names})
    expected = get_summary_rows(project.sfgans(f"run --adapter timestamp -- {TRAIN}"), "Sampling")
    for name in names:
        path = project.data / f"groundTruth/{name}.txt"
        labels = [x if t < 200 and t % 10 == 0 else f"junk{t % 7}" for t, x in enumerate(path.read_text().split())]
        path.write_text("\n".join(labels) + "\n")
    assert get_summary_rows(project.sfgans(f"run --adapter timestamp --overwrite -- {TRAIN}"), "Sampling") == expected
    assert "decaying" not in expected[0]
    assert "decaying" in get_summary_rows(project.sfgans(f"run -- {TRAIN}"), "Sampling")[0]


def test_a_comparison_with_older_noise_reopens_and_is_not_extended(smooth_project):
    line = "compare data/gtea --out c --device cpu --splits 1 --epochs 10 {} -- python main.py"
    smooth_project.sfgans(line.format("--seeds 1 --arms default"))
    path = Path("c/trials/default-split1-seed1.json")
    result = json.loads(path.read_text())
    assert result["features"].endswith("at strength 1, decaying to 0 by epoch 10") and result["generator"] is None
    assert "frame-to-frame change" in Run.from_directory(Path("c", result["folder"])).record.strength_reasons["1"]
    del result["noise_version"]
    path.write_text(json.dumps(result))
    assert "1 of 2 runs to do" in smooth_project.sfgans(line.format("--seeds 1")).stderr
    assert "version 1 of the noise" in get_error_output(smooth_project.sfgans(line.format("--seeds 2"), status=1))
