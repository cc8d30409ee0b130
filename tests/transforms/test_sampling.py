"""Which loads get noise, and how the noise is generated."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from cli_runner import PREDICT, TRAIN, get_summary_rows, snapshot_directory

import sfgans_core
from sfgans.adapters import mstcn2
from sfgans_core.bootstrap import sfgans_client
from sfgans_core.data.features import create_in_memory_videos
from sfgans_core.data.layout import read_split
from sfgans_core.runs.manifest import Run
from sfgans_core.transforms.encoders import compute_moving_average
from sfgans_core.transforms.noise import (
    MAX_NOISE_FRAME_COUNT,
    compute_generator_errors,
    generate_noise,
    interpolate_random_frames,
    scale_interpolation_spacings,
)

LOAD_EVERY_VIDEO_TWICE = """
import glob
for load in "ab":
    arrays = {path[-12:-4]: np.load(path) for path in glob.glob(root + "/features/*")}
    np.savez(models + "/" + args.action + "_" + load, **arrays)
"""


@pytest.fixture
def read_loads(project):
    """A function that returns both loads of every video in a run."""
    project.write("main.py", (project.root / "main.py").read_text() + LOAD_EVERY_VIDEO_TWICE)
    return lambda result, action="train": [
        dict(np.load(project.folder(result) / f"models/gtea/split_1/{action}_{load}.npz")) for load in "ab"
    ]


@pytest.fixture
def generator(project):
    return sfgans_core.load_generator(project.generator, "cpu", "float32")


def test_only_training_videos_in_train_commands_get_noise(project, read_loads):
    split = read_split(project.data, 1)
    result = project.sfgans(f"run --precision float32 --generator {project.generator} --sample-strength 1 -- {TRAIN}")
    first, second = read_loads(result)
    for arrays in (first, second):
        project.assert_encoded({video: arrays[video] for video in split.test})
    assert not any(np.allclose(first[video], second[video], atol=0.01) for video in split.train)
    assert get_summary_rows(result, "Sampling")[0] == "strength 1, as given; 18 loads had noise"
    project.assert_encoded(read_loads(project.run_next_command(result), "predict")[0])


def test_the_noise_is_the_generators_errors_and_other_frames(project, generator):
    features = project.original("video_00")
    videos, errors = create_in_memory_videos([features]), features[:, 10:] - generator.encode(features, 10)[:, :-10]
    interpolated = interpolate_random_frames(videos, MAX_NOISE_FRAME_COUNT, scale_interpolation_spacings(videos))
    added = generate_noise(videos, generator) - interpolated
    for start in (0, errors.shape[1]):
        np.testing.assert_allclose(added[:, start : start + errors.shape[1]], errors, atol=1e-5)


def test_a_load_gets_a_range_of_the_noise_times_the_strength(project, generator):
    path, features = project.data / "features/video_00.npy", project.original("video_00")
    load = sfgans_core.FeatureLoader(generator, sample=[path], sample_strength=0.5)
    added = load(path) - generator.encode(features)
    noise = generate_noise(create_in_memory_videos([features]), generator)
    windows = np.lib.stride_tricks.sliding_window_view(noise, added.shape[1], axis=1)
    assert np.abs(0.5 * windows[0] - added[0]).max(axis=1).min() < 1e-4


def test_noise_is_generated_once_and_again_when_its_videos_or_its_generator_change(project, generator, monkeypatch):
    generate_mock = Mock(wraps=generate_noise)
    monkeypatch.setattr("sfgans_core.transforms.noise_augmentation.generate_noise", generate_mock)
    paths = sorted((project.data / "features").iterdir())

    def load_first_video(video_count=3):
        return sfgans_core.FeatureLoader(generator, sample=paths[:video_count])(paths[0]), generate_mock.call_count

    (first, _), (second, calls) = load_first_video(), load_first_video()
    assert np.array_equal(first, second) and calls == 1
    assert load_first_video(2)[1] == 2
    np.save(paths[1], np.load(paths[1]) + 1)
    assert load_first_video()[1] == 3
    generator.network.taps += 0.1
    assert load_first_video()[1] == 4


def test_a_video_longer_than_the_noise_wraps_around():
    features = np.empty((1, 8))
    sfgans_client.add_noise(np, features, np.zeros((1, 8)), np.array([[1, 2, 3]]), start=2, strength=2)
    assert features.tolist() == [[6, 2, 4, 6, 2, 4, 6, 2]]


def test_a_mapped_load_with_noise_never_writes_to_the_users_file(project):
    project.edit("batch_gen.py", '.npy")', '.npy", mmap_mode="r+")')
    before = snapshot_directory(project.data)
    outcome = sfgans_core.run(TRAIN, control="noise", device="cpu")
    assert outcome.status == 0 and Run.from_directory(outcome.folders[0]).record.strengths == {"1": 1}
    assert snapshot_directory(project.data) == before


def test_time_first_files_get_the_same_noise(project):
    expected = project.read_received(project.run("--sample-strength 1"))[0]
    for path in (project.data / "features").iterdir():
        np.save(path, np.load(path).T)
    for video, array in project.read_received(project.run("--sample-strength 1 --overwrite"))[0].items():
        np.testing.assert_allclose(array, expected[video], atol=1e-4)


def test_sampled_and_unsampled_runs_have_separate_directories(project):
    plain, sampled = project.run("--no-sample"), project.run("--sample")
    assert project.folder(project.run("--sample", PREDICT)) == project.folder(sampled)
    assert project.folder(project.run("--no-sample", PREDICT)) == project.folder(plain) != project.folder(sampled)


def test_a_codebase_that_loads_once_is_not_sampled(project, monkeypatch):
    monkeypatch.setattr(mstcn2, "ADAPTER", replace(mstcn2.ADAPTER, reloads=False))
    result = project.run("--sample-strength 1")
    project.assert_encoded(project.read_received(result)[0])
    assert "off, since the codebase loads its features only once" in get_summary_rows(result, "Sampling")[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--original --sample", "cannot be combined with --sample"),
        ("--no-sample --sample-strength 1", "cannot be combined with --sample-strength"),
        ("--protocol paper --sample", "cannot be combined with --sample"),
        ("--sample-strength nan", "Expected 0 to 10"),
        ("--adapter none --data data/gtea --split 1 --sample", "pass --sample-strength"),
    ],
)
def test_conflicting_options_are_rejected(project, options, message):
    assert message in project.run_expecting_error(options)


def test_any_program_can_be_sampled_at_a_given_strength(project):
    unsampled = project.sfgans(f"run --adapter none --data data/gtea --split 1 --steps 1 -- {TRAIN}")
    assert get_summary_rows(unsampled, "Sampling")[0].startswith("off, since no adapter is in use")
    result = project.run("--adapter none --data data/gtea --split 1 --sample-strength 1", TRAIN)
    assert get_summary_rows(result, "Sampling") == ["strength 1, as given; 6 loads had noise"]


def test_a_feature_loader_samples_only_the_listed_files(project, generator):
    split = read_split(project.data, 1)
    files = [split.features / f"{name}.npy" for name in split.train]
    load, same_seed_load = (sfgans_core.FeatureLoader(generator, sample=files, seed=3) for _ in range(2))
    first, second = load(files[0]), load(files[0])
    assert not np.allclose(first, second, atol=0.01)
    np.testing.assert_array_equal(same_seed_load(files[0]), first)
    project.assert_encoded({split.test[0]: load(split.features / f"{split.test[0]}.npy")})


def test_the_noise_and_its_parts_are_bounded(project, generator, monkeypatch):
    monkeypatch.setattr("sfgans_core.transforms.noise.MAX_NOISE_VALUE_COUNT", 6 * 400)
    videos = list(read_split(project.data, 1).videos().values())
    assert 0 < compute_generator_errors(generator, videos).size <= 6 * 400
    assert 0 < generate_noise(videos, generator).size <= 6 * 400


def test_the_controls_average_and_interpolate_frames():
    np.testing.assert_allclose(compute_moving_average(np.array([[5, 0, 0, 0, 0, 0, 10]])), [[5, 4, 3, 2, 1, 0, 2]])
    noise = generate_noise(create_in_memory_videos([np.array([[1.0, 7.0]])]), None, is_control=True)[0, :301]
    assert set((noise[::15] / 0.7).round(3)) == {-3, 3}
    np.testing.assert_allclose(noise, np.interp(np.arange(301), np.arange(0, 301, 15), noise[::15]), atol=1e-5)


def test_interpolations_at_several_spacings_are_summed():
    videos = create_in_memory_videos([np.array([[-1.0, 1.0]])])
    (noise,) = interpolate_random_frames(videos, 600, {12: 100, 3: 1})
    slow = np.interp(np.arange(600), np.arange(0, 600, 12), noise[::12].round(-2), period=600)
    fast = (noise - slow)[::3]
    assert set(noise[::12].round(-2)) == {-100, 100} and set(fast.round(3)) == {-1, 1}
    np.testing.assert_allclose(
        noise - slow, np.interp(np.arange(600), np.arange(0, 600, 3), fast, period=600), atol=1e-3
    )


@pytest.mark.parametrize("shape", [(1, 50), (7, 50), (50, 7)])
@pytest.mark.parametrize("order", "CF")
def test_threaded_reads_and_additions_equal_sequential_ones(monkeypatch, tmp_path, shape, order):
    monkeypatch.setattr(sfgans_client, "MIN_BYTES_PER_THREAD", 16)
    monkeypatch.setattr(sfgans_client, "BLOCK_BYTES", 128)
    monkeypatch.setattr(sfgans_client, "MAX_THREAD_COUNT", 3)
    features, noise = np.random.default_rng(0).standard_normal((2, *shape))
    np.save(tmp_path / "served.npy", features)
    loaded = sfgans_client.read_served_file(np, (tmp_path / "served.npy").open("rb"), None)
    assert type(loaded) is np.ndarray and loaded.flags.writeable and np.array_equal(loaded, features)

    target = np.empty(shape, order=order)
    sfgans_client.add_noise(np, target, features, noise, 3, 0.5)
    assert np.array_equal(target, features + 0.5 * np.roll(noise, -3, axis=1))


def test_a_failure_in_a_loading_thread_is_raised(monkeypatch):
    monkeypatch.setattr(sfgans_client, "get_thread_count", lambda size: 2)
    with pytest.raises(ZeroDivisionError):
        sfgans_client.run_in_threads(lambda rows: 1 / rows.item(), np.array([[1], [0]]))
