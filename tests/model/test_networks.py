import pytest
import torch
from generators import DIM, assert_equal, get_small_generator
from torch import nn

from sfgans_core import SfgansError
from sfgans_core.model.base import CONTEXT, WINDOW
from sfgans_core.model.networks import NETWORKS
from sfgans_core.model.paper.discriminators import Discriminator
from sfgans_core.model.paper.generator import PaperGenerator, create_instance_norm
from sfgans_core.utils import devices

CPU = torch.device("cpu")


def create_frames(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


def describe_convolutions(module):
    """In the paper's notation, with t for transposed. The 1x1 skip paths are omitted."""
    return [
        f"{'t' * layer.transposed}k{layer.kernel_size[0]}n{layer.out_channels}s{layer.stride[0]}"
        for layer in module.modules()
        if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d) and layer.kernel_size != (1,)
    ]


@pytest.mark.parametrize("arch", NETWORKS)
@pytest.mark.parametrize("dim", [1, 3, 30, 258])
def test_any_width_works(arch, dim):
    predicted = NETWORKS[arch](dim).forecast_frames(create_frames(2, CONTEXT + 3, dim), [1, 2])
    assert predicted.shape == (2, 2, 3, dim)
    assert predicted.isfinite().all()


@pytest.mark.parametrize("arch", NETWORKS)
def test_the_receptive_field_is_twenty_frames_of_the_same_video(arch):
    inputs = create_frames(2, CONTEXT + 7, DIM).requires_grad_()
    get_small_generator(arch).network.forecast_frames(inputs, [2])[0, 1, 3].sum().backward()
    receptive_field = inputs.grad.abs().sum(-1).nonzero().tolist()
    assert receptive_field == [[1, frame] for frame in range(3, 23)]


@pytest.mark.parametrize("arch", NETWORKS)
def test_batched_horizons_equal_single_horizons(arch):
    network, inputs = get_small_generator(arch).network, create_frames(2, CONTEXT + 2, DIM)
    together = network.forecast_frames(inputs, [4, 1])
    assert_equal(together, torch.cat([network.forecast_frames(inputs, [4]), network.forecast_frames(inputs, [1])]))
    assert not torch.allclose(together[0], together[1], atol=1e-3)


def test_the_generator_has_the_papers_layers():
    trunk = ["k3n256s1"] * 2
    assert describe_convolutions(PaperGenerator(8)) == [
        *["k7n128s1", "k3n128s2", "k3n256s2"],
        *trunk * 4,
        *["k3n64s1", "k3n64s1", "k3n256s1", "k3n256s1"],
        *trunk * 5,
        *["tk3n128s2", "tk3n256s2", "k7n1s1"],
    ]


@pytest.mark.parametrize("length", [1, WINDOW + 1])
def test_the_discriminators_have_the_papers_layers(length):
    discriminator = Discriminator(length)
    assert describe_convolutions(discriminator) == ["k4n64s2", "k4n128s2", "k4n256s2", "k4n512s1", "k4n1s1"]
    assert discriminator(create_frames(2, length, 1)).shape == (2, 1, 1)


def test_the_norm_is_instance_norm():
    inputs = create_frames(2, 3, 8)
    torch.testing.assert_close(create_instance_norm(3)(inputs), nn.InstanceNorm1d(3)(inputs))


def test_a_horizon_is_a_rollout():
    network, window = get_small_generator("paper").network, create_frames(1, WINDOW, DIM)
    first = network(window)
    second = network(torch.cat([window[:, 1:], first], dim=1))
    third = network(torch.cat([window[:, 2:], first, second], dim=1))
    assert_equal(network.forecast_frames(window, [3])[0], third)


def test_the_papers_network_scales_with_its_input():
    network, window = get_small_generator("paper").network, create_frames(4, WINDOW, DIM)
    ratio = network(10 * window).norm() / network(window).norm()
    assert 8 < ratio < 12


@pytest.mark.parametrize(("native", "expected"), [(True, torch.bfloat16), (False, torch.float32)])
def test_precision_is_reduced_only_where_the_processor_has_it(monkeypatch, native, expected):
    monkeypatch.setattr(devices, "cpu_has_bfloat16", lambda: native)
    assert devices.select_dtype("auto", CPU) == expected
    assert devices.select_dtype("float32", CPU) == torch.float32


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "meta"])
def test_a_device_that_is_not_there_is_rejected(name):
    with pytest.raises(SfgansError, match=f"{name}.*This machine has: .*cpu"):
        devices.select_device(name)
