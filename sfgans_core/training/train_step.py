"""One step of training."""

from functools import partial

import torch
from torch import Tensor

from ..utils.cuda_graphs import GraphedFunction
from ..utils.devices import create_autocast
from .clips import Clips
from .distributed import DistributedContext
from .objectives import Objective


class TrainStep:
    """On a GPU, the forward and backward passes are one CUDA graph if the objective is capturable."""

    def __init__(self, objective: Objective, distributed: DistributedContext, dtype: torch.dtype) -> None:
        self.objective, self.distributed = objective, distributed
        self.optimiser = objective.create_optimiser()
        self.scaler = torch.GradScaler(enabled=dtype == torch.float16)
        # A bound method would create a reference cycle, which retains the graph's memory after the fit.
        compute = partial(_compute_gradients, objective, self.scaler, dtype)
        self._compute_gradients = GraphedFunction(compute, distributed.device) if objective.is_capturable else compute

    def __call__(self, clips: Clips, progress: float) -> Tensor:
        """Train on `clips`, and return the loss terms. `progress` is the completed fraction of the steps."""
        terms = self._compute_gradients(clips.frames, clips.valid_mask)
        self.distributed.average_gradients(self.objective)
        for group in self.optimiser.param_groups:
            group["lr"] = self.objective.get_learning_rate(progress)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return terms


def _compute_gradients(
    objective: Objective, scaler: torch.GradScaler, dtype: torch.dtype, frames: Tensor, valid_mask: Tensor
) -> Tensor:
    objective.zero_grad()
    with create_autocast(frames.device, dtype):
        loss, terms = objective.forward(Clips(frames, valid_mask))
    scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
    return terms
