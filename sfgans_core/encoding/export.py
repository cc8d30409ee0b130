"""Writing encoded copies of feature files."""

import contextlib
from pathlib import Path

from ..data.features import list_feature_files, scan_videos
from ..errors import SfgansError
from ..utils.files import get_file_id, write_atomically
from ..utils.formatting import format_truncated_list
from ..utils.progress import track_progress
from .generator import Generator
from .writer import BlockWriter


def encode_files(
    generator: Generator, src: str | Path, dst: str | Path, horizon: int = 1, *, overwrite: bool = False
) -> list[Path]:
    """Encode one `.npy` file, or a directory of them, and return the output paths. On failure, write none."""
    generator.check_horizon(horizon)
    has_trailing_slash, src, dst = str(dst).endswith("/"), Path(src), Path(dst)
    if src.is_dir() and dst.exists() and not dst.is_dir():
        raise SfgansError(f"{src} is a directory, but {dst} is a file. Pass a directory as DST.")
    sources = list_feature_files(src) if src.is_dir() else [src]
    is_directory = has_trailing_slash or src.is_dir() or dst.is_dir()
    targets = [dst / source.name for source in sources] if is_directory else [dst]
    videos = scan_videos(sources, generator.info.dim)
    _check_targets(sources, targets, overwrite)
    new_directories = [path for path in targets[0].parents if not path.exists()]
    try:
        with (
            contextlib.ExitStack() as outputs,
            track_progress("Encoding", len(videos)) as advance,
            BlockWriter(generator.device) as writer,
        ):
            for video, target in zip(videos, targets, strict=True):
                temporary_path = outputs.enter_context(write_atomically(target))
                writer.write_blocks(video, generator.encode_blocks(video, horizon), temporary_path)
                advance("")
    finally:
        for path in new_directories:
            with contextlib.suppress(OSError):
                path.rmdir()  # Succeeds only if the directory is empty, after a failure.
    return targets


def _check_targets(sources: list[Path], targets: list[Path], overwrite: bool) -> None:
    input_ids = set(map(get_file_id, sources))
    existing = [target for target in targets if target.exists()]
    if conflicts := [target for target in existing if get_file_id(target) in input_ids]:
        raise SfgansError(f"Encoding would overwrite its own input: {format_truncated_list(conflicts)}. Change DST.")
    if non_files := [target for target in existing if not target.is_file()]:
        raise SfgansError(f"Output paths are not regular files: {format_truncated_list(non_files)}. Change DST.")
    if existing and not overwrite:
        paths = format_truncated_list(existing)
        raise SfgansError(f"Output files already exist: {paths}. Change DST or pass --overwrite.")
