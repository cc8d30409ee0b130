"""Backend selection for the paper's layers. None selects the plain `nn.Module` implementation."""

from typing import Any

import torch
from torch import Tensor, nn

from . import kernels
from .backend import Backend
from .channels_last import ChannelsLast


def select_training_backend(device: torch.device) -> ChannelsLast | None:
    if kernels.are_kernels_usable(device):
        from .kernels.norm import FusedNormBackend

        return FusedNormBackend(torch.float16)
    return ChannelsLast(get_autocast_dtype(device)) if device.type == "cpu" else None


def select_rollout_backend(
    layers: nn.Module, windows: Tensor, step_count: int, cache: dict[torch.dtype, Backend]
) -> Backend | None:
    """Return the backend for `step_count` rollout steps of the generator's `layers` on `windows`.

    A backend copies the weights, so the owner of `cache` must discard it when they change.
    """
    device = windows.device
    is_trainable = any(weight.requires_grad for weight in layers.parameters())
    if torch.is_grad_enabled() and (is_trainable or windows.requires_grad):
        return select_training_backend(device)
    dtype = get_autocast_dtype(device)
    if windows.is_cpu:
        return cache.get(dtype) or cache.setdefault(dtype, ChannelsLast(dtype))
    if kernels.should_load_kernels(len(windows), windows.shape[-1], step_count) and kernels.are_kernels_usable(device):
        from .kernels.convolution import FusedBackend

        properties: Any = torch.cuda.get_device_properties(device)
        return cache.get(dtype) or cache.setdefault(dtype, FusedBackend(properties.shared_memory_per_block_optin))
    return None


def get_autocast_dtype(device: torch.device) -> torch.dtype:
    return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else torch.float32
