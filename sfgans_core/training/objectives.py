"""The training objectives and their optimisers. Either objective trains either network."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.func import functional_call

from ..model.base import WINDOW, Network
from ..model.paper.discriminators import Discriminator
from .clips import FUTURE, Clips
from .losses import apply_laplacian_of_gaussian, compute_cycle_mse, compute_least_squares, compute_masked_mse
from .selection import LowestError, PaperRule, SelectionRule

HORIZONS_PER_STEP = 3
"""A CUDA GPU uses all horizons: the step is then one graph, which is faster than launching kernels for a subset."""


class Objective(nn.Module):
    """Owns every trained module, so that a step needs one backward pass."""

    weights: ClassVar[dict[str, float]]
    rule: ClassVar[SelectionRule]

    def __init__(self, network: Network, horizons: tuple[int, ...]) -> None:
        super().__init__()
        self.network, self.horizons = network, horizons

    def forward(self, clips: Clips) -> tuple[Tensor, Tensor]:
        """Return the loss, and its unweighted terms in the order of `weights`."""
        terms = self.compute_terms(clips)
        loss = torch.stack([weight * terms[name] for name, weight in self.weights.items()]).sum()
        return loss, torch.stack([terms[name] for name in self.weights]).detach()

    @property
    def is_capturable(self) -> bool:
        """Whether every step runs the same operations, as a CUDA graph needs."""
        return True

    def compute_terms(self, clips: Clips) -> dict[str, Tensor]:
        raise NotImplementedError

    def create_optimiser(self) -> torch.optim.Optimizer:
        raise NotImplementedError

    def get_learning_rate(self, progress: float) -> float:
        """Return the learning rate at `progress`, the completed fraction of the steps."""
        raise NotImplementedError


class SquaredError(Objective):
    """The MSE at a few random horizons. Time reversal doubles the effective size of the training set."""

    weights: ClassVar = {"mse": 1.0}
    rule = LowestError()

    @property
    def is_capturable(self) -> bool:
        return self.network.mean.is_cuda

    def compute_terms(self, clips: Clips) -> dict[str, Tensor]:
        horizons = list(self.horizons)
        if not self.is_capturable:
            horizons = [horizons[index] for index in torch.randperm(len(horizons))[:HORIZONS_PER_STEP]]
        clips = clips.reverse_half()
        predictions = self.network.forecast_frames(clips.inputs, horizons)
        errors = map(compute_masked_mse, predictions, *clips.get_targets(horizons))
        # Errors grow with the horizon, so without the division long horizons would dominate the loss.
        return {"mse": torch.stack([error / horizon for error, horizon in zip(errors, horizons, strict=True)]).mean()}

    def create_optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), weight_decay=0.1, fused=True)

    def get_learning_rate(self, progress: float) -> float:
        return 2e-3 * min(20 * progress, 1 - progress)


class RetrospectiveCycle(Objective):
    """Equation 4, on the cycle of section 3.3, plus the discriminator losses."""

    weights: ClassVar = {
        "reconstruction": 1.0,
        "laplacian": 0.005,
        "frame_adversarial": 0.003,
        "sequence_adversarial": 0.003,
        "rollout": 0.003,
        "frame_discriminator": 1.0,
        "sequence_discriminator": 1.0,
    }
    rule = PaperRule()

    def __init__(self, network: Network, horizons: tuple[int, ...]) -> None:
        super().__init__(network, horizons)
        self.frame_discriminator = Discriminator(1)
        self.sequence_discriminator = Discriminator(WINDOW + 1)

    def compute_terms(self, clips: Clips) -> dict[str, Tensor]:
        # Axis 0 is the direction: the last frame is predicted forwards, and the first frame backwards.
        sequence = clips.frames[:, : WINDOW + 1]
        sequences = torch.stack([sequence, sequence.flip(1)])
        windows, real = sequences[:, :, :-1], sequences[:, :, -1:]

        steps = range(1, FUTURE + 1)
        rollout = self.network.forecast_frames(windows[0], steps)
        first_pass = torch.stack([rollout[0], self.network.forecast_frames(windows[1], [1])[0]])
        # Each direction's window starts with the frame that the other direction predicts.
        retrospective = torch.cat([first_pass.flip(0), windows[:, :, 1:]], dim=2)
        second_pass = self.network.forecast_frames(retrospective.flatten(0, 1), [1]).reshape(first_pass.shape)

        fakes = torch.cat([first_pass, second_pass])
        fake_sequences = torch.cat([torch.cat([windows, retrospective]), fakes], dim=2)
        future, valid_mask = clips.get_targets(steps)
        return {
            "reconstruction": compute_cycle_mse(real, first_pass, second_pass),
            "laplacian": compute_cycle_mse(*map(apply_laplacian_of_gaussian, (real, first_pass, second_pass))),
            "rollout": compute_masked_mse(rollout, future[:, :, :1], valid_mask[:, :, :1]),
            **_compute_gan_terms("frame", self.frame_discriminator, real, fakes),
            **_compute_gan_terms("sequence", self.sequence_discriminator, sequences, fake_sequences),
        }

    def create_optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), betas=(0.5, 0.999), fused=True)

    def get_learning_rate(self, progress: float) -> float:
        return 3e-5


def _compute_gan_terms(name: str, discriminator: Discriminator, real: Tensor, fakes: Tensor) -> dict[str, Tensor]:
    """Return the generator and discriminator losses, summed over the four fakes. Each updates only its own weights."""
    count, real, fakes = len(fakes), real.flatten(0, 1), fakes.flatten(0, 1)
    frozen = {key: weight.detach() for key, weight in discriminator.named_parameters()}
    generator_loss = compute_least_squares(functional_call(discriminator, frozen, fakes), 1)
    real_scores, fake_scores = discriminator(torch.cat([real, fakes.detach()])).split([len(real), len(fakes)])
    discriminator_loss = compute_least_squares(real_scores, 1) + compute_least_squares(fake_scores, 0)
    return {f"{name}_adversarial": count * generator_loss, f"{name}_discriminator": count * discriminator_loss}


OBJECTIVES: dict[str, type[Objective]] = {"mse": SquaredError, "paper": RetrospectiveCycle}
