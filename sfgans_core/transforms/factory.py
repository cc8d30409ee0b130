"""The only module that interprets an arm: it maps a `TransformConfig` to a transform, and to its description."""

__lazy_modules__ = ["sfgans_core.encoding.generator"]

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial

from ..cache import Cache
from ..data.layout import Split
from ..data.leakage import check_split_leakage
from ..encoding.generator import Generator
from ..encoding.horizon import DEFAULT_HORIZON
from .base import FeatureEncoder, FeatureTransform, TrainingContext
from .encoders import SMOOTHING_FRAMES, GeneratorEncoder, MovingAverageEncoder
from .noise import CONTROL_INTERPOLATION_WEIGHTS, ERROR_HORIZON
from .noise_augmentation import NoiseAugmentation


class Control(StrEnum):
    """What a run uses instead of a generator. Manifests store these values."""

    DEFAULT = "default"
    NOISE = "noise"
    SMOOTH = "smooth"


@dataclass(frozen=True, kw_only=True)
class TransformConfig:
    control: str | None = None
    """A `Control`. None, and `fallback` in manifests from before 0.5.0, select no control."""
    horizon: int | None = None
    sampled: bool = False
    """Whether training loads may get noise."""
    sample_strength: float | None = None
    seed: int | None = None


def create_transform(
    config: TransformConfig,
    cache: Cache,
    *,
    load_generator: "Callable[[], Generator] | None" = None,
    split: Split | None = None,
    context: TrainingContext | None = None,
) -> FeatureTransform:
    """Return the transform that `config` selects.

    Args:
        load_generator: If given, features are encoded with its generator at `config.horizon`.
        split: The split that is served. The controls need it.
        context: The training videos. None for a command that does not train, which gets no augmentation.
    """
    generator_encoder = None
    if load_generator:
        generator_encoder = GeneratorEncoder(load_generator, config.horizon or DEFAULT_HORIZON, cache)
    encoder: FeatureEncoder | None = generator_encoder
    if config.control == Control.SMOOTH and split:
        encoder = MovingAverageEncoder(split.videos())
    if not (context and config.sampled):
        return FeatureTransform(encoder)

    is_control = config.control == Control.NOISE
    augmentation = NoiseAugmentation(
        context=context,
        cache=cache,
        seed=config.seed or 0,
        strength=1.0 if is_control else config.sample_strength,
        encoder=generator_encoder,
        is_control=is_control,
    )
    if config.control == Control.DEFAULT and split:  # With a generator, its fit has checked for test videos.
        augmentation = replace(augmentation, validate_videos=partial(check_split_leakage, split))
    return FeatureTransform(encoder, augmentation)


def describe_transform(config: TransformConfig, arch: str | None, schedule: str | None) -> str:
    """Return a phrase for reports. `arch` is None with no generator, and `schedule` is None with no noise."""
    if config.control == Control.SMOOTH:
        return f"a causal moving average of {SMOOTHING_FRAMES} frames"
    features = f"a {arch} generator's prediction at horizon {config.horizon}" if arch else "the original features"
    if schedule is None:
        return features
    noise = "other training frames, centred and interpolated"
    if config.control == Control.NOISE:
        ((spacing, weight),) = CONTROL_INTERPOLATION_WEIGHTS.items()
        return f"{features}, plus in training {noise} ({weight} times one drawn every {spacing} frames)"
    if arch:
        noise = f"the generator's errors at horizon {ERROR_HORIZON} and {noise}"
    return f"{features}, plus in training {noise} at three time scales, at {schedule}"
