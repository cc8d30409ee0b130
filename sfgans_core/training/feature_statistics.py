"""The single pass over the data before a fit: finiteness checks, fingerprints and training set statistics."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..data.leakage import VideoPartition
from ..encoding.frames import check_finite, convert_to_tensor
from ..utils.progress import track_progress

CHUNK_VALUES = 2**21


@dataclass(frozen=True)
class FeatureStatistics:
    fingerprints: dict[str, str]
    mean: Tensor
    scale: Tensor
    lowest: float
    highest: float


def compute_feature_statistics(partition: VideoPartition, *, show: bool) -> FeatureStatistics:
    videos, train_names = partition.list_videos(), {video.name for video in partition.train}
    moments = _Moments(videos[0].dim)
    fingerprints = {}
    with track_progress("Reading features", len(videos), show=show) as advance:
        for video in videos:
            chunk_frames = max(1, CHUNK_VALUES // video.dim)
            for start in range(0, video.frames, chunk_frames):
                chunk = convert_to_tensor(video.read()[start : start + chunk_frames], torch.device("cpu"))
                check_finite(chunk, video.origin)
                if video.name in train_names:
                    moments.add_chunk(chunk)
            fingerprints[video.name] = video.compute_fingerprint()
            advance("")
    lowest, highest = float(moments.lowest.min()), float(moments.highest.max())
    return FeatureStatistics(fingerprints, moments.mean.float(), moments.compute_scale(), lowest, highest)


class _Moments:
    """Per-dimension mean, variance and range, merged across chunks without cancellation when the mean is large."""

    def __init__(self, dim: int) -> None:
        self.count = 0
        self.mean = torch.zeros(dim, dtype=torch.float64)
        self.squares = torch.zeros(dim, dtype=torch.float64)
        self.lowest = torch.full((dim,), torch.inf)
        self.highest = -self.lowest

    def add_chunk(self, chunk: Tensor) -> None:
        mean = chunk.mean(0)
        delta = mean - self.mean
        weight = len(chunk) / (self.count + len(chunk))
        self.squares += (chunk - mean).square_().sum(0) + delta**2 * self.count * weight
        self.mean += delta * weight
        self.count += len(chunk)
        self.lowest = self.lowest.minimum(chunk.amin(0))
        self.highest = self.highest.maximum(chunk.amax(0))

    def compute_scale(self) -> Tensor:
        """Return the standard deviations. A constant dimension gets the median of the others, to match their units."""
        std = (self.squares / self.count).sqrt().float()
        varies = (self.highest > self.lowest) & (std > 0)
        return std.where(varies, std[varies].median() if varies.any() else 1.0)
