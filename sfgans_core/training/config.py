"""The length of a fit, and the shape of its batches."""

import math
from dataclasses import dataclass

import torch

MIN_EPOCH_STEPS = 5


@dataclass(frozen=True)
class TrainingConfig:
    steps: int
    epochs: int
    """The maximum number of evaluations and checkpoints. An epoch is a fraction of `steps`, not a data pass."""
    batch: int
    """Clips per step, in each process."""
    span: int
    """Predictions per training clip."""
    horizons: tuple[int, ...]
    """The horizons that the network predicts in one pass."""
    measured_clips: int
    measured_span: int
    measured_horizons: tuple[int, ...]

    @property
    def epoch_steps(self) -> int:
        return max(MIN_EPOCH_STEPS, math.ceil(self.steps / self.epochs))


def create_training_config(
    arch: str, objective: str, frame_count: int, steps: int | None, device: torch.device
) -> TrainingConfig:
    """Return the default configuration for a training set of `frame_count` frames."""
    epochs = 100 if objective == "paper" else 10
    if arch == "paper":
        # The GPU schedule takes an hour on a GPU, and days on a CPU.
        default_steps, batch, measured_clips = (3000, 4, 128) if device.type == "cpu" else (20_000, 32, 2048)
        return TrainingConfig(steps or default_steps, epochs, batch, 1, (1,), measured_clips, 1, (1,))
    default_steps = min(max(frame_count // 20, 100), 5000)
    batch, span = (32, 1) if objective == "paper" else (64, 4)
    return TrainingConfig(steps or default_steps, epochs, batch, span, tuple(range(1, 11)), 64, 64, (1, 4, 10))
