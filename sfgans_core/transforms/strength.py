"""The rule that selects the strength of the noise, from the training split alone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

STRENGTH_BY_CHANGE = {0.08: 1.0, 0.14: 0.0}
"""Noise reduces overfitting on smooth features. It lowers the scores on features that change quickly."""
FINAL_FACTOR_BY_ACCURACY = {0.65: 0.0, 0.75: 1.0}
"""Features that were fine-tuned on the training labels need noise to the end. All others gain more if it decays."""


@dataclass(frozen=True)
class StrengthChoice:
    strength: float
    final_factor: float
    """The fraction of `strength` that is left at the end of training."""
    reason: str


def select_strength(change: float | None, measure_accuracy: Callable[[], float | None]) -> StrengthChoice:
    """Apply the two tables above, which are interpolated between their keys and constant outside them.

    Args:
        change: The features' frame-to-frame change, or None if they are constant.
        measure_accuracy: Returns the linear probe's accuracy, or None without labels. It is called only if needed.
    """
    if change is None:
        return StrengthChoice(0.0, 0.0, "the training features are constant")
    strength = _interpolate_table(STRENGTH_BY_CHANGE, change)
    measurement = f"frame-to-frame change {change:.3f}, limit {max(STRENGTH_BY_CHANGE)}"
    if strength == 0:
        return StrengthChoice(0.0, 0.0, f"the features change too quickly to gain from noise ({measurement})")
    reason, accuracy = f"the features are smooth ({measurement})", measure_accuracy()
    if accuracy is None:
        return StrengthChoice(strength, 0.0, reason)
    final_factor = _interpolate_table(FINAL_FACTOR_BY_ACCURACY, accuracy)
    assessment = "look fine-tuned" if final_factor else "do not look fine-tuned"
    return StrengthChoice(strength, final_factor, f"{reason} and {assessment} (linear probe accuracy {accuracy:.0%})")


def _interpolate_table(table: Mapping[float, float], key: float) -> float:
    return round(float(np.interp(key, list(table), list(table.values()))), 2)
