"""`sfgans demo`: trains and scores two arms, on a budget that suits two CPU cores."""

from collections.abc import Iterator
from pathlib import Path

from ..cache import Cache
from ..data.layout import read_split, resolve_split_name
from ..data.leakage import check_split_leakage
from ..data.preflight import validate_split
from ..data.synthetic import write_synthetic
from ..errors import SfgansError, log
from ..evaluation.scores import Scores, score
from ..utils.files import create_temporary_directory, hash_file
from .arms import SegmenterCommandFactory, get_arm_options, predict_split, train_arm

MAX_EPOCH_COUNT = 30
FRAME_BUDGET = 400_000
"""The number of frames that each arm trains on, summed over its epochs."""
SMOOTHING = 0.8
"""The temporal smoothing of the synthetic features. The default arm adds noise only to smooth features."""


def run_demo(
    segmenter: SegmenterCommandFactory,
    out: Path,
    data: Path | None,
    split: str | None,
    device: str | None,
    precision: str,
) -> Iterator[tuple[str, Scores]]:
    """Train the `original` and `default` arms, and yield each one's name and scores when it finishes."""
    suffix = "" if data else " (synthetic data)"
    if data is None:
        data = _ensure_synthetic_data(out / "smooth-synthetic")
        log.info("Wrote synthetic data to %s. Its scores test the installation, and do not apply to real videos.", data)
    split = resolve_split_name(data, split) or "1"
    data_split = read_split(data, split)
    videos = data_split.videos()
    validate_split(data_split, Cache())
    check_split_leakage(data_split)
    frame_count = sum(videos[name].frames for name in data_split.train)
    epochs = min(MAX_EPOCH_COUNT, max(1, FRAME_BUDGET // frame_count))
    log.info("Each arm trains for %d epochs with one seed, so a difference of a few points is noise.", epochs)

    for arm in ("original", "default"):
        options = {"out": out / "runs", "epochs": epochs, "device": device, "precision": precision}
        run = train_arm(segmenter(str(data), split, device, precision), **get_arm_options(arm), **options)
        name = arm
        if arm == "default":
            name += ", with noise" if run.record.strengths.get(split) else ", which added no noise"
        yield name + suffix, score(data, predict_split(run, split, device=device), split)


def _ensure_synthetic_data(root: Path) -> Path:
    """Write the synthetic data set to `root`, or verify that an existing `root` contains it. Never overwrite."""
    with create_temporary_directory(root.parent) as temporary_directory:
        generated = write_synthetic(temporary_directory / root.name, smoothing=SMOOTHING)
        if not root.exists():
            return generated.rename(root)
        for file in filter(Path.is_file, generated.rglob("*")):
            existing = root / file.relative_to(generated)
            if not existing.is_file() or hash_file(existing) != hash_file(file):
                raise SfgansError(f"{root} holds other data than the demo's: {existing} differs. Change --out.")
    return root
