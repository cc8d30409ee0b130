"""One run of a comparison. It executes in its own process, locally or on a cluster, and writes a result file."""

import contextlib
import json
import logging
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..errors import SfgansError, translate_system_errors
from ..evaluation.scores import score
from ..runs.manifest import MANIFEST, Run
from ..transforms.noise import NOISE_VERSION
from ..utils.files import write_bytes
from ..utils.formatting import format_truncated_list
from .arms import describe_features, get_arm_options, predict_split, train_arm, uses_versioned_noise
from .results import Result, Setup
from .scoring import select_layout

EXIT_WITH_PARENT_FLAG = "--exit-with-parent"


@dataclass(frozen=True)
class Trial:
    output_directory: Path
    setup: Setup
    arm: str
    split: str
    seed: int
    command: list[str]
    device: str | None

    @property
    def name(self) -> str:
        return self._create_result().name

    @property
    def log_path(self) -> Path:
        return self.output_directory / "logs" / f"{self.name}.log"

    @property
    def _result_path(self) -> Path:
        return self.output_directory / "trials" / f"{self.name}.json"

    @property
    def _training_marker_path(self) -> Path:
        """Exists from the end of training until the result is saved."""
        return self._result_path.with_name(f".{self.name}.trained")

    def _create_result(self, **fields: Any) -> Result:
        return Result(arm=self.arm, split=self.split, seed=self.seed, **fields)

    def read_result(self) -> Result:
        return _read_result(self._result_path) if self._result_path.exists() else self._create_result()

    def _save_result(self, result: Result) -> None:
        write_bytes(self._result_path, json.dumps(asdict(result)).encode())

    def save_failure(self, error: str) -> None:
        self._save_result(self._create_result(status="failed", error=error))

    def clear_failure(self) -> None:
        if self.read_result().status == "failed":
            self._result_path.unlink(missing_ok=True)

    def get_argv(self) -> list[str]:
        return [sys.executable, "-m", "sfgans_core.experiments.trial", json.dumps(asdict(self), default=str)]

    def get_run_options(self) -> dict[str, Any]:
        setup, options = self.setup, dict(get_arm_options(self.arm))
        if not (options.get("original") or options.get("control")):
            options.update(arch=setup.arch, steps=setup.steps, all_data=setup.all_data, protocol=setup.protocol)
        return options | {
            "data": setup.get_data_path(self.split),
            "split": self.split,
            "seed": self.seed,
            "label": self.arm,
            "adapter": setup.adapter,
            "epochs": setup.epochs,
            "overrides": setup.overrides,
            "out": self.output_directory / "runs",
            "device": self.device,
            "precision": setup.precision,
        }

    def run_and_save_result(self) -> None:
        with FileLock(self._result_path.with_name(f".{self.name}.lock")):  # Two shards may include this trial.
            if self.read_result().status != "finished":
                try:
                    with translate_system_errors():
                        self._save_result(self._train_and_score())
                        self._training_marker_path.unlink()
                except SfgansError as error:
                    self.save_failure(str(error))

    def _train_or_reuse_run(self) -> tuple[Run, float]:
        """Return the run and its training seconds. Reuse a trained run whose prediction was interrupted or failed."""
        with contextlib.suppress(OSError, ValueError, SfgansError):
            name, seconds, has_predicted = json.loads(self._training_marker_path.read_bytes())
            run = Run.from_directory(self.output_directory / "runs" / name)
            is_outdated = uses_versioned_noise(self.arm) and run.record.noise_version != NOISE_VERSION
            if run.record.status == "finished" and not is_outdated:
                if not has_predicted:  # The predict command may have written only some of the files.
                    for directory in run.record.predictions.values():
                        shutil.rmtree(run.folder / directory, ignore_errors=True)
                return run, seconds
        start_time = time.monotonic()
        run = train_arm(self.command, **self.get_run_options())
        seconds = time.monotonic() - start_time
        has_predicted = any(any((run.folder / path).glob("*")) for path in run.record.predictions.values())
        write_bytes(self._training_marker_path, json.dumps([run.folder.name, seconds, has_predicted]).encode())
        return run, seconds

    def _train_and_score(self) -> Result:
        check_same_code(self.output_directory)
        run, seconds = self._train_or_reuse_run()
        start_time = time.monotonic()
        predictions, data = predict_split(run, self.split, device=self.device), Path(run.record.data)
        layout = select_layout(data, run.settings.adapter)
        root = self.output_directory
        return self._create_result(
            status="finished",
            scores=score(data, predictions, self.split, layout=layout).as_dict(),
            seconds=round(seconds + time.monotonic() - start_time, 1),
            adapter=run.settings.adapter,
            features=describe_features(run, self.split),
            strength=run.record.strengths.get(self.split),
            noise_version=run.record.noise_version,
            caveats=run.record.caveats,
            folder=os.path.relpath(run.folder, root),
            predictions=os.path.relpath(predictions, root),
            generator=os.path.relpath(run.verify_generator(self.split), root) if run.settings.generators else None,
        )


def read_finished_results(output_directory: Path) -> list[Result]:
    """Read the results of all finished trials, including those of arms, splits and seeds that are not requested now."""
    return [run for run in map(_read_result, output_directory.glob("trials/*.json")) if run.status == "finished"]


def _read_result(file: Path) -> Result:
    try:
        return Result(**json.loads(file.read_bytes()))
    except (ValueError, TypeError):
        raise SfgansError(f"{file} is not a valid result file. Delete it to train that run again.") from None


def check_same_code(output_directory: Path) -> None:
    """Reject code that changed after a run finished, so that no mean combines runs of different code."""
    for manifest in output_directory.glob(f"runs/[!.]*/{MANIFEST}"):
        run = Run.from_directory(manifest.parent)
        if run.record.status == "finished":
            if changed := format_truncated_list(run.find_changed_code()):
                raise SfgansError(f"{changed} changed after the runs in {output_directory} finished. Change --out.")
            return


def check_same_noise(output_directory: Path, arms: Collection[str]) -> None:
    """Reject new runs for any of `arms` that has a finished run with a different `NOISE_VERSION`."""
    for result in read_finished_results(output_directory):
        if result.arm in arms and uses_versioned_noise(result.arm) and result.noise_version != NOISE_VERSION:
            raise SfgansError(
                f"The {result.arm} arm in {output_directory} used version {result.noise_version} of the noise, and "
                f"new runs would use version {NOISE_VERSION}. Choose another --out, or delete that arm's files in "
                f"{output_directory / 'trials'} to train it again."
            )


def _exit_with_parent(pipe_descriptor: int) -> None:
    os.read(pipe_descriptor, 1)  # Blocks until the parent closes the write end, or exits.
    os.kill(os.getpid(), signal.SIGKILL)


def _execute_serialized_trial(fields: dict[str, Any]) -> None:
    logging.basicConfig(level=logging.INFO, format="sfgans: %(message)s")
    if EXIT_WITH_PARENT_FLAG in sys.argv:
        threading.Thread(target=_exit_with_parent, args=[os.dup(0)], daemon=True).start()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    fields.update(output_directory=Path(fields["output_directory"]), setup=Setup(**fields["setup"]))
    Trial(**fields).run_and_save_result()


if __name__ == "__main__":
    _execute_serialized_trial(json.loads(sys.argv[1]))
