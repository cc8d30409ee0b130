"""Encodes videos into the cache before the script loads them."""

import contextlib
import threading
from collections.abc import Iterable
from pathlib import Path

from ..transforms.base import FeatureEncoder


class Prefetcher:
    def __init__(self, files: Iterable[tuple[FeatureEncoder, Path]]) -> None:
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._encode_files, args=[list(files)], name="sfgans-prefetch")
        self._thread.start()

    def _encode_files(self, files: Iterable[tuple[FeatureEncoder, Path]]) -> None:
        with contextlib.suppress(Exception):  # The load of that video raises and reports the same error.
            for encoder, path in files:
                if self._stopped.is_set() or not encoder.prefetch_file(path):
                    return

    def stop_thread(self) -> None:
        """Block until the current video is encoded."""
        self._stopped.set()
        self._thread.join()
