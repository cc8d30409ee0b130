import numpy as np
import pytest

from sfgans_core.data.layout import read_labels, read_split
from sfgans_core.data.synthetic import write_synthetic
from sfgans_core.errors import SfgansError


def read_directory(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("videos", "frames", "splits"), [(2, 1, 1), (4, 60, 2), (5, 30, 5), (12, 100, 4)])
def test_synthetic_dataset_is_valid(tmp_path, videos, frames, splits):
    root = write_synthetic(tmp_path / "new" / "data", videos=videos, frames=frames, dim=8, splits=splits)
    mapping = dict(line.split() for line in (root / "mapping.txt").read_text().splitlines())
    assert mapping["0"] == "background"
    test_names = []
    for split_number in range(1, splits + 1):
        split = read_split(root, split_number)
        test_names += split.test
        assert len(split.train) + len(split.test) == videos
    assert len(test_names) == len(set(test_names))

    assert len({video.frames for video in split.videos().values()}) > 1
    for name in split.videos():
        features, labels = np.load(split.features / f"{name}.npy"), read_labels(root, name)
        assert (features.shape, features.dtype) == ((8, len(labels)), np.float32)
        assert set(labels) <= set(mapping.values())


def test_output_depends_only_on_the_seed(tmp_path):
    first, repeated, other = (
        read_directory(write_synthetic(tmp_path / name, videos=3, frames=40, dim=4, seed=seed))
        for name, seed in (("first", 1), ("repeated", 1), ("other", 2))
    )
    assert first == repeated != other


def test_noise_is_autocorrelated_and_classes_overlap(tmp_path):
    split = read_split(write_synthetic(tmp_path), 1)
    features = np.concatenate([video.read() for video in split.videos().values()])
    labels = np.concatenate([read_labels(tmp_path, name) for name in split.videos()])
    names, truth = np.unique(labels, return_inverse=True)
    means = np.stack([features[labels == name].mean(0) for name in names])

    noise = features - means[truth]
    assert 0.3 < np.corrcoef(noise[:-1].ravel(), noise[1:].ravel())[0, 1] < 0.8
    nearest = np.linalg.norm(features[:, None] - means, axis=2).argmin(1)
    assert 0.5 < (nearest == truth).mean() < 0.85


@pytest.mark.parametrize("size", [{"videos": 1}, {"classes": 1}, {"frames": 0}, {"videos": 3, "splits": 4}])
def test_invalid_sizes_are_rejected(tmp_path, size):
    with pytest.raises(SfgansError, match="needs at least"):
        write_synthetic(tmp_path, **size)
    assert not read_directory(tmp_path)
