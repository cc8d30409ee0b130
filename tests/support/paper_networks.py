"""Seeded inputs and networks for the tests of the paper's fast paths."""

import torch

from sfgans_core.model.paper.generator import PaperGenerator
from sfgans_core.training.seeding import fork_seeded_rng


def create_random_tensor(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def randomise_weights(module):
    """Randomise the zero-initialised gains and biases, which would mask errors in the layers before them."""
    for index, layer in enumerate(module.modules()):
        if isinstance(layer, torch.nn.GroupNorm):
            layer.weight.data = 0.5 * create_random_tensor(layer.num_channels, seed=index)
        if getattr(layer, "bias", None) is not None:
            layer.bias.data = 0.1 * create_random_tensor(len(layer.bias), seed=100 + index)
    return module


def create_paper_network(dim):
    with fork_seeded_rng(torch.device("cpu"), 0):
        network = randomise_weights(PaperGenerator(dim)).eval().requires_grad_(False)
    network.layers[-1].weight *= 10  # Otherwise a rollout quickly becomes constant.
    return network
