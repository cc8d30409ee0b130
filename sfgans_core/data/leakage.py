"""Detection of test videos among the videos that a generator or the noise is estimated from."""

from dataclasses import dataclass

from ..errors import SfgansError
from ..utils.formatting import format_truncated_list
from .features import Video
from .layout import Split


@dataclass(frozen=True)
class VideoPartition:
    train: list[Video]
    validation: list[Video]
    """Empty if part of `train` is to be held out."""
    test: list[Video]

    def list_videos(self) -> list[Video]:
        return list({video.name: video for video in (*self.train, *self.validation, *self.test)}.values())


def check_no_leak(
    partition: VideoPartition, fingerprints: dict[str, str], *, all_data: bool, select_on_test: bool
) -> bool:
    """Reject test videos under any name, unless allowed. Return whether the validation videos include any."""
    train, validation, test = (
        {video.name: fingerprints[video.name] for video in videos}
        for videos in (partition.train, partition.validation, partition.test)
    )
    if not all_data and (leaked := find_overlap(train, test)):
        raise SfgansError(
            f"These training videos are copies of test videos: {format_truncated_list(leaked)}. "
            "Remove them from the training list, or pass --all-data to `fit`, `run` or `compare`."
        )
    if (leaked := find_overlap(validation, test)) and not select_on_test:
        raise SfgansError(
            f"These validation videos are test videos, or copies of them: {format_truncated_list(leaked)}. "
            "Remove them from the validation list, or pass --protocol paper."
        )
    return bool(leaked)


def check_split_leakage(split: Split, *, all_data: bool = False, select_on_test: bool = False) -> None:
    """Run the leakage check of a fit on `split` early, for a job that has hours of other work before the fit."""
    videos = split.videos()
    train = [name for name in split.train if name not in split.validation]
    partition = VideoPartition(*([videos[name] for name in part] for part in (train, split.validation, split.test)))
    fingerprints = {video.name: video.compute_fingerprint() for video in videos.values()}
    check_no_leak(partition, fingerprints, all_data=all_data, select_on_test=select_on_test)


def find_overlap(videos: dict[str, str], others: dict[str, str]) -> list[str]:
    """Return the names in `videos` that share a name or a fingerprint with one of `others`."""
    fingerprints = set(others.values())
    return [name for name, fingerprint in videos.items() if name in others or fingerprint in fingerprints]
