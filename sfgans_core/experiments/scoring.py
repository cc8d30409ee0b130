"""`sfgans score`: scores a directory of predictions under an adapter's convention."""

from collections.abc import Sequence
from pathlib import Path

from ..data.layout import Layout, list_split_names
from ..errors import SfgansError, log
from ..evaluation.convention import Convention
from ..evaluation.scores import Scores, score
from ..plugins.registry import find_adapter
from ..runs.manifest import find_containing_run
from ..utils.formatting import format_path


def score_folder(
    data: str | Path,
    predictions: str | Path,
    split: int | str,
    *,
    convention: str | None = None,
    background: Sequence[str] | None = None,
) -> Scores:
    """Score a split's predictions as ms-tcn does, or as the codebase of the adapter `convention` does."""
    layout = resolve_layout(Path(data), Path(predictions), convention)
    scoring_convention = find_adapter(convention).convention if convention else Convention()
    return score(data, predictions, split, convention=scoring_convention, background=background, layout=layout)


def resolve_layout(data: Path, predictions: Path, convention: str | None) -> Layout:
    """Return the layout of the adapter `convention`, or else of the run that contains `predictions`.

    Rejects an unknown adapter and an unusable run, and logs the run's caveats.
    """
    if run := find_containing_run(predictions):
        if run.record.fault:
            raise SfgansError(f"{predictions} is in {format_path(run.folder)}, which is unusable: {run.record.fault}")
        for caveat in run.record.caveats:
            log.warning("%s", caveat)
        if run.record.status != "finished":
            log.warning("The training of %s has not finished.", format_path(run.folder))
    if convention:
        find_adapter(convention)
    return select_layout(data, convention or (run.settings.adapter if run else None))


def select_layout(data: Path, adapter: str | None) -> Layout:
    """Return the layout of `adapter`, unless `data` has MS-TCN's layout."""
    return find_adapter(adapter).layout if adapter and not list_split_names(data) else Layout()
