"""The report's tables: their cells, and their plain-text, LaTeX and CSV formats."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass

from ...utils.formatting import format_table
from ..results import Result, Results
from . import prose
from .formatting import escape_control_characters, escape_csv_cell, escape_latex, format_signed
from .summary import METRICS, PRIMARY_METRIC, ComparisonSummary, Sample

MISSING_VALUE = "n/a"
CSV_COLUMNS = ["arm", "split", "seed", "status", *METRICS, "videos", "seconds", "strength", "features", "error"]


@dataclass(frozen=True)
class Cell:
    value: str
    interval: str = ""
    direction: str = ""
    """`gain` or `loss` for a difference whose interval excludes zero. The page uses it as a CSS class."""


def create_score_cell(sample: Sample, metric: str) -> Cell:
    estimate = sample.estimate_metric(metric)
    return Cell(f"{estimate.mean:.1f}" if estimate else MISSING_VALUE)


def create_difference_cell(sample: Sample, metric: str) -> Cell:
    if not (estimate := sample.estimate_metric(metric)):
        return Cell(MISSING_VALUE)
    interval = "[{}, {}]".format(*map(format_signed, estimate.interval)) if estimate.interval else "no interval"
    direction = "gain" if estimate.mean > 0 else "loss"
    return Cell(format_signed(estimate.mean), interval, direction if estimate.excludes_zero else "")


def format_finished_count(sample: Sample) -> str:
    return f"{len(sample.values)} of {len(sample.planned)}"


def format_text_report(summary: ComparisonSummary) -> str:
    sections = [[prose.format_conclusion(summary), prose.describe_sample_size(summary), *prose.list_warnings(summary)]]
    sections.append(format_table(_create_score_rows("Mean score", summary.scores)))
    if summary.differences:
        sections.append(_format_differences(f"Against {summary.baseline}", "Pairs", summary.differences))
    if summary.differences and len(summary.splits) > 1:
        sections.append(format_table(list(_create_split_rows(summary))))
    if summary.decoded_scores:
        sections += [[prose.DECODING_SCOPE], format_table(_create_score_rows("Decoded score", summary.decoded_scores))]
        sections.append(_format_differences("Gain from decoding", "Runs", summary.decoding_gains))
    errors = [_format_error("Failed", run, run.error) for run in summary.runs if run.status == "failed"]
    errors += [_format_error("Not decoded", run, run.decoding_error) for run in summary.decoding_failures]
    sections.append([line for lines in errors for line in lines])
    return "\n\n".join("\n".join(map(escape_control_characters, lines)) for lines in sections if lines)


def _create_score_rows(title: str, samples: list[Sample]) -> list[list[str]]:
    rows = [[title, "Runs", *METRICS.values()]]
    for sample in samples:
        rows.append([sample.arm, format_finished_count(sample), *(create_score_cell(sample, m).value for m in METRICS)])
    return rows


def _format_differences(title: str, unit: str, samples: list[Sample]) -> list[str]:
    rows = [[title, unit, *METRICS.values()]]
    for sample in samples:
        cells = [create_difference_cell(sample, metric) for metric in METRICS]
        rows.append([sample.arm, format_finished_count(sample), *(cell.value for cell in cells)])
        if sample.values:
            rows.append(["  95% interval", "", *(cell.interval for cell in cells)])
    return format_table(rows)


def _format_error(title: str, run: Result, message: str | None) -> list[str]:
    first, *rest = (message or "no message").split("\n")
    return [f"{title}: {run.arm}, split {run.split}, seed {run.seed}: {first}", *(f"  {line}" for line in rest)]


def _create_split_rows(summary: ComparisonSummary) -> Iterator[list[str]]:
    yield [f"{METRICS[PRIMARY_METRIC]} by split", summary.baseline, *(f"{arm} (pairs)" for arm in summary.arms[1:])]
    for split in summary.splits:
        baseline, *samples = (sample.select_split(split) for sample in [summary.scores[0], *summary.differences])
        cells = [f"{create_difference_cell(s, PRIMARY_METRIC).value} ({format_finished_count(s)})" for s in samples]
        yield [split, create_score_cell(baseline, PRIMARY_METRIC).value, *cells]


def format_latex_table(summary: ComparisonSummary) -> str:
    def format_row(name: str, *cells: str) -> str:
        return "    " + " & ".join([escape_latex(name), *cells]) + r" \\"

    def format_math(text: str) -> str:
        return f"${text}$" if any(map(str.isdigit, text)) else text

    header, *body = (format_row(*row) for row in _create_score_rows("Arm", summary.scores))
    caption = f"Scores in percent on {prose.get_dataset_name(summary)}, averaged over seeds and then over splits."
    if summary.differences:
        caption += f" Below them, paired differences from {summary.baseline}, with 95% intervals."
        body += [r"    \midrule", format_row("Difference", "Pairs", *[""] * len(METRICS)), r"    \midrule"]
    for sample in summary.differences:
        cells = [create_difference_cell(sample, metric) for metric in METRICS]
        body.append(format_row(sample.arm, format_finished_count(sample), *(format_math(cell.value) for cell in cells)))
        body.append(format_row("", "", *(rf"{{\tiny {format_math(cell.interval)}}}" for cell in cells)))
    preamble = [
        r"% \usepackage{booktabs}",
        r"\begin{table*}",
        r"  \centering\footnotesize\setlength{\tabcolsep}{2pt}",
        rf"  \caption{{{escape_latex(' '.join([caption, *prose.list_warnings(summary)]))}}}",
        rf"  \begin{{tabular}}{{@{{}}l{'c' * (1 + len(METRICS))}@{{}}}}",
    ]
    rows = [r"    \toprule", header, r"    \midrule", *body, r"    \bottomrule"]
    return "\n".join([*preamble, *rows, r"  \end{tabular}", r"\end{table*}"])


def format_csv_table(results: Results) -> str:
    """Return one row for each run, including failed and pending runs."""
    file = io.StringIO()
    writer = csv.writer(file)
    decoding_columns = [*(f"decoded_{metric}" for metric in METRICS), "decoding_error"] if results.has_decoding else []
    writer.writerow([*CSV_COLUMNS, "caveats", *decoding_columns])
    for run in results.runs:
        cells = [*map(run.as_dict().get, CSV_COLUMNS), " ".join(run.caveats)]
        if decoding_columns:
            cells += [*map(run.decoded_scores.get, METRICS), run.decoding_error]
        writer.writerow(escape_csv_cell(cell) if isinstance(cell, str) else cell for cell in cells)
    return file.getvalue()
