"""A mean over splits and seeds, with a confidence interval that treats splits as a random effect."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95
SCORE_TOLERANCE = 1e-9
"""The tolerance below which two scores are equal."""


class VarianceSource(Enum):
    """What an interval's width comes from, or why there is no interval."""

    SEEDS = auto()
    """The variance over the seeds of the only split. It excludes the variation between splits."""
    SPLITS = auto()
    """The variance of the split means, which includes the variation between splits and between seeds."""
    SINGLE = auto()
    """There is one value."""
    CONSTANT = auto()
    """The split means, or the values of the only split, are equal, so they give no estimate of the variance."""


@dataclass(frozen=True)
class Estimate:
    mean: float
    interval: tuple[float, float] | None
    spread: VarianceSource
    standard_error: float | None
    """Of `mean`. None for `VarianceSource.SINGLE`, and 0.0 for `VarianceSource.CONSTANT`."""

    @property
    def excludes_zero(self) -> bool:
        return self.interval is not None and not self.interval[0] <= 0 <= self.interval[1]


def estimate_mean(splits: Iterable[Sequence[float]]) -> Estimate:
    """The mean of the splits' means, from one value for each seed of each split, with its 95% interval.

    Every split has the same weight, and needs at least one value. With two or more splits, the interval is a t
    interval on the split means. Their variance already includes the seeds' variance, so the seed-only interval is
    not used as a lower bound on the width: that raises the coverage to about 99%. With one split, it is a t interval
    on that split's values.
    """
    groups = [np.asarray(values, dtype=float) for values in splits]
    if len(groups) > 1:
        spread, observations = VarianceSource.SPLITS, np.array([group.mean() for group in groups])
    else:
        spread, observations = VarianceSource.SEEDS, groups[0]
    mean, count = float(observations.mean()), len(observations)
    if count == 1:
        return Estimate(mean, None, VarianceSource.SINGLE, standard_error=None)
    standard_error = float(observations.std(ddof=1) / np.sqrt(count))
    if standard_error < SCORE_TOLERANCE:
        return Estimate(mean, None, VarianceSource.CONSTANT, standard_error=0.0)
    margin = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * standard_error
    return Estimate(mean, (mean - margin, mean + margin), spread, standard_error)
