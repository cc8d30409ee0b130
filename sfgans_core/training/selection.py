"""Early stopping and epoch selection."""

import math
from typing import Protocol

import numpy as np

from ..data.features import Array
from ..encoding.info import EpochMetrics


class SelectionRule(Protocol):
    def select_epoch(self, epochs: list[EpochMetrics]) -> int: ...

    def select_candidates(self, epochs: list[EpochMetrics]) -> set[int]:
        """Return the epochs that can still be selected after any later epochs. Only their weights are stored."""

    def has_converged(self, epochs: list[EpochMetrics]) -> bool: ...


class LowestError:
    """Selects the epoch with the lowest validation error."""

    MAX_STALE_EPOCHS = 5

    def select_epoch(self, epochs: list[EpochMetrics]) -> int:
        return int(np.argmin([epoch["validation/error"] for epoch in epochs]))

    def select_candidates(self, epochs: list[EpochMetrics]) -> set[int]:
        return {self.select_epoch(epochs)}

    def has_converged(self, epochs: list[EpochMetrics]) -> bool:
        return len(epochs) - 1 - self.select_epoch(epochs) >= self.MAX_STALE_EPOCHS


class PaperRule:
    """Section 5.1: of the 25 best epochs on validation, select the one whose training score is closest.

    Epoch 0 is excluded, because it is untrained.
    """

    TOP_EPOCH_COUNT = 25
    MAX_STALE_EPOCHS = 25

    def select_epoch(self, epochs: list[EpochMetrics]) -> int:
        if len(epochs) == 1:
            return 0
        validation = _compute_normalised_mean(_stack_metrics(epochs, "validation"))
        train = _compute_normalised_mean(_stack_metrics(epochs, "train"))
        # In a short run the best 25 include the worst epoch, whose two normalised scores are both 0, and so equal.
        top_count = min(self.TOP_EPOCH_COUNT, math.ceil(len(validation) / 2))
        top_indices = np.argsort(-validation, kind="stable")[:top_count]
        return 1 + int(top_indices[np.argmin(np.abs(validation - train)[top_indices])])

    def select_candidates(self, epochs: list[EpochMetrics]) -> set[int]:
        # Later epochs change the normalisation, but an epoch that is dominated in all three metrics stays dominated.
        metrics = _stack_metrics(epochs, "validation")
        dominator_counts = (metrics[None] > metrics[:, None]).all(-1).sum(1)
        return {1 + int(index) for index in np.flatnonzero(dominator_counts < self.TOP_EPOCH_COUNT)} or {0}

    def has_converged(self, epochs: list[EpochMetrics]) -> bool:
        """Return whether no metric has improved for MAX_STALE_EPOCHS epochs."""
        metrics = _stack_metrics(epochs, "validation")
        return len(metrics) > 0 and len(metrics) - 1 - int(metrics.argmax(0).max()) >= self.MAX_STALE_EPOCHS


def _stack_metrics(epochs: list[EpochMetrics], subset: str) -> Array:
    """Return (epoch, metric) from epoch 1 on, with MSE negated (equation 8) so that higher is always better."""
    rows = [(-epoch[f"{subset}/mse"], epoch[f"{subset}/psnr"], epoch[f"{subset}/ssim"]) for epoch in epochs[1:]]
    return np.array(rows).reshape(-1, 3)


def _compute_normalised_mean(metrics: Array) -> Array:
    """Min-max normalise each metric over the epochs, and average them. A constant metric counts as 0."""
    value_range = np.ptp(metrics, axis=0)
    mean: Array = ((metrics - metrics.min(0)) / np.where(value_range > 0, value_range, 1)).mean(1)
    return mean
