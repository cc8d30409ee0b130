"""Random number generation that depends only on the fit's seed, and preserves the caller's state."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch


@contextlib.contextmanager
def fork_seeded_rng(device: torch.device, *key: int) -> Iterator[None]:
    """Seed torch's generators for the CPU and `device` from `key`, and restore them afterwards."""
    seed = int(np.random.SeedSequence([part % 2**64 for part in key]).generate_state(1)[0])
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type):
        # Not torch.manual_seed, which would also reseed the caller's other GPUs.
        torch.default_generator.manual_seed(seed)
        if accelerators:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield
