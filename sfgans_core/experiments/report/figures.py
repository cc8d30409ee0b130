"""The report's plots, each as an SVG image in a data URI."""

import base64
import contextlib
import io
import math
import warnings
from collections.abc import Iterator, Mapping

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...encoding.info import GeneratorInfo
from .formatting import escape_control_characters
from .summary import METRICS, PRIMARY_METRIC, ComparisonSummary

FIGURE_WIDTH = 9.6
MAX_LABEL_LENGTH = 20
TEXT_COLOUR, AXIS_COLOUR, FAILURE_COLOUR = "#1d2430", "#c9ced6", "#b3261e"
BASELINE_COLOUR = "#6b7482"
ARM_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"]
"""The Okabe-Ito palette, which is colour-blind safe."""
STYLE = {
    "text.parse_math": False,  # A `$` in a name must not start math mode.
    "svg.fonttype": "none",
    "svg.hashsalt": "sfgans",  # Makes the SVG output deterministic.
    "font.sans-serif": ["Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.edgecolor": AXIS_COLOUR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "xtick.color": AXIS_COLOUR,
    "ytick.color": AXIS_COLOUR,
    "xtick.labelcolor": TEXT_COLOUR,
    "ytick.labelcolor": TEXT_COLOUR,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


@contextlib.contextmanager
def _apply_style() -> Iterator[None]:
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser renders the text with its own fonts.
        yield


def assign_arm_colours(summary: ComparisonSummary) -> dict[str, str]:
    colours = {arm: ARM_COLOURS[index % len(ARM_COLOURS)] for index, arm in enumerate(summary.arms[1:])}
    return {summary.baseline: BASELINE_COLOUR} | colours


@_apply_style()
def plot_differences(summary: ComparisonSummary) -> str:
    """Plot each arm's mean difference and its interval, in one panel for each metric."""
    samples, colours = summary.differences, assign_arm_colours(summary)
    figure = Figure(figsize=(FIGURE_WIDTH, 0.85 + 0.3 * len(samples)))
    panels = figure.subplots(1, len(METRICS), sharex=True, sharey=True)
    for axes, (metric, title) in zip(panels, METRICS.items(), strict=True):
        axes.axvline(0, color=TEXT_COLOUR, linewidth=0.7)
        for row, sample in enumerate(samples):
            if estimate := sample.estimate_metric(metric):
                colour = colours[sample.arm]
                fill = colour if estimate.excludes_zero else "w"
                if estimate.interval:
                    axes.plot(estimate.interval, [row, row], color=colour, linewidth=2)
                axes.plot(estimate.mean, row, "o", color=colour, markerfacecolor=fill)
        axes.set_title(title, fontweight="bold" if metric == PRIMARY_METRIC else "normal")
        axes.set_yticks(range(len(samples)), [_format_label(sample.arm) for sample in samples])
        axes.set_ylim(len(samples) - 0.4, -0.6)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
        axes.grid(axis="x")
    return _encode_data_uri(figure)


@_apply_style()
def plot_runs(summary: ComparisonSummary) -> str:
    """Plot every run's `PRIMARY_METRIC`, in one panel for each split. Lines join the runs that share a seed."""
    colours, arms = assign_arm_colours(summary), summary.arms
    figure, panels = _create_panels(summary.splits, max_columns=5 if len(arms) <= 4 else 3, height=3.1)
    offsets = 0.4 * ((np.arange(len(summary.seeds)) + 0.5) / len(summary.seeds) - 0.5)
    for split, axes in panels.items():
        for seed, offset in zip(summary.seeds, offsets, strict=True):
            positions = np.arange(len(arms)) + offset
            scores = [sample.values.get((split, seed), {}).get(PRIMARY_METRIC, math.nan) for sample in summary.scores]
            axes.plot(positions, scores, color=AXIS_COLOUR, linewidth=0.9, zorder=1)
            axes.scatter(positions, scores, s=28, color=list(colours.values()), zorder=2)
            for run in summary.unfinished_runs:
                if (run.split, run.seed) == (split, seed):
                    marker, colour = ("x", FAILURE_COLOUR) if run.status == "failed" else ("|", BASELINE_COLOUR)
                    position, transform = positions[arms.index(run.arm)], axes.get_xaxis_transform()
                    axes.scatter(position, 0.035, s=40, marker=marker, color=colour, transform=transform)
        axes.set_xticks(range(len(arms)), map(_format_label, arms), rotation=30, ha="right", rotation_mode="anchor")
        axes.set_xlim(-0.5, len(arms) - 0.5)
        axes.margins(y=0.16)
    figure.supylabel(METRICS[PRIMARY_METRIC], fontsize="medium")
    return _encode_data_uri(figure)


@_apply_style()
def plot_training_curves(generators: Mapping[str, GeneratorInfo]) -> str:
    """Plot each generator's training and validation error. The keys of `generators` are the panel titles."""
    figure, panels = _create_panels(list(generators), max_columns=5, height=2.6)
    for title, axes in panels.items():
        info = generators[title]
        steps = [epoch["step"] for epoch in info.epochs]
        for subset, colour in (("train", BASELINE_COLOUR), ("validation", ARM_COLOURS[0])):
            errors = [epoch[f"{subset}/error"] for epoch in info.epochs]
            axes.plot(steps, errors, ".-", color=colour, linewidth=1.3, markersize=4, label=subset.capitalize())
        axes.axvline(steps[info.chosen_epoch], color=TEXT_COLOUR, linestyle=":", linewidth=1.2, label="Kept")
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.set_xlabel("Step")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=3)
    figure.supylabel("Standardised MSE", fontsize="medium")
    return _encode_data_uri(figure)


def _create_panels(splits: list[str], max_columns: int, height: float) -> tuple[Figure, dict[str, Axes]]:
    """Create a panel for each split, in balanced rows of at most `max_columns`, with a shared y axis."""
    row_count = math.ceil(len(splits) / max_columns)
    column_count = math.ceil(len(splits) / row_count)
    figure = Figure(figsize=(FIGURE_WIDTH if column_count > 1 else FIGURE_WIDTH / 2, height * row_count))
    grid = figure.subplots(row_count, column_count, sharey=True, squeeze=False).ravel()
    for unused in grid[len(splits) :]:
        unused.remove()
    panels = dict(zip(splits, grid, strict=False))
    for split, axes in panels.items():
        axes.set_title(f"Split {_format_label(split)}")
        axes.grid(axis="y")
    return figure, panels


def _format_label(name: str) -> str:
    """Escape and truncate `name`, so that it does not shrink the axes."""
    name = escape_control_characters(name)
    return name if len(name) <= MAX_LABEL_LENGTH else f"{name[: MAX_LABEL_LENGTH - 1]}…"


def _encode_data_uri(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
