"""The paper's networks give the same results with every backend."""

import copy

import pytest
import torch
from generators import assert_equal
from paper_networks import create_paper_network, create_random_tensor

from sfgans_core.model.base import CONTEXT, WINDOW
from sfgans_core.model.paper.backends import dispatch, kernels, products
from sfgans_core.model.paper.discriminators import Discriminator
from sfgans_core.training.clips import FUTURE, Clips
from sfgans_core.training.distributed import DistributedContext
from sfgans_core.training.objectives import RetrospectiveCycle
from sfgans_core.training.seeding import fork_seeded_rng
from sfgans_core.training.train_step import TrainStep
from sfgans_core.utils.devices import create_autocast

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
needs_gpu = pytest.mark.gpu(capability=kernels.MIN_COMPUTE_CAPABILITY)


@pytest.fixture
def float64(monkeypatch):
    """In float32, rounding changes the sign of some ReLU input, which changes the gradients."""
    monkeypatch.setattr(dispatch, "get_autocast_dtype", lambda device: torch.float64)
    # So that large batches use the products on any CPU.
    monkeypatch.setattr(products, "cpu_has_bfloat16", lambda: False)


def assert_same_with_gradients(actual, expected, inputs):
    assert_equal(actual.detach(), expected.detach())
    output_gradient = create_random_tensor(*actual.shape, seed=9)
    gradients = (torch.autograd.grad(out, inputs, output_gradient) for out in (actual, expected))
    for gradient, expected_gradient in zip(*gradients, strict=True):
        assert (gradient - expected_gradient).norm() <= 1e-4 * expected_gradient.norm()


@pytest.mark.parametrize("batch", [1, 3, 16])
def test_the_generator_channels_last(float64, batch):
    network, windows = (
        create_paper_network(30).double().requires_grad_(),
        create_random_tensor(batch, WINDOW, 30).double().requires_grad_(),
    )
    assert_same_with_gradients(
        network.forecast_frames(windows, [1])[0], network(windows), [windows, *network.parameters()]
    )


@pytest.mark.parametrize(("batch", "frames"), [(2, 1), (2, WINDOW + 1), (16, 1)])
def test_a_discriminator_channels_last(float64, batch, frames):
    with fork_seeded_rng(CPU, 0):
        discriminator, inputs = (
            Discriminator(frames).double(),
            create_random_tensor(batch, frames, 77).double().requires_grad_(),
        )
    assert_same_with_gradients(
        discriminator(inputs), discriminator.layers(inputs), [inputs, *discriminator.parameters()]
    )


def test_the_backend_uses_the_current_weights_after_every_change():
    network, window = create_paper_network(16), create_random_tensor(1, WINDOW, 16)

    def assert_backend_matches():
        with torch.no_grad():
            assert_equal(network.forecast_frames(window, [1])[0], network(window))

    with create_autocast(CPU, torch.bfloat16):
        network.forecast_frames(window, [1])
    assert_backend_matches()
    copy.deepcopy(network)  # The network must hold no backend.
    network.layers[0].weight.neg_()
    assert_backend_matches()
    network.load_state_dict(create_paper_network(16).state_dict(), assign=True)
    assert_backend_matches()
    network.requires_grad_()
    for _ in range(2):
        network.layers[0].weight.data.neg_()  # As with a fused optimiser, the version counter is unchanged.
        assert_backend_matches()


def test_a_network_made_in_inference_mode_works():
    with torch.inference_mode():
        network, window = create_paper_network(16), create_random_tensor(1, WINDOW, 16)
        assert_equal(network.forecast_frames(window, [1])[0], network(window))


def test_the_kernels_are_loaded_for_a_stream_or_after_enough_work(monkeypatch):
    monkeypatch.setattr(kernels, "_total_value_count", 0)
    assert [kernels.should_load_kernels(1000, 2048, 4) for _ in range(3)] == [False, False, True]
    assert kernels.should_load_kernels(2, 30, 1)
    monkeypatch.setattr(kernels, "_total_value_count", 0)
    assert kernels.should_load_kernels(1, 30, 1)


@needs_gpu
@pytest.mark.parametrize(("dim", "windows"), [(2048, 12), (2048, 1), (30, 40), (128, 40), (1280, 14), (1001, 20)])
def test_a_rollout_on_the_gpu_is_as_accurate_as_plain_float16(monkeypatch, dim, windows):
    monkeypatch.setattr(kernels, "BREAK_EVEN_VALUES", 0)
    network, frames = create_paper_network(dim).cuda(), create_random_tensor(1, CONTEXT + windows, dim).cuda()
    with create_autocast(CUDA, torch.float16):
        assert kernels.are_kernels_usable(CUDA)
        fused = network.forecast_frames(frames, [1, 4, 10])
        monkeypatch.setattr(kernels, "are_kernels_usable", lambda device: False)
        unfused = network.forecast_frames(frames, [1, 4, 10])
    for actual, plain, exact in zip(fused, unfused, network.forecast_frames(frames, [1, 4, 10]), strict=True):
        assert (actual - exact).norm() <= min(1e-2 * exact.norm(), 1.5 * (plain - exact).norm())


@needs_gpu
def test_replayed_steps_on_the_gpu_have_the_losses_and_gradients_of_plain_steps(monkeypatch):
    """Each step is checked from the same weights, since two GAN runs quickly diverge."""
    with fork_seeded_rng(CPU, 0):
        objective = RetrospectiveCycle(create_paper_network(250).requires_grad_(), (1,)).cuda()

    def create_train_step(module, dtype):
        train_step = TrainStep(module, DistributedContext(CUDA), dtype)
        if dtype == torch.float16:  # So that no step is skipped.
            train_step.scaler.load_state_dict(train_step.scaler.state_dict() | {"scale": 256.0})
        return train_step

    def get_gradient_directions(module):
        """Return the unit gradient of each network. Adam is invariant to its norm."""
        parts = (torch.cat([weight.grad.flatten() for weight in part.parameters()]) for part in module.children())
        return [part / part.norm() for part in parts]

    train_step, valid_mask = (
        create_train_step(objective, torch.float16),
        torch.ones(4, WINDOW + FUTURE, dtype=torch.bool, device=CUDA),
    )
    for step in range(6):
        clips = Clips((1 + step) * create_random_tensor(*valid_mask.shape, 250, seed=step).cuda(), valid_mask)
        before, plain, exact = (copy.deepcopy(objective) for _ in range(3))
        with monkeypatch.context() as patch:
            patch.setattr(RetrospectiveCycle, "is_capturable", False)
            patch.setattr(kernels, "are_kernels_usable", lambda device: False)
            create_train_step(plain, torch.float16)(clips, 0)
            expected_terms = create_train_step(exact, torch.float32)(clips, 0)
        torch.testing.assert_close(train_step(clips, 0), expected_terms, rtol=1e-2, atol=0)
        for actual, baseline, expected in zip(*map(get_gradient_directions, (objective, plain, exact)), strict=True):
            assert (actual - expected).norm() <= 2 * (baseline - expected).norm() + 1e-2
        assert not all(map(torch.equal, objective.parameters(), before.parameters()))
