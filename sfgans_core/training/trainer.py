"""The training loop, for either network under either objective."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..encoding.info import EpochMetrics
from ..errors import SfgansError, log
from ..utils.devices import create_autocast
from ..utils.progress import track_progress
from .checkpoints import Checkpoints
from .clips import POOL_VALUES, Clips, FramePool, FrameRange
from .config import TrainingConfig
from .distributed import DistributedContext
from .feature_statistics import FeatureStatistics
from .losses import compute_masked_mse
from .objectives import Objective
from .seeding import fork_seeded_rng
from .similarity import Similarity
from .train_step import TrainStep


class DivergenceError(Exception):
    """A loss or a metric is no longer finite."""


@dataclass(eq=False)
class Trainer:
    objective: Objective
    config: TrainingConfig
    train_ranges: list[FrameRange]
    validation_ranges: list[FrameRange]
    statistics: FeatureStatistics
    distributed: DistributedContext
    dtype: torch.dtype
    seed: int
    checkpoints: Checkpoints

    def __post_init__(self) -> None:
        self.network, self.rule = self.objective.network, self.objective.rule
        self.train_step = TrainStep(self.objective, self.distributed, self.dtype)
        self.optimiser, self.scaler = self.train_step.optimiser, self.train_step.scaler
        self.epochs: list[EpochMetrics] = []
        self.pool: FramePool | None = None
        subsets = {"train": self.train_ranges, "validation": self.validation_ranges}
        shape = self.config.measured_clips, self.config.measured_span
        with fork_seeded_rng(self.distributed.device, self.seed):
            self.evaluation_clips = {
                subset: FramePool(ranges, self.network, POOL_VALUES // 4).get_spaced_clips(*shape)
                for subset, ranges in subsets.items()
            }

    @property
    def step(self) -> int:
        """The number of steps in completed epochs."""
        return int(self.epochs[-1]["step"]) if self.epochs else 0

    def run_epochs(self) -> None:
        """Train until `config.steps` is reached, or the selection rule reports convergence."""
        self.distributed.broadcast_from_main(self.objective)
        if not self.epochs:
            self._finish_epoch({"step": 0})
        with track_progress("Fitting", self.config.steps, self.step, show=self.distributed.is_main_process) as advance:
            while self.step < self.config.steps and not self.rule.has_converged(self.epochs):
                # Each epoch's seed depends only on its index, so a checkpoint needs no random state.
                with fork_seeded_rng(self.distributed.device, self.seed, len(self.epochs), self.distributed.rank):
                    losses = self._train_epoch(advance)
                self._finish_epoch(losses)
        self.objective.zero_grad()  # On a GPU, the gradients would retain the graph's memory.

    def _train_epoch(self, advance: Callable[[str], None]) -> EpochMetrics:
        if self.pool is None or not self.pool.is_complete:
            self.pool = None  # Frees the old frames before the new ones are read.
            self.pool = FramePool(self.train_ranges, self.network)
        error = self.epochs[-1].get("validation/relative_error")
        note = "" if error is None else f"(validation relative error {error:.3f})"
        steps = range(self.step + 1, min(self.step + self.config.epoch_steps, self.config.steps) + 1)
        totals = torch.zeros(len(self.objective.weights), device=self.distributed.device)
        self.objective.train()
        for step in steps:
            clips = self.pool.sample_clips(self.config.batch, self.config.span)
            totals += self.train_step(clips, step / (self.config.steps + 1))
            advance(note)
        means = zip(self.objective.weights, (totals / len(steps)).tolist(), strict=True)
        return {"step": steps[-1], **{f"loss/{name}": mean for name, mean in means}}

    def _finish_epoch(self, epoch: EpochMetrics) -> None:
        self.objective.eval()
        for subset, clips in self.evaluation_clips.items():
            epoch |= {f"{subset}/{name}": value for name, value in self._evaluate_clips(clips).items()}
        # Averaged, so that all processes stop at the same epoch.
        means = np.mean(self.distributed.gather_values(list(epoch.values())), axis=0)
        epoch = dict(zip(epoch, means.tolist(), strict=True))
        if non_finite := [name for name, value in epoch.items() if not math.isfinite(value)]:
            raise DivergenceError(f"{non_finite[0]} is {epoch[non_finite[0]]} by step {epoch['step']:.0f}")
        self.epochs.append(epoch)
        if self.distributed.is_main_process:
            self._save_checkpoint()

    @torch.no_grad()
    def _evaluate_clips(self, clips: Clips) -> dict[str, float]:
        """Return the paper's metrics at horizon 1, and the standardised error over `config.measured_horizons`."""
        network, horizons = self.network, self.config.measured_horizons
        similarity = Similarity(self.statistics.lowest, self.statistics.highest, network.scale)
        error, count = 0.0, 0
        batch_size = max(1, network.get_chunk_frames() // self.config.measured_span)
        for batch in map(Clips, torch.split(clips.frames, batch_size), torch.split(clips.valid_mask, batch_size)):
            with create_autocast(self.distributed.device, self.dtype):
                predicted = network.forecast_frames(batch.inputs, horizons)
            target, valid_mask = batch.get_targets(horizons)
            error += float(compute_masked_mse(predicted, target, valid_mask) * valid_mask.sum())
            count += int(valid_mask.sum())
            current = batch.get_targets([0])[0]
            selected = (frames[0][valid_mask[0]] for frames in (current, target, predicted))
            similarity.add_frames(*map(network.unstandardise_frames, selected))
        return similarity.compute_means() | {"error": error / count}

    def _save_checkpoint(self) -> None:
        # With this write order, the weights that the saved state refers to exist even if the process is killed.
        candidates = self.rule.select_candidates(self.epochs)
        if len(self.epochs) - 1 in candidates:
            self.checkpoints.save_weights(len(self.epochs) - 1, self.network.state_dict())
        tensors = {f"weights/{name}": tensor for name, tensor in self.objective.state_dict().items()}
        for index, moments in self.optimiser.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": tensor for name, tensor in moments.items()}
        self.checkpoints.save_state(tensors, {"epochs": self.epochs, "scaler": self.scaler.state_dict()})
        self.checkpoints.prune_weights(candidates)

    def load_checkpoint(self) -> None:
        """Restore the state of an interrupted fit, if there is one."""
        if state := self.checkpoints.load_state():
            tensors, metadata = state
            groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
            for key, tensor in tensors.items():
                group, name = key.split("/")
                groups[group][name] = tensor
            self.objective.load_state_dict(groups.pop("weights"))
            moments = {int(index): group for index, group in groups.items()}
            self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
            self.scaler.load_state_dict(metadata["scaler"])
            self.epochs = metadata["epochs"]
        if any(other != [len(self.epochs)] for other in self.distributed.gather_values([len(self.epochs)])):
            raise SfgansError(
                f"Only some processes can access {self.checkpoints.directory}. "
                "To resume, put --out on a file system that all machines share."
            )
        if self.epochs and self.distributed.is_main_process:
            log.info("Resuming at step %d of %d, from %s.", self.step, self.config.steps, self.checkpoints.directory)

    def restore_best(self) -> int:
        """Load the weights of the selected epoch into the network, and return its index."""
        best_epoch = self.rule.select_epoch(self.epochs)
        if self.distributed.is_main_process:
            self.network.load_state_dict(self.checkpoints.load_weights(best_epoch))
        self.distributed.broadcast_from_main(self.network)
        return best_epoch
