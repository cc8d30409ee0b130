"""Formats a comparison's results for the terminal, and writes `results.csv` and `report.html`."""

from pathlib import Path

from ...utils.files import write_bytes
from ..results import Results
from .page import render_page
from .summary import ComparisonSummary
from .tables import format_csv_table, format_text_report
from .timelines import GroundTruthReader


def format_results(results: Results) -> str:
    """Return the conclusion and the tables as plain text."""
    return format_text_report(ComparisonSummary(results))


def write_report(results: Results, output_directory: Path, read_truth: GroundTruthReader) -> None:
    # backslashreplace keeps a name that is not valid Unicode from failing the write.
    write_bytes(output_directory / "results.csv", format_csv_table(results).encode(errors="backslashreplace"))
    page = render_page(ComparisonSummary(results), output_directory, read_truth)
    write_bytes(output_directory / "report.html", page.encode(errors="backslashreplace"))
