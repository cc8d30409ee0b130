"""The paper's networks as plain PyTorch runs them: the baselines of paper_rows.py."""

import copy
from collections.abc import Callable

import torch
import torch._dynamo
from torch import Tensor, nn

from sfgans_core.model.paper.generator import PaperGenerator
from sfgans_core.training.objectives import RetrospectiveCycle


class PlainGenerator(PaperGenerator):
    def select_backend(self, windows: Tensor, step_count: int, cache: object) -> None:
        return None


class PlainCycle(RetrospectiveCycle):
    @property
    def is_capturable(self) -> bool:
        return False


class Layers(nn.Module):
    """A copy of `layers`. Only 2-d convolutions support channels last, so that variant uses images of height 1."""

    def __init__(self, layers: nn.Module, channels_last: bool, compiled: bool) -> None:
        super().__init__()
        self.layers, self.channels_last = copy.deepcopy(layers), channels_last
        if channels_last:
            for parent in list(self.layers.modules()):
                for name, child in parent.named_children():
                    if isinstance(child, nn.Conv1d | nn.ConvTranspose1d):
                        setattr(parent, name, _convert_to_2d(child))
        if compiled:
            # Beyond its recompilation limit, torch.compile falls back to eager mode. With fullgraph, it raises.
            torch._dynamo.config.cache_size_limit = 64
            self.compile(dynamic=False, fullgraph=True)

    def forward(self, frames: Tensor) -> Tensor:
        if self.channels_last:
            frames = frames[:, :, None].contiguous(memory_format=torch.channels_last)
        out: Tensor = self.layers(frames)
        return out.flatten(2).float()


def _convert_to_2d(conv: nn.Conv1d | nn.ConvTranspose1d) -> nn.Module:
    conv_class: Callable[..., nn.Module] = nn.ConvTranspose2d if conv.transposed else nn.Conv2d
    extra = {"output_padding": (0, *conv.output_padding)} if conv.transposed else {}
    shape = (1, *conv.kernel_size), (1, *conv.stride), (0, *conv.padding)
    conv_2d = conv_class(conv.in_channels, conv.out_channels, *shape, bias=False, **extra)
    conv_2d.weight = nn.Parameter(conv.weight.detach()[:, :, None].contiguous(memory_format=torch.channels_last))
    conv_2d.register_parameter("bias", None if conv.bias is None else nn.Parameter(conv.bias.detach()))
    return conv_2d


def create_plain_network(network: nn.Module, channels_last: bool = False, compiled: bool = False) -> PaperGenerator:
    assert isinstance(network, PaperGenerator)
    plain = PlainGenerator(network.dim)
    plain.mean, plain.scale = network.mean, network.scale
    plain.add_module("layers", Layers(network.layers, channels_last, compiled))
    return plain.to(network.mean.device)


def create_plain_objective(objective: RetrospectiveCycle, channels_last: bool, compiled: bool) -> RetrospectiveCycle:
    plain = PlainCycle(create_plain_network(objective.network, channels_last, compiled), objective.horizons)
    for name in ("frame_discriminator", "sequence_discriminator"):
        plain.add_module(name, Layers(objective.get_submodule(f"{name}.layers"), channels_last, compiled))
    return plain.requires_grad_()
