import numpy as np
import pytest
import torch
from generators import assert_equal, create_videos, have_same_weights

from sfgans_core import SfgansError, fit, load_generator
from sfgans_core.data.features import create_in_memory_videos
from sfgans_core.data.layout import read_split
from sfgans_core.data.synthetic import write_synthetic
from sfgans_core.model.temporal import network as temporal
from sfgans_core.training import clips, feature_statistics, linear, trainer
from sfgans_core.training.inspection import measure_generator
from sfgans_core.training.linear import PENALTIES, Moments, select_penalties, solve_ridge
from sfgans_core.utils import progress


@pytest.fixture
def root(tmp_path):
    """Split 1 tests videos 00, 04 and 08, and trains on the other nine."""
    return write_synthetic(tmp_path / "data", frames=40, dim=8, splits=2)


def get_feature_path(root, index):
    return root / "features" / f"video_{index:02}.npy"


def get_video_names(*indices):
    return [f"video_{index:02}" for index in indices]


def write_list(path, *indices):
    path.write_text("\n".join(get_video_names(*indices)))
    return path


def perturb_videos(root, *indices):
    for index in indices:
        np.save(get_feature_path(root, index), 100 * np.load(get_feature_path(root, index))[::-1])


def measure_relative_error(generator, arrays, horizon):
    return measure_generator(generator, create_in_memory_videos(arrays), horizon)["relative_error"]


@pytest.mark.parametrize("arch", ["temporal", "paper"])
def test_test_videos_and_labels_do_not_affect_the_generator(root, tmp_path, arch):
    options = {"arch": arch, "steps": 1, "objective": "mse"}
    fit(root, 1, out=tmp_path / "before", **options)
    perturb_videos(root, 0, 4, 8)
    for labels in (root / "groundTruth").iterdir():
        labels.unlink()
    fit(root, 1, out=tmp_path / "after", **options)
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()


def test_the_end_of_the_training_list_is_held_out_for_validation(root):
    info = fit(root, 1, steps=1).info
    assert list(info.fitted_on) == get_video_names(1, 2, 3, 5, 6, 7, 9, 10, 11)
    assert list(info.selected_on) == get_video_names(11)
    assert info.caveats == []


def test_no_step_trains_on_the_held_out_videos(root, monkeypatch):
    sampled, sample_clips = [], clips.FramePool.sample_clips
    monkeypatch.setattr(
        clips.FramePool,
        "sample_clips",
        lambda pool, *shape: sampled.append(len(pool.frames)) or sample_clips(pool, *shape),
    )
    fit(root, 1, steps=1)
    assert sampled == [sum(np.load(get_feature_path(root, index)).shape[1] for index in (1, 2, 3, 5, 6, 7, 9, 10))]


def test_validation_videos_are_not_trained_on(root, tmp_path, monkeypatch):
    monkeypatch.setattr(linear, "PENALTIES", torch.tensor([10.0]))  # They do choose the penalty, and the epoch.
    monkeypatch.setattr("sfgans_core.training.selection.LowestError.select_epoch", lambda rule, epochs: len(epochs) - 1)
    list_path = write_list(tmp_path / "validation.txt", 1, 2)
    before = fit(root, 1, validation=list_path, steps=2)
    perturb_videos(root, 1, 2)
    assert have_same_weights(fit(root, 1, validation=list_path, steps=2), before)
    assert list(before.info.fitted_on) == get_video_names(3, 5, 6, 7, 9, 10, 11)
    assert list(before.info.selected_on) == get_video_names(1, 2)


def test_a_copy_of_a_test_video_is_rejected(root):
    np.save(get_feature_path(root, 2), np.load(get_feature_path(root, 4)).astype(np.float64))
    with pytest.raises(SfgansError, match="copies of test videos: video_02"):
        fit(root, 1, steps=1)


def test_a_test_video_in_the_validation_list_is_rejected(root, tmp_path):
    with pytest.raises(SfgansError, match=r"validation videos are test videos.*: video_04"):
        fit(root, 1, validation=write_list(tmp_path / "validation.txt", 1, 4), steps=1)


def test_all_data_trains_on_test_videos_with_a_caveat(root):
    generator = fit(root, 1, all_data=True, steps=1)
    assert sorted(generator.info.fitted_on) == get_video_names(*range(12))
    assert "test videos included" in generator.info.caveats[0]
    frames = np.concatenate([np.load(path) for path in (root / "features").iterdir()], axis=1)
    assert_equal(generator.network.mean, frames.mean(1))


def test_the_papers_protocol_selects_on_test_videos_with_a_caveat(root):
    info = fit(root, 1, protocol="paper", steps=1).info
    assert (info.arch, info.objective, info.protocol) == ("paper", "paper", "paper")
    assert list(info.selected_on) == get_video_names(0, 4, 8)
    assert list(info.fitted_on) == list(read_split(root, 1).train)
    assert info.caveats == ["The generator's epoch was picked on test videos."]


def test_the_papers_protocol_prefers_a_validation_list(root, tmp_path):
    list_path = write_list(tmp_path / "validation.txt", 1)
    info = fit(root, 1, protocol="paper", arch="temporal", validation=list_path, steps=1).info
    assert (list(info.selected_on), info.caveats) == (get_video_names(1), [])


def test_a_plain_directory_is_all_training_videos_with_a_warning_inside_a_data_set(root, caplog):
    assert list(fit(root / "features", steps=1).info.fitted_on) == get_video_names(*range(12))
    assert "To keep test videos out" in caplog.text


def test_a_fit_depends_on_its_seed_alone():
    first = fit(create_videos(dim=8), steps=5, seed=1)
    torch.rand(1)
    random_state = torch.get_rng_state()
    with torch.no_grad():
        assert have_same_weights(
            fit([torch.from_numpy(array) for array in create_videos(dim=8)], steps=5, seed=1), first
        )
    assert torch.equal(torch.get_rng_state(), random_state)
    assert not have_same_weights(fit(create_videos(dim=8), steps=5, seed=2), first)


def test_a_fit_reports_the_remaining_time(monkeypatch, capsys):
    monkeypatch.setattr(progress, "FIRST_LOG_DELAY_SECONDS", 0)
    fit(create_videos(dim=8), steps=6)
    assert "Fitting: 1/6, about" in capsys.readouterr().err


@pytest.mark.parametrize("components", [256, 2])
def test_one_feature_is_predicted_from_another_that_leads_it(monkeypatch, components):
    monkeypatch.setattr(temporal, "MAX_COMPONENTS", components)
    leading = np.random.default_rng(0).standard_normal((8, 301))
    arrays = [np.stack([array[1:], array[:-1]]).repeat(2, axis=0) for array in leading]
    # White noise has an optimal relative error of 0.5. Half of these features are exactly predictable, giving 0.25.
    assert 0.22 < measure_relative_error(fit(arrays[:6], steps=1), arrays[6:], 1) < 0.29


def test_steps_learn_what_no_linear_filter_can():
    # Smooth videos are best extrapolated, and jittery ones averaged. One linear filter must do both.
    rng = np.random.default_rng(0)
    waves = np.sin(0.1 * np.arange(150) + rng.uniform(0, 7, (12, 8, 1)))
    arrays = [wave + index % 2 * 0.3 * rng.standard_normal(wave.shape) for index, wave in enumerate(waves)]
    linear_only, trained = (
        measure_relative_error(fit(arrays[:10], steps=steps), arrays[10:11], 1) for steps in (1, 150)
    )
    assert trained < 0.9 * linear_only


def test_ridge_regression_and_its_penalty_match_numpy():
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((2, 60, 12)) @ rng.standard_normal((12, 12))
    noise_scales = np.array([4, 20])[:, None, None, None]
    outputs = inputs @ rng.standard_normal((12, 3)) + noise_scales * rng.normal(size=(2, 60, 3))
    parts = [(torch.tensor(inputs[part]), torch.tensor(outputs[:, part])) for part in (0, 1)]
    train, validation = (Moments(x.T @ x, x.T @ y) for x, y in parts)
    for weights, (train_outputs, validation_outputs) in zip(
        solve_ridge(train, select_penalties(train, validation)), outputs, strict=True
    ):
        gram, cross = inputs[0].T @ inputs[0], inputs[0].T @ train_outputs
        candidates = [np.linalg.solve(gram + penalty * np.eye(12), cross) for penalty in PENALTIES.tolist()]
        assert_equal(
            weights, min(candidates, key=lambda array: np.square(inputs[1] @ array - validation_outputs).sum())
        )


def test_clips_never_cross_from_one_video_into_another():
    arrays = [np.arange(3.0)[None], np.arange(100.0, 140.0)[None]]
    pool = clips.FramePool(clips.create_frame_ranges(create_in_memory_videos(arrays)), temporal.TemporalNetwork(1))
    sampled = pool.get_spaced_clips(100, 1)
    assert sampled.inputs[:, -1, 0].tolist() == [0, 1, *range(100, 139)]
    assert sampled.frames[1, :, 0].tolist() == [0] * 19 + [1] + [2] * 10
    assert sampled.valid_mask[1].nonzero().flatten().tolist() == [18, 19, 20]
    assert sampled.frames[2, :, 0].tolist() == [100] * 20 + list(range(101, 111))


def test_the_training_set_need_not_fit_in_memory(tmp_path, monkeypatch):
    dim, capacity = 8, 1000
    arrays = create_videos(count=5, frames=4000, dim=dim)
    for index, array in enumerate(arrays):
        np.save(tmp_path / f"{index}.npy", array)
    for module, name in ((clips, "POOL_VALUES"), (trainer, "POOL_VALUES"), (feature_statistics, "CHUNK_VALUES")):
        monkeypatch.setattr(module, name, capacity * dim)
    monkeypatch.setattr(clips, "RANGE_FRAMES", 250)
    pools, reads, original_init, convert = [], [], clips.FramePool.__init__, clips.convert_to_tensor
    monkeypatch.setattr(
        clips.FramePool, "__init__", lambda pool, *rest: original_init(pool, *rest) or pools.append(pool.frames)
    )
    for module in (clips, feature_statistics):
        monkeypatch.setattr(
            module, "convert_to_tensor", lambda part, device: reads.append(len(part)) or convert(part, device)
        )
    monkeypatch.setattr(np, "load", None)  # Files are mapped, and never loaded whole.

    generator = fit(tmp_path, steps=10)
    assert max(map(len, pools)) == max(reads) == capacity
    assert not torch.equal(*pools[-2:]), "each epoch draws another part of the set"
    assert_equal(generator.network.scale, np.concatenate(arrays, axis=1).std(1))


@pytest.mark.parametrize(
    "arrays",
    [
        [np.array([[1.0, 2.0]])],
        [np.zeros((4, 30))] * 6,
        [*create_videos(5, dim=4), np.ones((4, 1))],
        [np.concatenate([array, np.full((1, 40), 7.0)]) for array in create_videos(dim=3)],
        [1e-12 * array for array in create_videos(dim=4)],
        [1e12 * array for array in create_videos(dim=4)],
    ],
    ids=["two frames", "constant", "a one-frame video", "a constant feature", "tiny values", "huge values"],
)
def test_degenerate_data_gives_predictions_within_its_range(arrays, tmp_path):
    fit(arrays, steps=5, out=tmp_path / "generator")
    encoded = load_generator(tmp_path / "generator").encode(arrays[0])
    assert np.abs(encoded - arrays[0]).max() <= np.ptp(arrays[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": None}, "has the splits 1, 2. Choose one"),
        ({"split": 3}, "The splits of .* are: 1, 2"),
        ({"arch": "lstm"}, "Choose temporal or paper"),
        ({"objective": "l1"}, "Choose mse or paper"),
        ({"protocol": "mine"}, "Choose paper"),
        ({"precision": "half"}, "Choose auto or float32"),
        ({"steps": 0}, "at least 1"),
        ({"validation": "absent.txt"}, "absent.txt cannot be read"),
        ({"data": [np.ones((3, 1))], "split": None}, "one frame each"),
        ({"data": [], "split": None}, "No videos"),
        ({"data": create_videos(), "split": None, "protocol": "paper"}, "this data has none"),
    ],
)
def test_an_invalid_option_is_rejected_and_nothing_is_written(root, tmp_path, options, message):
    with pytest.raises(SfgansError, match=message):
        fit(**{"data": root, "split": 1, "out": tmp_path / "new" / "generator"} | options)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("array", "message"), [(np.full((8, 9), np.nan), "holds NaN"), (np.ones((7, 9)), r"has shape \(7, 9\)")]
)
def test_an_invalid_file_is_rejected_by_name(root, array, message):
    np.save(get_feature_path(root, 5), array)
    with pytest.raises(SfgansError, match=f"video_05.npy {message}"):
        fit(root, 1)


def test_a_file_that_is_not_a_generator_is_rejected_as_the_output_before_the_fit(root, monkeypatch):
    monkeypatch.setattr(trainer.Trainer, "run_epochs", None)
    with pytest.raises(SfgansError, match="is not a generator"):
        fit(root, 1, out=get_feature_path(root, 1))


def test_temporal_beats_ridge_regression_on_real_features(real_data):
    root = real_data / "50salads_accel"
    split = read_split(root, 1)
    test = [video for name, video in split.videos().items() if name in split.test]
    generator = fit(root, 1, steps=100)
    for horizon, ridge in {1: 0.798, 4: 0.763, 10: 0.705}.items():  # as benchmarks/prediction.py prints them
        assert measure_generator(generator, test, horizon)["relative_error"] < ridge
