"""How to run each real codebase in vendor/. Each module here has a list `CASES`."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


def copy_to_data_directory(source, project):
    """Copy the data set `source` into `project` in the MS-TCN layout, under a name that no codebase hard-codes."""
    return shutil.copytree(source, project / "data" / "mine")


@dataclass(frozen=True, kw_only=True)
class Case:
    adapter: str
    checkout: str
    """Its directory in vendor/."""
    train: str
    """The arguments of `sfgans run`, for a small model and few epochs."""
    evaluate: str | None = None
    install_data: Callable[[Path, Path], Path] = copy_to_data_directory
    """Converts an MS-TCN data set to the codebase's layout inside the project, and returns its root."""
    checkout_path: str = "."
    """The checkout's path relative to the project, which is the working directory."""
    split: str = "1"
    checkpoints: str = "models/**/*.model"
    required_modules: tuple[str, ...] = ()
    """Modules that the codebase imports."""
    label: str = ""
