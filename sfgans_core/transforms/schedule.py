"""How the strength of the noise changes during training. A video's n-th load is assumed to be in epoch n."""

from dataclasses import dataclass

DECAY_FRACTION = 0.7
"""The final fraction of the epochs, during which the strength falls linearly."""
ASSUMED_EPOCH_COUNT = 50
CLEAN_LOAD_COUNT = 2
"""A program that is not known to reload its features may cache these loads, and would reuse their noise."""


@dataclass(frozen=True)
class NoiseSchedule:
    """By default, the strength is constant."""

    final_factor: float = 1.0
    epoch_count: int | None = None
    """None if it is unknown."""
    clean_load_count: int = 0

    def get_factor(self, load_index: int) -> float:
        """Return the multiplier of the strength, from 0 to 1, for the load of a video with this zero-based index."""
        if load_index < self.clean_load_count:
            return 0.0
        progress = (load_index + 0.5) / (self.epoch_count or ASSUMED_EPOCH_COUNT)
        remaining = min(1.0, max(0.0, (1 - progress) / DECAY_FRACTION))
        return self.final_factor + (1 - self.final_factor) * remaining

    def describe_strength(self, strength: float) -> str:
        description = f"strength {strength:g}"
        if self.clean_load_count:
            description += f" from each video's load {self.clean_load_count + 1}"
        if strength and self.final_factor < 1:
            end = f"epoch {self.epoch_count}"
            if self.epoch_count is None:
                end = f"load {ASSUMED_EPOCH_COUNT} (the number of epochs is unknown)"
            description += f", decaying to {strength * self.final_factor:.2g} by {end}"
        return description
