import copy

import numpy as np
import pytest
import torch
from generators import DIM, create_videos, get_small_generator
from scipy.ndimage import gaussian_laplace
from torch import nn

from sfgans_core import fit
from sfgans_core.model.base import WINDOW, Network
from sfgans_core.model.networks import NETWORKS
from sfgans_core.training.clips import FUTURE, Clips
from sfgans_core.training.objectives import OBJECTIVES, RetrospectiveCycle, SquaredError
from sfgans_core.training.seeding import fork_seeded_rng

AGE_WEIGHTS = np.linspace(0.3, -0.2, WINDOW)
"""Oldest first. All differ, so the prediction depends on every frame of the window and on their order."""


class WeightedSum(Network):
    """Predicts the horizon times a weighted sum of the window."""

    def forecast_frames(self, frames, horizons):
        summed = frames.unfold(1, WINDOW, 1) @ torch.from_numpy(AGE_WEIGHTS).float()
        return torch.stack([horizon * summed for horizon in horizons])


class RampScore(nn.Module):
    """Scores a sequence by a ramp over its frames' means."""

    def forward(self, frames):
        return frames.mean(-1) @ torch.arange(1.0, frames.shape[1] + 1) / frames.shape[1]


def create_random_clips(count=2):
    length = WINDOW + FUTURE
    frames = torch.randn(count, length, DIM, generator=torch.Generator().manual_seed(0))
    return Clips(frames, torch.ones(count, length, dtype=torch.bool))


def compute_expected_terms(x):
    """Section 3.3 for one clip, (time, dim), in plain numpy."""

    def predict_frame(window):
        return AGE_WEIGHTS @ np.array(window)

    def score_sequence(sequence):
        return sum((index + 1) * frame.mean() for index, frame in enumerate(sequence)) / len(sequence)

    def compute_mse(first, second):
        return np.mean((first - second) ** 2)

    forwards, backwards = [x[t] for t in range(20)], [x[t] for t in range(20, 0, -1)]
    last, first = predict_frame(forwards), predict_frame(backwards)
    forwards_again, backwards_again = [first, *forwards[1:]], [last, *backwards[1:]]
    last_again, first_again = predict_frame(forwards_again), predict_frame(backwards_again)
    pairs = [(x[20], last), (x[20], last_again), (last, last_again)]
    pairs += [(x[0], first), (x[0], first_again), (first, first_again)]
    fakes = [[*forwards, last], [*forwards_again, last_again], [*backwards, first], [*backwards_again, first_again]]
    reals = [[*forwards, x[20]]] * 2 + [[*backwards, x[0]]] * 2
    terms = {
        "reconstruction": sum(compute_mse(*pair) for pair in pairs),
        "laplacian": sum(
            compute_mse(*(gaussian_laplace(frame, 1, mode="nearest") for frame in pair)) for pair in pairs
        ),
        "rollout": np.mean([compute_mse(step * last, x[19 + step]) for step in range(1, 11)]),
    }
    for name, time_slice in {"frame": slice(-1, None), "sequence": slice(None)}.items():
        real_scores, fake_scores = (
            np.array([score_sequence(sequence[time_slice]) for sequence in group]) for group in (reals, fakes)
        )
        terms[f"{name}_adversarial"] = np.sum((fake_scores - 1) ** 2)
        terms[f"{name}_discriminator"] = np.sum((real_scores - 1) ** 2 + fake_scores**2)
    return terms


def test_each_term_and_the_loss_equal_a_numpy_reference():
    objective, clips = RetrospectiveCycle(WeightedSum(DIM), (1,)), create_random_clips()
    objective.frame_discriminator = objective.sequence_discriminator = RampScore()
    clip_terms = [compute_expected_terms(clip) for clip in clips.frames.numpy()]
    expected = {name: np.mean([terms[name] for terms in clip_terms]) for name in clip_terms[0]}
    loss, terms = objective(clips)
    assert dict(zip(objective.weights, terms.tolist(), strict=True)) == pytest.approx(expected, rel=1e-5)
    generator_loss = (
        expected["reconstruction"]
        + 0.005 * expected["laplacian"]
        + 0.003 * (expected["frame_adversarial"] + expected["sequence_adversarial"] + expected["rollout"])
    )
    discriminator_losses = expected["frame_discriminator"] + expected["sequence_discriminator"]
    assert loss.item() - discriminator_losses == pytest.approx(generator_loss, rel=1e-5)


def test_the_backward_prediction_receives_reversed_time():
    windows = []

    class Spy(WeightedSum):
        def forecast_frames(self, frames, horizons):
            windows.extend(frames[..., 0].tolist())
            return super().forecast_frames(frames, horizons)

    times = torch.arange(30.0)[None, :, None].expand(1, 30, DIM)
    RetrospectiveCycle(Spy(DIM), (1,)).compute_terms(Clips(times, torch.ones(1, 30, dtype=torch.bool)))
    assert windows[:2] == [list(range(20)), list(range(20, 0, -1))]
    assert [window[1:] for window in windows[2:]] == [list(range(1, 20)), list(range(19, 0, -1))]


@pytest.mark.parametrize("arch", NETWORKS)
def test_each_term_has_gradients_only_for_its_own_network(arch):
    with fork_seeded_rng(torch.device("cpu"), 0):
        objective = RetrospectiveCycle(copy.deepcopy(get_small_generator(arch).network).requires_grad_(), (1,))
        terms = objective.compute_terms(create_random_clips(1))
    names, weights = zip(*objective.named_parameters(), strict=True)
    for term, value in terms.items():
        gradients = torch.autograd.grad(value, weights, retain_graph=True, allow_unused=True, materialize_grads=True)
        updated_modules = {
            name.split(".")[0] for name, gradient in zip(names, gradients, strict=True) if gradient.any()
        }
        assert updated_modules == {term if term.endswith("discriminator") else "network"}, term


def test_the_optimiser_has_the_papers_settings():
    objective = RetrospectiveCycle(WeightedSum(DIM), (1,))
    optimiser = objective.create_optimiser()
    assert type(optimiser) is torch.optim.Adam
    assert (optimiser.defaults["betas"], optimiser.defaults["weight_decay"]) == ((0.5, 0.999), 0)
    assert {objective.get_learning_rate(progress) for progress in (0, 0.5, 1)} == {3e-5}


def test_squared_error_runs_half_the_clips_backwards_and_divides_by_the_horizon():
    clips = create_random_clips(2)
    clips.valid_mask[0, 23:] = False  # So only the reversed clip has a frame 4 ahead.
    forwards, backwards = clips.frames[0].numpy(), clips.frames[1].numpy()[::-1]

    def compute_error(x, horizon):
        return np.mean((horizon * AGE_WEIGHTS @ x[:20] - x[19 + horizon]) ** 2)

    expected = ((compute_error(forwards, 1) + compute_error(backwards, 1)) / 2 + compute_error(backwards, 4) / 4) / 2
    assert float(SquaredError(WeightedSum(DIM), (1, 4))(clips)[0]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("arch", NETWORKS)
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_either_objective_trains_either_network_and_is_recorded(arch, objective):
    info = fit(create_videos(count=2, frames=15, dim=8), arch=arch, objective=objective, steps=2).info
    before, after = info.epochs
    losses = {f"loss/{name}" for name in OBJECTIVES[objective].weights}
    metrics = {f"{part}/{name}" for part in ("train", "validation") for name in ("mse", "psnr", "ssim")}
    assert after.keys() >= losses | metrics
    assert (info.arch, info.objective, after["step"]) == (arch, objective, 2)
    assert after["train/error"] != before["train/error"]
