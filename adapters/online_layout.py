"""The data layout of the online MS-TCN++: folds, features for each fold, and transcriptions of segments."""

from collections.abc import Sequence
from pathlib import Path

from sfgans_core import Layout, SfgansError, Split, Video, read_lines, write_lines

VALIDATION_VIDEO_COUNT = 12
MAPPING_FILES = ("mapping_gestures.txt", "mapping_tools.txt")
TRANSCRIPTIONS = {"gestures": "gestures", "tools_left": "tools", "tools_right": "tools"}


class FoldLayout(Layout):
    inputs = ("features", "folds", *MAPPING_FILES, *(f"transcriptions_{task}" for task in TRANSCRIPTIONS))

    def features(self, root: Path, split: str) -> Path:
        return root / "features" / f"fold {split}"

    def split_names(self, root: Path) -> list[str]:
        return [str(index) for index in range(len(_list_fold_files(root)))]

    def read_split(self, root: Path, split: str) -> Split:
        """Fold `split` is the test set, and the first videos of the next fold are the validation set."""
        folds = _read_folds(root, split)
        test = folds[int(split)]
        validation = folds[(int(split) + 1) % len(folds)][:VALIDATION_VIDEO_COUNT]
        other_videos = (video for index, fold in enumerate(folds) if index != int(split) for video in fold)
        train = tuple(video for video in other_videos if video not in validation)
        return Split(self.features(root, split), train, test, validation, origin=f"Fold {split} of {root}")

    def read_labels(self, root: Path, video: str) -> list[str]:
        path = root / "transcriptions_gestures" / f"{video}.txt"
        try:
            rows = [line.split()[:3] for line in read_lines(path)]
            return [label for start, end, label in rows for _ in range(int(start), int(end) + 1)]
        except ValueError:
            raise SfgansError(f"{path} must have a first frame, a last frame and a label on each line.") from None

    def read_truth(self, root: Path, split: str) -> dict[str, list[str]]:
        return {video: self.read_labels(root, video) for video in _read_folds(root, split)[int(split)]}

    def videos_to_segment(self, root: Path, split: str) -> list[Path]:
        if not _list_fold_files(root):
            return super().videos_to_segment(root, split)
        return [self.features(root, split) / f"{video}.npy" for video in _read_folds(root, split)[int(split)]]

    def write_stand_ins(self, root: Path, split: str, videos: Sequence[Video], trained_on: Path) -> None:
        for name in (*MAPPING_FILES, f"folds/std_params_fold_{split}.csv"):
            write_lines(root / name, read_lines(trained_on / name))
        for index in range(max(2, int(split) + 1)):
            file_names = [f"{video.name}.txt" for video in videos if index == int(split)]
            write_lines(root / "folds" / f"fold {index}.txt", file_names)
        for task, mapping in TRANSCRIPTIONS.items():
            label = read_lines(root / f"mapping_{mapping}.txt")[-1].split()[1]
            for video in videos:
                write_lines(root / f"transcriptions_{task}" / f"{video.name}.txt", [f"0 {video.frames - 1} {label}"])


def _list_fold_files(root: Path) -> list[Path]:
    return [file for file in root.glob("folds/[!.]*.txt") if "fold" in file.name]


def _read_folds(root: Path, split: str) -> list[tuple[str, ...]]:
    """The codebase reads a file as fold K if K occurs anywhere in its name, so each K must match exactly one file."""
    files = _list_fold_files(root)
    if split not in map(str, range(len(files))):
        raise SfgansError(f"{root / 'folds'} has {len(files)} files named *fold*.txt, so there is no fold {split}.")
    folds = []
    for index in range(len(files)):
        matches = [file for file in files if str(index) in file.name]
        if len(matches) != 1:
            raise SfgansError(f"{root / 'folds'} needs one *fold*.txt with {index} in its name, not {len(matches)}.")
        folds.append(tuple(line.rsplit(".", 1)[0] for line in read_lines(matches[0])))
    return folds
