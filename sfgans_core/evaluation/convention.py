"""How a codebase scores its predictions."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Convention:
    """The options in which the codebases' evaluation scripts differ. The defaults are ms-tcn's."""

    background: tuple[str, ...] = ("background",)
    """Labels whose segments Edit and F1@k exclude."""
    background_in_accuracy: bool = True
    """Whether accuracy counts the frames whose true label is background."""
    last_segment_ends_early: bool = False
    """Whether F1@k shortens a segment that ends at the video's last frame by one frame."""
    per_video: bool = False
    """Whether accuracy and the F1 scores are means over videos, and not pooled. Edit always is."""
    accepts_short: bool = False
    """Whether a prediction may be a few frames shorter than the ground truth."""
    cuts_truth: bool = False
    """Whether Edit and F1@k then truncate the ground truth to the prediction's length."""
    strides: Mapping[str, int] = field(default_factory=dict)
    """By data set directory name, the stride n with which only every n-th frame is scored."""
