"""The resume state of a fit: a directory of safetensors files."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ..encoding.generator import read_tensors, write_tensors
from ..errors import SfgansError, WriteError, log
from ..utils.files import create_temporary_directory


class Checkpoints:
    """Stores the latest training state, and the weights of each epoch that can still be selected."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._state_path = directory / "state.safetensors"

    def save_state(self, tensors: dict[str, Tensor], metadata: dict[str, Any]) -> None:
        write_tensors(self._state_path, tensors, {"record": json.dumps(metadata)})

    def load_state(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        return self._read_file(self._state_path) if self._state_path.exists() else None

    def save_weights(self, epoch: int, tensors: dict[str, Tensor]) -> None:
        write_tensors(self._get_weights_path(epoch), tensors, {"record": "{}"})

    def load_weights(self, epoch: int) -> dict[str, Tensor]:
        return self._read_file(self._get_weights_path(epoch))[0]

    def prune_weights(self, epochs: set[int]) -> None:
        for path in set(self.directory.glob("epoch-*")) - set(map(self._get_weights_path, epochs)):
            path.unlink()

    def _get_weights_path(self, epoch: int) -> Path:
        return self.directory / f"epoch-{epoch}.safetensors"

    def _read_file(self, path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
        try:
            with safe_open(path, "pt") as file:
                return read_tensors(file), json.loads(file.metadata()["record"])
        except (SafetensorError, OSError) as error:
            raise SfgansError(f"Cannot read {path} ({error}). Delete {self.directory} to start again.") from None


def check_writable(out: Path) -> None:
    """Raise before the fit starts if `out` cannot be written."""
    directory = next(path for path in out.absolute().parents if path.exists())
    try:
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise WriteError(error.errno, error.strerror, str(out)) from None


@contextlib.contextmanager
def open_checkpoints(out: Path | None, key: str, *, is_owner: bool) -> Iterator[Checkpoints]:
    """Open the resume directory `<out>.resume-<key>`. If `is_owner`, lock it, and remove it on success.

    Different settings give a different `key`, so a mistyped command does not overwrite earlier progress.
    """
    if out is None:
        with create_temporary_directory(Path(tempfile.gettempdir())) as temporary_directory:
            yield Checkpoints(temporary_directory)
        return
    prefix = f"{out.name}.resume-"
    directory = out.with_name(prefix + key)
    if not is_owner:
        yield Checkpoints(directory)
        return
    directory.mkdir(parents=True, exist_ok=True)
    for sibling in out.parent.iterdir():
        if sibling.name.startswith(prefix) and sibling != directory:
            log.warning("%s is from an unfinished fit with other data or settings, and is not modified.", sibling)
    try:
        lock = FileLock(directory / "lock").acquire(timeout=0)
    except Timeout:
        raise SfgansError(f"Another process is fitting {out}. Wait for it, or pass another --out.") from None
    with lock:
        yield Checkpoints(directory)
    shutil.rmtree(directory, ignore_errors=True)
