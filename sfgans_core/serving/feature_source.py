"""Matches a load request to a feature file and its split."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..data.layout import Split
from ..errors import SfgansError
from ..utils.files import get_file_id
from ..utils.formatting import format_truncated_list
from .responder import LoadResponder
from .server import Message, Reply


@dataclass(kw_only=True)
class FeatureSource(LoadResponder):
    """The feature files under `directory`."""

    directory: Path
    split: Split | None = None

    @cached_property
    def _paths_by_id(self) -> dict[tuple[int, ...] | None, Path]:
        return {get_file_id(path): path for path in self.directory.rglob("*.npy") if path.exists()}

    def find_file(self, request: Message) -> Path | None:
        """Return the feature file that `request` loads, through any links, or None if it loads another file."""
        file_id = tuple(request["identity"])
        if request["path"]:
            for resolve in (os.path.normpath, os.path.realpath):
                path = Path(resolve(request["path"]))
                is_inside = path.suffix == ".npy" and get_file_id(self.directory) in map(get_file_id, path.parents)
                if is_inside and get_file_id(path) == file_id:
                    return path
        known_path = self._paths_by_id.get(file_id)
        return known_path if known_path and get_file_id(known_path) == file_id else None


def answer_load(sources: Sequence[FeatureSource], request: Message) -> Reply | None:
    """Return the reply of the source that has the requested file, or None if none has it."""
    matches = [(source, path) for source in sources if (path := source.find_file(request))]
    if len(matches) > 1:
        # Splits can share files. Select by the directory's name, and then by the split that tests the video.
        matches = [(source, path) for source, path in matches if source.directory.name == path.parent.name] or matches
    if len(matches) > 1:
        tested = [(source, path) for source, path in matches if source.split and path.stem in source.split.test]
        if len(tested) != 1:
            splits = format_truncated_list(source.split.origin for source, _ in matches if source.split)
            raise SfgansError(f"{matches[0][1]} matches several splits: {splits}. Run one split at a time.")
        matches = tested
    return matches[0][0].serve_file(matches[0][1], request) if matches else None
