"""Data-parallel training across the processes that `torchrun` started."""

import contextlib
import importlib
import os
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import nn

from ..utils.devices import select_device


@dataclass(frozen=True)
class DistributedContext:
    """The process group of one fit. If `size` is 1, no method communicates."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this process writes the files and the log messages."""
        return self.rank == 0

    def average_gradients(self, module: nn.Module) -> None:
        """Use one all-reduce after the backward pass, so that the pass can be a CUDA graph."""
        if self.size > 1:
            gradients = [weight.grad for weight in module.parameters() if weight.grad is not None]
            flattened = torch.cat([gradient.flatten() for gradient in gradients]) / self.size
            dist.all_reduce(flattened)
            means = torch.split(flattened, [gradient.numel() for gradient in gradients])
            for gradient, mean in zip(gradients, means, strict=True):
                gradient.copy_(mean.view_as(gradient))

    def gather_values(self, values: list[float]) -> list[list[float]]:
        """Return the `values` of every process, ordered by rank."""
        if self.size == 1:
            return [values]
        local = torch.tensor(values, dtype=torch.float64, device=self.device)
        gathered = [torch.empty_like(local) for _ in range(self.size)]
        dist.all_gather(gathered, local)
        return [tensor.tolist() for tensor in gathered]

    def broadcast_from_main(self, module: nn.Module) -> None:
        if self.size > 1:
            for tensor in module.state_dict().values():
                dist.broadcast(tensor, 0)


@contextlib.contextmanager
def open_distributed_context(device: torch.device) -> Iterator[DistributedContext]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or not dist.is_torchelastic_launched():
        yield DistributedContext(device)
        return
    if device.type == "cuda":
        device = select_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    with contextlib.ExitStack() as stack:
        if not dist.is_initialized():
            # If imported later, as creating an optimiser does, this module retains the process group permanently.
            # The group's threads then outlive the fit, and intermittently abort the process at interpreter exit.
            importlib.import_module("torch.distributed.nn.functional")
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
            stack.callback(dist.destroy_process_group)
        yield DistributedContext(device, dist.get_rank(), dist.get_world_size())
