import json

import numpy as np
import pytest

from sfgans_core import SfgansError, fit, load_generator
from sfgans_core.data.layout import read_split
from sfgans_core.data.synthetic import write_synthetic
from sfgans_core.encoding import generator as generator_module
from sfgans_core.model.temporal.network import TemporalNetwork
from sfgans_core.training.inspection import inspect_generator


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_synthetic(tmp_path_factory.mktemp("data"), frames=40, dim=8, splits=2)


@pytest.fixture(scope="module")
def path(root, tmp_path_factory):
    out = tmp_path_factory.mktemp("generator") / "generator.safetensors"
    fit(root, 1, objective="paper", steps=6, out=out)
    return out


def test_the_metrics_equal_those_computed_from_the_encoded_test_videos(root, path, monkeypatch):
    monkeypatch.setattr(TemporalNetwork, "get_chunk_frames", lambda network: 8)
    monkeypatch.setattr(generator_module, "BLOCK_VALUES", 8 * 16)
    split, generator = read_split(root, 1), load_generator(path, "cpu", "float32")
    train, test = ([np.load(root / "features" / f"{name}.npy") for name in part] for part in (split.train, split.test))
    train = np.concatenate(train, axis=1)
    report = inspect_generator(path, root, 1, device="cpu", precision="float32").as_dict()
    assert (report["measured_on"], report["caveats"]) == (list(split.test), [])
    assert list(report["horizons"]) == ["1", "4", "10"]
    for horizon in (1, 4, 10):
        errors = np.concatenate([generator.encode(x, horizon)[:, :-horizon] - x[:, horizon:] for x in test], axis=1)
        changes = np.concatenate([x[:, :-horizon] - x[:, horizon:] for x in test], axis=1)
        summed = np.square(errors * 255 / np.ptp(train)).sum(0)
        metrics = report["horizons"][str(horizon)]
        assert metrics["mse"] == pytest.approx(summed.mean(), rel=1e-4)
        assert metrics["psnr"] == pytest.approx(np.mean(10 * np.log10(255**2 / np.sqrt(summed))), rel=1e-4)
        error, baseline_error = (np.square(differences.T / train.std(1)).sum() for differences in (errors, changes))
        assert metrics["relative_error"] == pytest.approx(error / baseline_error, rel=1e-4)


def test_every_epoch_is_printed_with_its_loss_terms_and_metrics(path):
    inspection = inspect_generator(path)
    rows = [line.split() for line in inspection.describe().splitlines()]
    header = next(row for row in rows if row[:1] == ["epoch"])
    assert {"reconstruction", "laplacian", "frame_adversarial", "sequence_adversarial", "rollout", "ssim"} < {*header}
    table = rows[rows.index(header) + 1 :]
    assert [row[1] for row in table] == ["0", "5", "6"]
    (chosen,) = (row for row in table if row[0].startswith("*"))
    epoch = inspection.info.epochs[inspection.info.chosen_epoch]
    assert float(chosen[header.index("rollout")]) == pytest.approx(epoch["loss/rollout"], rel=1e-4)


def test_metrics_on_leaked_videos_are_flagged(root, path):
    inspection = inspect_generator(path, root, 2)
    assert "has seen 3 of the 3 videos measured" in inspection.describe()
    assert inspection.as_dict()["seen"] == list(read_split(root, 2).test)


def test_an_undefined_metric_is_null(path, tmp_path):
    np.save(tmp_path / "still.npy", np.ones((8, 3)))
    inspection = inspect_generator(path, tmp_path)
    horizons = json.loads(json.dumps(inspection.as_dict(), allow_nan=False))["horizons"]
    assert horizons["1"]["mse"] > 0
    assert horizons["1"]["relative_error"] is horizons["4"]["mse"] is None
    assert inspection.describe().splitlines()[-1].split() == ["10", "-", "-", "-", "-"]


def test_a_split_without_data_and_features_of_another_width_are_rejected(path, tmp_path):
    with pytest.raises(SfgansError, match="--split needs --data"):
        inspect_generator(path, split=1)
    np.save(tmp_path / "wide.npy", np.ones((9, 30)))
    with pytest.raises(SfgansError, match=r"wide\.npy has shape \(9, 30\), but the generator takes"):
        inspect_generator(path, tmp_path)
