"""Renders the template of `report.html`."""

from pathlib import Path

import jinja2

from ...encoding.info import GeneratorInfo, read_info
from ...errors import SfgansError
from . import figures, formatting, prose, tables, timelines
from .summary import METRICS, PRIMARY_METRIC, ComparisonSummary, remove_duplicates


def render_page(summary: ComparisonSummary, output_directory: Path, read_truth: timelines.GroundTruthReader) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(figures=figures, prose=prose, tables=tables, formatting=formatting, timelines=timelines)
    environment.globals.update(metrics=METRICS, primary_metric=PRIMARY_METRIC)
    examples = list(timelines.select_examples(summary, output_directory, read_truth))
    generators, generator_errors = _read_generators(summary, output_directory)
    template = environment.get_template("report.html")
    return template.render(summary=summary, examples=examples, generators=generators, generator_errors=generator_errors)


def _read_generators(summary: ComparisonSummary, directory: Path) -> tuple[dict[str, GeneratorInfo], dict[str, str]]:
    """Return the distinct generators by panel title, and the first error of each split with no readable generator."""
    generators, errors = {}, dict[str, str]()
    for split in summary.splits:
        distinct: list[GeneratorInfo] = []
        for path in remove_duplicates(run.generator for run in summary.runs if run.split == split and run.generator):
            try:
                if (info := read_info(directory / path)) not in distinct:  # Each run stores its own copy.
                    distinct.append(info)
            except (SfgansError, OSError) as error:
                errors.setdefault(split, str(error))
        for number, info in enumerate(distinct, start=1):
            generators[f"{split}, generator {number}" if len(distinct) > 1 else split] = info
        if distinct:
            errors.pop(split, None)
    return generators, errors
