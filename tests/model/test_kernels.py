"""The Triton kernels against plain PyTorch: on the GPU where there is one, and otherwise in Triton's interpreter."""

import json
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from cli_runner import ROOT
from generators import assert_equal
from paper_networks import create_paper_network, create_random_tensor, randomise_weights

from sfgans_core.model.base import WINDOW
from sfgans_core.model.paper.backends.backend import LINEAR, RELU
from sfgans_core.model.paper.backends.kernels import MIN_COMPUTE_CAPABILITY
from sfgans_core.model.paper.generator import (
    create_conv3,
    create_conv_block,
    create_instance_norm,
    create_upsampling_conv,
)

ON_GPU = torch.cuda.is_available() and torch.cuda.get_device_capability() >= MIN_COMPUTE_CAPABILITY
DEVICE = "cuda" if ON_GPU else "cpu"
SHARED_MEMORY = torch.cuda.get_device_properties(0).shared_memory_per_block_optin if ON_GPU else 227 * 1024
if not ON_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import.
pytest.importorskip("triton")

from sfgans_core.model.paper.backends.kernels import convolution, norm  # noqa: E402


def convert_to_float16(tensor):
    return tensor.to(DEVICE, torch.float16).contiguous()


@pytest.mark.parametrize("dim", [62, 134])
@torch.no_grad()
def test_the_fused_generator_equals_the_plain_one(dim):
    network, windows = create_paper_network(dim), create_random_tensor(1, WINDOW, dim)
    expected = network(windows)
    network.to(DEVICE)
    fused = convolution.FusedBackend(SHARED_MEMORY)
    assert_equal(network(windows.to(DEVICE), fused).cpu(), expected, 1e-2)


@pytest.mark.parametrize("length", [5, 100, 200, 512, 513, 2100])
@pytest.mark.parametrize("kind", ["relu", "add", "strided", "transposed"])
@torch.no_grad()
def test_a_fused_layer_with_each_tile(monkeypatch, kind, length):
    monkeypatch.setattr(convolution, "MAX_SMALL_TILE_POSITIONS", 0)
    convs = {"strided": create_conv3(64, 128, 2), "transposed": create_upsampling_conv(64, 64)}
    conv = convs.get(kind, create_conv3(64, 128))
    layer = randomise_weights(create_conv_block(conv))
    inputs = create_random_tensor(2, 64, length * (2 if kind == "strided" else 1)).relu()
    skip = create_random_tensor(2, 128, length, seed=1) if kind == "add" else None
    expected = layer(inputs) if skip is None else layer[:2](inputs) + skip

    layer.to(DEVICE)
    fused = convolution.FusedBackend(SHARED_MEMORY)
    arguments = (RELU,) if skip is None else (LINEAR, convert_to_float16(skip.mT))
    assert_equal(
        fused.apply_layer(convert_to_float16(inputs.mT), *layer[:2], *arguments).mT.float().cpu(), expected, 2e-3
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@torch.no_grad()
def test_an_overflow_affects_only_its_own_window():
    layer = create_conv_block(create_conv3(64, 64)).to(DEVICE)
    inputs = convert_to_float16(create_random_tensor(3, 40, 64))
    inputs[1, 0, 0] = torch.inf
    out = convolution.FusedBackend(SHARED_MEMORY).apply_layer(inputs, *layer[:2])
    assert [bool(window.isfinite().all()) for window in out] == [True, False, True]


@pytest.mark.parametrize(("slope", "has_skip"), [(RELU, False), (0.2, False), (LINEAR, True)])
@pytest.mark.parametrize("length", [3, 300])
def test_the_fused_norm_and_its_gradients(slope, has_skip, length):
    layer = randomise_weights(create_instance_norm(64)).to(DEVICE)
    raw, skip, output_gradient = (1 + create_random_tensor(3, 2, length, 64)).to(DEVICE)
    inputs = [raw.requires_grad_(), layer.weight, layer.bias]
    if has_skip:
        inputs.append(skip.requires_grad_())
    expected = F.leaky_relu(layer(raw.mT).mT, slope) + (skip if has_skip else 0)
    actual = norm.FusedNorm.apply(raw, layer.weight, layer.bias, slope, skip if has_skip else None)
    assert_equal(actual.detach().cpu(), expected.detach().cpu())
    for gradient, expected_gradient in zip(
        *(torch.autograd.grad(out, inputs, output_gradient) for out in (actual, expected)), strict=True
    ):
        assert_equal(gradient.cpu(), expected_gradient.cpu(), 1e-3)


@pytest.mark.parametrize(("capability", "shared_kib"), [(86, 99), (90, 227)])
def test_the_kernels_compile_without_a_warning_and_fit_in_shared_memory(monkeypatch, capability, shared_kib):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    script, limit_bytes = ROOT / "tests/support/compile_kernels.py", 1024 * shared_kib
    process = subprocess.run(
        [sys.executable, script, str(capability), str(limit_bytes)], capture_output=True, text=True
    )
    assert (process.returncode, process.stderr) == (0, "")
    shared_bytes = json.loads(process.stdout)
    assert set(shared_bytes) == {f"_{name}_kernel" for name in ("convolve", "normalise", "head", "forward", "backward")}
    assert max(shared_bytes.values()) <= limit_bytes
