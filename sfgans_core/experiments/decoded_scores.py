"""`sfgans compare --decode`: scores each finished run's decoded predictions, and stores the scores."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import SfgansError, log, translate_system_errors
from ..evaluation.predictions import read_pairs
from ..evaluation.scores import MSTCN, score_labels
from ..evaluation.viterbi import DECODER_VERSION, decode_labels
from ..utils.files import hash_values, write_bytes
from ..utils.formatting import format_path
from ..utils.progress import track_progress
from .prediction_decoding import check_vocabulary, load_priors
from .results import FORMAT_VERSION, Result, Setup, read_json_object
from .scoring import select_layout


class ComparisonDecoder:
    """Decodes a comparison's runs. It stores the scores in `decoded/`, so they remain when `runs/` is deleted."""

    def __init__(self, output_directory: Path, setup: Setup, splits: Sequence[str], adapter: str | None) -> None:
        """Load each split's priors, so that unusable training labels are rejected before any training."""
        self._output_directory, self._setup = output_directory, setup
        self._layouts = {split: select_layout(setup.get_data_path(split), adapter) for split in splits}
        self._priors = {split: load_priors(setup.get_data_path(split), split, self._layouts[split]) for split in splits}

    def decode_runs(self, runs: Sequence[Result]) -> list[Result]:
        """Return `runs` with `decoded_scores`, or else `decoding_error`, set on each finished one."""
        decoded_runs = []
        with track_progress("Decoding", len(runs)) as advance:
            for run in runs:
                decoded_runs.append(self._decode_run(run) if run.status == "finished" else run)
                advance("")
        return decoded_runs

    def _decode_run(self, run: Result) -> Result:
        path = self._output_directory / "decoded" / f"{run.name}.json"
        # A run that was trained again, or another version of the decoder, invalidates the stored scores.
        key = hash_values(DECODER_VERSION, run.scores, run.seconds, run.predictions)
        stored = read_json_object(path)  # A missing, corrupt or stale file is computed again.
        if stored.get("key") == key and isinstance(stored.get("scores"), dict) and stored["scores"]:
            return replace(run, decoded_scores=stored["scores"])
        try:
            with translate_system_errors():
                scores = self._compute_scores(run)
        except SfgansError as error:
            log.warning("%s was not decoded: %s", run.name, error)
            return replace(run, decoding_error=str(error))
        write_bytes(path, json.dumps({"format_version": FORMAT_VERSION, "key": key, "scores": scores}).encode())
        return replace(run, decoded_scores=scores)

    def _compute_scores(self, run: Result) -> dict[str, float]:
        directory = self._output_directory / (run.predictions or "runs")
        if not (run.predictions and directory.is_dir() and any(directory.iterdir())):
            raise SfgansError(
                f"The predictions in {format_path(directory)} were deleted. Restore them, or delete "
                f"{format_path(self._output_directory / 'trials' / f'{run.name}.json')} to train this run again."
            )
        root, priors = self._setup.get_data_path(run.split), self._priors[run.split]
        pairs = read_pairs(root, directory, run.split, MSTCN, self._layouts[run.split])
        check_vocabulary({video: predicted for video, (_, predicted) in pairs.items()}, priors, directory)
        return score_labels((truth, decode_labels(predicted, priors)) for truth, predicted in pairs.values()).as_dict()
