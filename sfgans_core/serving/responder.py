"""Builds the reply to one load of a feature file."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from ..data.readers.npy import read_header
from ..transforms.base import AugmentationPlan, FeatureTransform
from .server import Message, Reply
from .shared_noise import SharedNoise


@dataclass(kw_only=True)
class LoadResponder:
    transform: FeatureTransform
    transpose: bool = False
    """Whether the client expects the transpose of the stored arrays."""
    load_counts: Counter[str] = field(default_factory=Counter)
    """By video name."""
    plan: AugmentationPlan | None = None
    noise: SharedNoise | None = None
    """`prepare_transform` sets `plan` and `noise`."""

    def prepare_transform(self) -> None:
        """Initialize the encoder and plan the augmentation, once."""
        if self.transform.encoder:
            self.transform.encoder.load_model()
        if self.transform.augmentation and not self.plan:
            plan = self.transform.augmentation.create_plan()
            self.plan, self.noise = plan, SharedNoise(plan.noise) if plan.noise else None

    def serve_file(self, path: Path, request: Message) -> Reply:
        """If the reply has no file, the client reads `path` itself."""
        self.prepare_transform()
        noise = self.noise if self.noise and self.noise.applies_to(path) else None
        if noise and request.get("noise"):
            return {}, noise.open_values()
        file = self.transform.encoder.open_encoded(path) if self.transform.encoder else None
        self.load_counts[path.stem] += 1
        is_nonstandard = file is None and (not (header := read_header(path)).dtype.isnative or header.order == "F")
        reply = {"transpose": self.transpose, "contiguous": self.transpose or is_nonstandard}
        return reply | (noise.draw_sample(path.stem) if noise else {}), file
