"""A generator's metadata, and its prediction metrics on a split's test videos."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from ..data.features import Video
from ..data.layout import Split
from ..encoding.frames import convert_to_tensor
from ..encoding.generator import Generator, load_generator
from ..encoding.info import FORMAT_VERSION, GeneratorInfo
from ..errors import SfgansError
from ..utils.formatting import format_count, format_table, format_truncated_list
from ..utils.progress import track_progress
from .similarity import METRICS, Similarity
from .sources import find_split

HORIZONS = (1, 4, 10)
METRIC_NAMES = (*METRICS, "relative_error")


@dataclass(frozen=True)
class Inspection:
    path: Path
    info: GeneratorInfo
    measured_on: list[str] = field(default_factory=list)
    seen: list[str] = field(default_factory=list)
    """The videos in `measured_on` that the generator was fitted or selected on."""
    horizons: dict[int, dict[str, float]] = field(default_factory=dict)

    @property
    def caveats(self) -> list[str]:
        if not self.seen:
            return self.info.caveats
        names = format_truncated_list(self.seen)
        overlap = f"{len(self.seen)} of the {len(self.measured_on)} videos measured ({names})"
        return [*self.info.caveats, f"The generator has seen {overlap}, so the metrics are optimistic."]

    def as_dict(self) -> dict[str, Any]:
        """Return JSON data. An undefined metric, such as the relative error of a constant video, is None."""
        report = {"path": str(self.path), "format_version": FORMAT_VERSION, **asdict(self.info)}
        report["caveats"] = self.caveats
        if self.measured_on:
            horizons = {str(h): {name: row.get(name) for name in METRIC_NAMES} for h, row in self.horizons.items()}
            report |= {"measured_on": self.measured_on, "seen": self.seen, "horizons": horizons}
        return report

    def describe(self) -> str:
        info = self.info
        lines = [
            f"{self.path}: a {info.arch} generator for D = {info.dim}, horizons 1 to {info.max_horizon}",
            f"Trained with the {info.objective} objective, seed {info.seed}, in {info.precision}",
            f"Fitted on {_format_videos(info.fitted_on)}",
            f"Selected on {_format_videos(info.selected_on)}",
            "",
            f"Epochs, with metrics at horizon 1. Epoch {info.chosen_epoch} (*) was kept.",
            *self._format_epoch_table(),
        ]
        if self.measured_on:
            rows = [[str(h), *(_format_metric(row, name) for name in METRIC_NAMES)] for h, row in self.horizons.items()]
            header = ["horizon", "MSE", "PSNR", "SSIM", "relative error"]
            lines += ["", f"On {_format_videos(self.measured_on)}", *format_table([header, *rows])]
        if self.caveats:
            lines += ["", *self.caveats]
        return "\n".join(lines)

    def _format_epoch_table(self) -> list[str]:
        epochs = self.info.epochs
        names = [name for name in epochs[-1] if "/" in name]
        groups, labels = ([name.split("/")[part] for name in names] for part in (0, 1))
        rows = [["", "", *groups], ["epoch", "step", *labels]]
        for index, epoch in enumerate(epochs):
            marker = "*" if index == self.info.chosen_epoch else ""
            rows.append([f"{marker}{index}", f"{epoch['step']:.0f}", *(_format_metric(epoch, name) for name in names)])
        return format_table(rows)


def inspect_generator(
    path: str | Path,
    data: str | Path | Split | None = None,
    split: int | str | None = None,
    *,
    device: str | torch.device | None = None,
    precision: str = "auto",
) -> Inspection:
    """Describe a generator file. With `data`, measure it on the test videos, or on all videos of a plain directory."""
    generator = load_generator(path, device, precision)
    if data is None:
        if split is not None:
            raise SfgansError("--split needs --data. Pass the data set's root directory.")
        return Inspection(Path(path), generator.info)
    resolved_split = data if isinstance(data, Split) else find_split(Path(data), split)
    names = resolved_split.test or resolved_split.train
    videos = list(
        Split(resolved_split.features, (), names, origin=resolved_split.origin).videos(generator.info.dim).values()
    )
    fitted, selected = generator.info.find_leaked_videos(videos)
    horizons = {horizon: measure_generator(generator, videos, horizon) for horizon in HORIZONS}
    return Inspection(Path(path), generator.info, list(names), sorted({*fitted, *selected}), horizons)


def measure_generator(generator: Generator, videos: list[Video], horizon: int) -> dict[str, float]:
    """Return MSE, PSNR, SSIM and relative error, over every frame that has a target `horizon` frames later."""
    cpu = torch.device("cpu")
    similarity = Similarity(generator.info.lowest, generator.info.highest, generator.network.scale.cpu())
    with track_progress(f"Measuring horizon {horizon}", len(videos)) as advance:
        for video in videos:
            for start, block in generator.encode_blocks(video, horizon):
                frames = convert_to_tensor(video.read()[start : start + len(block) + horizon], cpu).double()
                target = frames[horizon:]
                similarity.add_frames(frames[: len(target)], target, torch.from_numpy(block[: len(target)]).double())
            advance("")
    return similarity.compute_means()


def _format_videos(names: Collection[str]) -> str:
    return f"{format_count(len(names), 'video')}: {format_truncated_list(names)}"


def _format_metric(metrics: dict[str, float], name: str) -> str:
    return f"{metrics[name]:.5g}" if name in metrics else "-"
