"""Encoded features for live inference, where a codebase calls its feature extractor once for each frame."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .generator import Generator


class StreamingExtractor:
    """Wraps `extractor`, and encodes the features that each call returns. Create one for each video.

    `item` is the index of the features in the extractor's result, or None if the result is the features.
    """

    def __init__(
        self, extractor: Callable[..., Any], generator: Generator, horizon: int = 1, item: int | None = None
    ) -> None:
        self._extractor, self._stream, self._item = extractor, generator.stream(horizon), item

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = self._extractor(*args, **kwargs)
        if self._item is None:
            return self._encode_frame(result)
        items = list(result)
        items[self._item] = self._encode_frame(items[self._item])
        return tuple(items)

    def _encode_frame(self, features: Tensor) -> Tensor:
        return self._stream.push(features.reshape(-1)).reshape(features.shape)
