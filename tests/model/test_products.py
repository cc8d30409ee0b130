"""Convolutions as matrix products match the plain convolutions, and are used only if the rounding error is small."""

from unittest import mock

import pytest
import torch
from generators import assert_equal
from paper_networks import create_paper_network, create_random_tensor

from sfgans_core.model.base import CONTEXT, WINDOW
from sfgans_core.model.paper.backends import products, winograd
from sfgans_core.model.paper.generator import create_upsampling_conv
from sfgans_core.utils.devices import create_autocast

CPU = torch.device("cpu")


def convolve_with_products(inputs, conv):
    return products.ProductConvolutions().apply_convolution(inputs.mT, conv).mT


@pytest.fixture
def winograd_spy(monkeypatch):
    monkeypatch.setattr(products, "cpu_has_bfloat16", lambda: False)
    with mock.patch.object(winograd, "convolve_tiles", wraps=winograd.convolve_tiles) as spy:
        yield spy


@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (4, 1), (3, 2), (4, 2), (3, 0.5)])
@pytest.mark.parametrize("positions", range(8, 15))
def test_values_and_gradients_for_every_last_tile_length(taps, stride, positions):
    conv = (
        create_upsampling_conv(5, 7) if stride < 1 else torch.nn.Conv1d(5, 7, taps, stride, padding=1, bias=False)
    ).double()
    inputs = create_random_tensor(3, 5, positions).double().requires_grad_()
    actual, expected = convolve_with_products(inputs, conv), conv(inputs)
    torch.testing.assert_close(actual, expected)
    output_gradient = create_random_tensor(*expected.shape, seed=1).double()
    torch.testing.assert_close(
        *(torch.autograd.grad(out, [inputs, conv.weight], output_gradient) for out in (actual, expected))
    )


def test_training_after_inference_mode():
    winograd._create_transforms.cache_clear()
    conv, inputs = torch.nn.Conv1d(2, 2, 3, padding=1, bias=False), create_random_tensor(1, 2, 9).requires_grad_()
    with torch.inference_mode():
        convolve_with_products(inputs, conv)
    actual, expected = (
        torch.autograd.grad(out.sum(), inputs) for out in (convolve_with_products(inputs, conv), conv(inputs))
    )
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_a_float32_rollout_matches_the_plain_layers(winograd_spy):
    network, frames = create_paper_network(250), create_random_tensor(1, CONTEXT + 3, 250)
    actual = network.forecast_frames(frames, [10])
    assert winograd_spy.called
    with mock.patch.object(network, "select_backend", return_value=None):
        assert_equal(actual, network.forecast_frames(frames, [10]), 1e-3)


def test_products_are_not_used_in_bfloat16(winograd_spy):
    with create_autocast(CPU, torch.bfloat16):
        create_paper_network(512).forecast_frames(create_random_tensor(1, WINDOW, 512), [1])
    assert not winograd_spy.called


@pytest.mark.parametrize(("precision", "used"), [("highest", True), ("high", False), ("medium", False)])
def test_products_are_not_used_with_reduced_float32_matmul_precision(winograd_spy, precision, used):
    torch.set_float32_matmul_precision(precision)
    try:
        create_paper_network(512).forecast_frames(create_random_tensor(1, WINDOW, 512), [1])
    finally:
        torch.set_float32_matmul_precision("highest")
    assert winograd_spy.called == used
