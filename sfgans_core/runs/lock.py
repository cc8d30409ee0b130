"""Exclusive access to a run directory for training."""

import contextlib
import shutil
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import SfgansError
from ..utils.formatting import format_path
from .manifest import MANIFEST, Run


class RunLock:
    """Lock `run_directory`. With `overwrite=True`, back up the finished run and restore it on failure."""

    def __init__(self, run_directory: Path, overwrite: bool) -> None:
        self._directory, self._lock = run_directory, _create_lock(run_directory)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            message = f"Another process is training {format_path(run_directory)}. Wait for it, or stop it."
            raise SfgansError(message) from None
        try:
            _commit_or_roll_back(run_directory)  # A killed supervisor may have left a backup.
            _clear_directory(run_directory, overwrite)
        except BaseException:
            self.release()
            raise

    def release(self) -> bool:
        """Unlock the directory, and return whether the backup was restored. A second call does nothing."""
        try:
            return self._lock.is_locked and _commit_or_roll_back(self._directory)
        finally:
            self._lock.release()


def restore_overwritten_runs(runs_directory: Path) -> None:
    """Restore each backup that a killed `--overwrite` left in `runs_directory`, so that any command finds the run."""
    for backup in list(runs_directory.glob(".*-" + "[0-9a-f]" * 8)):
        directory = runs_directory / backup.name[1:]
        if _is_finished(backup) and not _is_finished(directory):
            with contextlib.suppress(OSError), _create_lock(directory).acquire(timeout=0):  # Timeout is an OSError.
                _commit_or_roll_back(directory)


def _clear_directory(directory: Path, overwrite: bool) -> None:
    if _is_finished(directory):
        if not overwrite:
            raise SfgansError(
                f"{format_path(directory)} holds a finished run with these settings. "
                "Pass --overwrite to train it again, or another --seed."
            )
        directory.rename(_get_backup_path(directory))
    elif directory.exists():
        previous = Run.from_directory(directory).record if (directory / MANIFEST).exists() and not overwrite else None
        if previous is None or previous.fault:
            shutil.rmtree(directory)
            return
        # Keep the checkpoints, since a codebase may resume from them. The code and predictions would be stale.
        for file in previous.code:
            (directory / previous.staged_code / file).unlink(missing_ok=True)
        for predictions in previous.predictions.values():
            shutil.rmtree(directory / predictions, ignore_errors=True)


def _get_backup_path(directory: Path) -> Path:
    return directory.with_name(f".{directory.name}")


def _create_lock(directory: Path) -> FileLock:
    return FileLock(directory.with_name(f".{directory.name}.lock"))


def _commit_or_roll_back(directory: Path) -> bool:
    """Delete the backup if the run in `directory` has finished, and else restore it. Return whether it was restored."""
    backup = _get_backup_path(directory)
    if not backup.exists():
        return False
    if _is_finished(directory):
        shutil.rmtree(backup)
        return False
    shutil.rmtree(directory, ignore_errors=True)
    backup.rename(directory)
    return True


def _is_finished(directory: Path) -> bool:
    try:
        return Run.from_directory(directory).record.status == "finished"
    except SfgansError:
        return False
