"""Small generators and videos for the tests of the networks, the encoder and the trainer."""

import functools

import numpy as np
import torch

from sfgans_core import Generator, fit

DIM = 32


def create_videos(count=6, frames=40, dim=DIM, seed=0):
    """Return (D, T) random walks, with a mean far from 0 and a variance far from 1."""
    rng = np.random.default_rng(seed)
    return [(50 + 3 * rng.standard_normal((dim, frames)).cumsum(1)).astype(np.float32) for _ in range(count)]


@functools.cache
def _fit_generator(arch, dim):
    generator = fit(create_videos(dim=dim), arch=arch, objective="mse", steps=1, device="cpu", precision="float32")
    # Perturb the zero-initialised layers, which would mask errors in the layers before them.
    rng = torch.Generator().manual_seed(0)
    for weight in generator.network.parameters():
        weight += 0.02 * torch.randn(weight.shape, generator=rng)
    return generator


def get_small_generator(arch="temporal", dim=DIM, dtype=torch.float32, chunk_frames=None):
    """Return a generator in which every layer affects the output. Tests share its network, so do not modify it."""
    fitted = _fit_generator(arch, dim)
    generator = Generator(fitted.network, fitted.info, fitted.device, dtype)
    generator.chunk_frames = chunk_frames or generator.chunk_frames
    return generator


def assert_equal(actual, expected, tolerance=1e-4):
    """Assert an error within `tolerance` of the norm of `expected`, centred so that a large mean masks no error."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected - expected.mean())


def have_same_weights(first, second):
    first_state, second_state = first.network.state_dict(), second.network.state_dict()
    return first_state.keys() == second_state.keys() and all(
        torch.equal(first_state[name], second_state[name]) for name in first_state
    )
