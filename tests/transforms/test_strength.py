"""The statistics of the training split, the rule that reads them, and the schedule of the noise."""

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import norm

from sfgans_core.data.autocorrelation import measure_frame_change
from sfgans_core.data.features import create_in_memory_videos
from sfgans_core.transforms.linear_probe import measure_probe_accuracy
from sfgans_core.transforms.noise import scale_interpolation_spacings
from sfgans_core.transforms.schedule import NoiseSchedule
from sfgans_core.transforms.strength import select_strength


def create_smooth_noise(shape, correlation):
    """Noise whose autocorrelation along the last axis is `correlation ** lag`."""
    innovations = np.random.default_rng(0).standard_normal((*shape[:-1], shape[-1] + 200))
    return lfilter([1], [1, -correlation], innovations)[..., 200:]


def run_probe(features, labels):
    videos = create_in_memory_videos(list(features))
    by_name = {video.name: dict(enumerate(row.astype(str))) for video, row in zip(videos, labels, strict=True)}
    return measure_probe_accuracy(videos, lambda video: by_name[video.name])


def measure_change(features):
    return measure_frame_change(create_in_memory_videos(list(features)))


def test_the_probe_reaches_the_bayes_accuracy():
    labels, features = np.random.default_rng(1).integers(2, size=(8, 1000)), create_smooth_noise((8, 4, 1000), 0)
    features[:, 0] += 2 * labels
    assert run_probe(features, labels) == pytest.approx(norm.cdf(1), abs=0.02)


def test_the_probe_is_at_chance_on_wide_smooth_noise():
    labels = np.random.default_rng(1).integers(4, size=(12, 10)).repeat(20, axis=1)
    assert run_probe(create_smooth_noise((12, 1024, 200), 0.95), labels) == pytest.approx(0.25, abs=0.12)


def test_a_dominant_class_does_not_raise_the_probe_accuracy():
    labels = np.random.default_rng(1).random((12, 400)) < 0.05
    assert run_probe(create_smooth_noise((12, 4, 400), 0), labels) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("labels", [[[0, 1] * 20], [[0] * 40] * 3, [[0, 1] * 20, [0] * 40], [[0, 1]] * 3, [[]] * 3])
def test_the_probe_has_no_accuracy_with_too_few_videos_classes_or_labels(labels):
    assert run_probe(create_smooth_noise((len(labels), 4, 40), 0), np.array(labels)) is None


@pytest.mark.parametrize("correlation", [0, 0.5, 0.95])
def test_the_change_ignores_units_and_constant_features(correlation):
    features = create_smooth_noise((8, 16, 3000), correlation) * np.logspace(-6, 6, 16)[:, None] + 5
    features[:, :8] = 0.1
    assert measure_change(features) == pytest.approx(1 - correlation, rel=0.05)


def test_upsampling_by_repetition_preserves_the_change():
    features = create_smooth_noise((8, 16, 200), 0.5)
    assert measure_change(features.repeat(8, axis=2)) == pytest.approx(measure_change(features))


def test_constant_features_get_no_noise():
    assert select_strength(measure_change(np.full((3, 4, 50), 0.1)), lambda: 1.0).strength == 0


@pytest.mark.parametrize("correlation_time", [2.5, 10, 25])
def test_the_time_scales_of_the_noise_follow_the_features(correlation_time):
    videos = create_in_memory_videos(list(create_smooth_noise((8, 16, 1500), 0.5 ** (1 / correlation_time))))
    min_spacing = 0.4 * correlation_time
    assert list(scale_interpolation_spacings(videos)) == pytest.approx(
        [36 * min_spacing, 6 * min_spacing, min_spacing], rel=0.11
    )


@pytest.mark.parametrize(
    ("change", "accuracy", "strength", "final_factor"),
    [
        (0.02, 0.8, 1, 1),
        (0.02, 0.7, 1, 0.5),
        (0.07, 0.2, 1, 0),
        (0.02, None, 1, 0),
        (0.11, 0.2, 0.5, 0),
        (0.45, 1, 0, 0),
    ],
)
def test_the_rule_selects_the_strength_and_its_decay(change, accuracy, strength, final_factor):
    choice = select_strength(change, lambda: accuracy)
    assert (choice.strength, choice.final_factor) == (strength, final_factor)
    assert f"{change:.3f}" in choice.reason


def test_the_schedule_is_constant_and_then_linear():
    factors = [NoiseSchedule(final_factor=0.2, epoch_count=10).get_factor(index) for index in range(12)]
    assert factors == pytest.approx([1, 1, 1, *(0.2 + 0.8 * np.arange(6.5, 0, -1) / 7), 0.2, 0.2])


def test_an_unknown_epoch_count_defaults_to_50():
    schedule = NoiseSchedule(final_factor=0)
    assert schedule.get_factor(14) == 1 > schedule.get_factor(49) > schedule.get_factor(50) == 0
