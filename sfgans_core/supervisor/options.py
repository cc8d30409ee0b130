"""The options of `sfgans run`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from ..encoding.horizon import DEFAULT_HORIZON
from ..errors import SfgansError
from ..runs.generator_store import FitConfig
from ..transforms.factory import Control, TransformConfig
from ..transforms.noise import check_strength

DEFAULT_OUT = Path("sfgans-runs")
NO_ADAPTER = "none"


@dataclass(kw_only=True)
class RunOptions:
    """An option that is None is unset. A predict command then takes its value from the training run."""

    original: bool = False
    generator: Path | None = None
    horizon: int | None = None
    arch: str | None = None
    steps: int | None = None
    all_data: bool = False
    protocol: str | None = None

    sample: bool | None = None
    sample_strength: float | None = None
    control: str | None = None
    """`smooth` or `noise`, instead of a generator."""

    adapter: str | None = None
    data: Path | None = None
    split: str | None = None
    features: Path | None = None

    seed: int | None = None
    overrides: Mapping[str, str] = field(default_factory=dict)
    epochs: int | None = None
    """Overrides the constant or flag that `Adapter.epochs` names."""

    label: str | None = None
    """The arm of a comparison that the run belongs to."""
    out: Path = DEFAULT_OUT
    overwrite: bool = False
    from_run: Path | None = None

    device: str | None = None
    precision: str | None = None
    summary: bool = True
    """Whether to log a summary at the end."""

    def __post_init__(self) -> None:
        # A Python caller may pass a path as a string, and `split` or an override as a number.
        for name in ("generator", "data", "features", "out", "from_run"):
            if getattr(self, name) is not None:
                setattr(self, name, Path(getattr(self, name)))
        self.split = None if self.split is None else str(self.split)
        self.overrides = {name: str(value) for name, value in self.overrides.items()}
        fit = {"--arch": self.arch, "--steps": self.steps}
        encoding = fit | {"--generator": self.generator, "--horizon": self.horizon}
        leakage = {"--all-data": self.all_data or None, "--protocol": self.protocol}
        sampling = {"--sample": self.sample or None, "--sample-strength": self.sample_strength}
        exclusions = (
            ("--original", self.original, encoding | leakage | sampling, "serves the features unchanged"),
            ("--from", self.from_run, encoding | sampling, "uses that run's generator and horizon, and never samples"),
            ("--protocol paper", self.protocol, sampling, "follows the paper's procedure"),
            ("--no-sample", self.sample is False, sampling, "adds no noise"),
            ("--generator", self.generator, fit, "is already fitted"),
            ("--data", self.data, {"--features": self.features}, "contains the features"),
        )
        for option, is_set, excluded, reason in exclusions:
            if is_set and (conflicts := [name for name, value in excluded.items() if value is not None]):
                raise SfgansError(f"{option} {reason}, so it cannot be combined with {conflicts[0]}.")
        for option, directory in (("--data", self.data), ("--features", self.features)):
            if directory and not directory.is_dir():
                raise SfgansError(f"{option} {directory} is not a directory.")
        check_strength(self.sample_strength or 0)
        if self.generator and not self.generator.is_file():
            raise SfgansError(f"--generator {self.generator} is not a file. For a run directory, use --from.")
        if self.arch not in (None, "temporal", "paper"):
            raise SfgansError(f"Unknown arch {self.arch!r}. Choose temporal or paper.")
        if self.out.exists() and not self.out.is_dir():
            raise SfgansError(f"--out {self.out} is not a directory.")

    @property
    def has_data_path(self) -> bool:
        return bool(self.data or self.features)

    @property
    def is_default(self) -> bool:
        """Whether no fit, encoding or sampling option is set. The default adds noise to the original features."""
        values = (self.generator, self.horizon, self.arch, self.steps, self.protocol, self.sample, self.sample_strength)
        return not (self.original or self.control or self.all_data) and all(value is None for value in values)

    @property
    def uses_generator(self) -> bool:
        return not (self.original or self.control or self.is_default)

    @property
    def allows_noise(self) -> bool:
        """Whether training may add noise. The strength, which may be 0, is selected later."""
        if self.uses_generator:
            return self.sample is not False and not self.protocol
        return self.is_default or self.control == Control.NOISE

    def create_transform_config(self) -> TransformConfig:
        return TransformConfig(
            control=Control.DEFAULT.value if self.is_default else self.control,
            horizon=self.horizon or DEFAULT_HORIZON if self.uses_generator else None,
            sampled=self.allows_noise,
            sample_strength=self.sample_strength,
            seed=self.seed,
        )

    def create_fit_config(self) -> FitConfig:
        config = FitConfig(**{member.name: getattr(self, member.name) for member in fields(FitConfig)})
        return replace(config, horizon=self.horizon or DEFAULT_HORIZON, precision=self.precision or "auto")
