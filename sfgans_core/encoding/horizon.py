"""The horizon: how many frames ahead a generator predicts."""

import numbers

from ..errors import SfgansError

DEFAULT_HORIZON = 1


def validate_horizon(horizon: int, max_horizon: int, generator_name: str) -> None:
    if not isinstance(horizon, numbers.Integral) or not 1 <= horizon <= max_horizon:
        raise SfgansError(f"The horizon is {horizon!r}, but {generator_name} takes an integer from 1 to {max_horizon}.")
