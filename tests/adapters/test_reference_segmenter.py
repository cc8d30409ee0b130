"""The built-in MS-TCN++, against the plain PyTorch implementation in benchmarks/segmenter.py."""

import copy
import functools
import runpy
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from cli_runner import ROOT
from hypothesis import given
from hypothesis import strategies as st

from sfgans.adapters.reference import layers, segmenter
from sfgans.adapters.reference.network import Segmenter, segmentation_loss
from sfgans_core.data.layout import read_labels, read_split
from sfgans_core.data.synthetic import write_synthetic
from sfgans_core.evaluation.predictions import read_prediction
from sfgans_core.evaluation.scores import score

PLAIN = runpy.run_path(str(ROOT / "benchmarks" / "segmenter.py"))
DIM, CLASSES = 8, 4
CPU = torch.device("cpu")


@functools.cache
def get_network(causal):
    torch.manual_seed(0)
    return Segmenter(DIM, CLASSES, causal).double().eval()


def create_video(frames):
    generator = torch.Generator().manual_seed(frames)
    features = 3 * torch.randn(frames, DIM, dtype=torch.float64, generator=generator)
    return features, torch.randint(CLASSES, (frames,), generator=generator)


def convert_to_plain_keys(tensors, causal):
    """Return the built-in network's weights or gradients `tensors` under the plain network's state-dict keys."""
    order = [2, 1, 0] if causal else [1, 0, 2]
    plain = {}
    for stage, prefix in enumerate(["prediction", "refinements.0", "refinements.1", "refinements.2"]):
        stage_tensors = {name.removeprefix(f"{prefix}."): t for name, t in tensors.items() if name.startswith(prefix)}
        convolutions = {
            "0": (stage_tensors["entry.weight"][None], stage_tensors["entry.bias"]),
            str(len(stage_tensors["dilated"]) + 1): (stage_tensors["exit.weight"][None], stage_tensors["exit.bias"]),
        }
        for layer, (taps, bias) in enumerate(zip(stage_tensors["dilated"], stage_tensors["dilated_bias"], strict=True)):
            if stage:
                convolutions[f"{layer + 1}.dilated"] = taps[order], bias
                convolutions[f"{layer + 1}.mix"] = stage_tensors["mix"][layer][None], stage_tensors["mix_bias"][layer]
            else:
                fusion = torch.cat([*stage_tensors["fusion"][layer]], dim=1)
                convolutions[f"{layer + 1}.near"] = taps[0, order], bias[0]
                convolutions[f"{layer + 1}.far"] = taps[1, order], bias[1]
                convolutions[f"{layer + 1}.fusion"] = fusion[None], stage_tensors["fusion_bias"][layer]
        for name, (weight, bias) in convolutions.items():
            plain[f"stages.{stage}.{name}.weight"] = weight.permute(1, 2, 0)
            plain[f"stages.{stage}.{name}.bias"] = bias
    return plain


def compute_gradients(model, loss):
    names, parameters = zip(*model.named_parameters(), strict=True)
    return dict(zip(names, torch.autograd.grad(loss, parameters), strict=True))


@pytest.mark.parametrize(
    ("frames", "causal", "dropout"),
    [
        *((frames, causal, False) for frames in (1, 2, 40, 64) for causal in (False, True)),
        (33, True, True),
        (1030, False, True),
        (2050, True, False),
    ],
)
def test_outputs_loss_and_gradients_equal_the_plain_network(monkeypatch, frames, causal, dropout):
    model = copy.deepcopy(get_network(causal)).train(dropout)
    with torch.no_grad():
        model.prediction.exit.weight *= 5  # The frame differences must reach the smoothing loss's clamp.
    plain = PLAIN["PlainSegmenter"](DIM, CLASSES, causal).double()
    plain.load_state_dict(convert_to_plain_keys(model.state_dict(), causal))
    features, labels = create_video(frames)

    masks, create_masks = [], layers.dropout_masks

    def record_masks(*arguments):
        masks.extend(new_masks := create_masks(*arguments))
        return new_masks

    def replay_mask(x, *_):
        return x * masks.pop(0)[:frames].T if dropout else x

    monkeypatch.setattr(layers, "dropout_masks", record_masks)
    monkeypatch.setattr(torch.nn.functional, "dropout", replay_mask)
    logits, expected = model(features, torch.float64), plain(features)
    torch.testing.assert_close(logits, expected)
    loss, expected_loss = segmentation_loss(logits, labels), PLAIN["plain_loss"](expected, labels)
    torch.testing.assert_close(loss, expected_loss)
    torch.testing.assert_close(
        convert_to_plain_keys(compute_gradients(model, loss), causal), compute_gradients(plain, expected_loss)
    )


def test_weights_start_in_the_ranges_of_conv1d():
    plain = PLAIN["PlainSegmenter"](DIM, CLASSES)
    weights = convert_to_plain_keys(get_network(False).state_dict(), causal=False)
    for name, module in plain.named_modules():
        if isinstance(module, torch.nn.Conv1d):
            bound = module.weight[0].numel() ** -0.5
            assert weights[f"{name}.weight"].abs().max() == pytest.approx(bound, rel=0.05)
            assert weights[f"{name}.bias"].abs().max() <= bound


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_dropout_keeps_half_of_every_map(device):
    torch.manual_seed(0)
    masks = layers.dropout_masks(2, torch.empty(4000, 64, device=device)).cpu()
    assert masks.unique().tolist() == [0, 2]
    assert (masks.mean(1) - 1).abs().max() < 0.08
    assert (masks[0] == masks[1]).float().mean() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("device", "dtype"), [("cpu", torch.bfloat16), pytest.param("cuda", torch.float32, marks=pytest.mark.gpu)]
)
def test_fast_paths_stay_close_to_float64(device, dtype):
    features, labels = create_video(20)
    results = []
    for model_device, parameter_dtype, compute_dtype in (
        ("cpu", torch.float64, torch.float64),
        (device, torch.float32, dtype),
    ):
        model = copy.deepcopy(get_network(False)).to(model_device, parameter_dtype)
        logits = model(features.to(model_device, parameter_dtype), compute_dtype)
        grads = compute_gradients(model, segmentation_loss(logits, labels.to(model_device)))
        results.append([logits.detach().cpu(), torch.cat([grad.flatten() for grad in grads.values()]).cpu()])
    for exact, fast, tolerance in zip(*results, (0.02, 0.1), strict=True):
        assert (fast - exact).norm() < tolerance * exact.norm()


@pytest.mark.parametrize(
    ("flags", "precision", "dtype"),
    [
        ("avx2 avx512f avx512_bf16", "auto", torch.bfloat16),
        ("avx2 avx512f avx512_bf16", "float32", torch.float32),
        ("avx2 avx512f", "auto", torch.float32),
    ],
)
def test_bfloat16_requires_cpu_support(tmp_path, monkeypatch, flags, precision, dtype):
    (tmp_path / "cpuinfo").write_text(f"flags : {flags}")
    monkeypatch.setattr(segmenter, "CPUINFO", tmp_path / "cpuinfo")
    assert segmenter.choose_dtype(precision, CPU) == dtype


@given(st.integers(2, 150), st.data())
def test_causal_outputs_ignore_later_frames(frames, data):
    prefix_length = data.draw(st.integers(1, frames - 1))
    features, _ = create_video(frames)
    changed = torch.cat([features[:prefix_length], -features[prefix_length:]])
    with torch.no_grad():
        full, other, prefix = (
            get_network(True)(x, torch.float64) for x in (features, changed, features[:prefix_length])
        )
    assert torch.equal(full[:, :prefix_length], other[:, :prefix_length])
    assert not torch.allclose(full[:, prefix_length], other[:, prefix_length])
    torch.testing.assert_close(full[:, :prefix_length], prefix)


@pytest.fixture
def data(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return write_synthetic(tmp_path / "data", videos=4, frames=60, dim=DIM, classes=CLASSES)


def run_segmenter(action, data, *options):
    fixed = ["--action", action, "--data", str(data), "--split", "1", "--epochs", "1", "--device", "cpu"]
    segmenter.main([*fixed, *options])


def train_weights(data, *options):
    run_segmenter("train", data, *options)
    weights = torch.load("models/split_1/model.pt", weights_only=True, map_location="cpu")["weights"]
    return torch.cat([weight.flatten() for weight in weights.values()])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_training_reaches_a_minimum_accuracy(data, capsys, device):
    write_synthetic(data, videos=8, frames=120, dim=DIM, classes=CLASSES)
    run_segmenter("train", data, "--epochs", "20", "--device", device)
    assert len(capsys.readouterr().err.splitlines()) == 20
    run_segmenter("predict", data, "--device", device)
    assert score(data, "results/split_1", 1).acc > 60


def test_the_segmenter_runs_without_sfgans_and_writes_only_its_two_directories(data):
    run_segmenter("train", data)
    arguments = ["--action", "predict", "--data", data, "--split", "1"]
    source_directory = Path(segmenter.__file__).parent
    Path("../standalone").mkdir()
    for name in ("segmenter", "network", "layers", "dataset"):
        Path(f"../standalone/{name}.py").write_bytes((source_directory / f"{name}.py").read_bytes())
    code = (
        "import runpy, sys; sys.path.insert(0, '..'); sys.modules.update(sfgans=None, sfgans_core=None);"
        "runpy.run_module('standalone.segmenter', run_name='__main__')"
    )
    subprocess.run([sys.executable, "-c", code, *arguments], check=True)
    written = sorted(path.as_posix() for path in Path().rglob("*") if path.is_file())
    assert written == ["models/split_1/model.pt", "results/split_1/video_00"]


def test_the_seed_determines_the_weights(data):
    first = train_weights(data, "--seed", "1")
    assert torch.equal(first, train_weights(data, "--seed", "1"))
    assert not torch.equal(first, train_weights(data, "--seed", "2"))


def test_each_epoch_loads_each_training_video_and_no_other(data, monkeypatch):
    loads, load = Counter(), np.load
    monkeypatch.setattr(np, "load", lambda path: loads.update([path.stem]) or load(path))
    run_segmenter("train", data, "--epochs", "3")
    train = read_split(data, 1).train
    assert loads == Counter(3 * train + train[:1])  # The first video is also read for its dimension.


def test_predict_reads_its_settings_from_the_checkpoint_and_needs_no_labels(data):
    run_segmenter("train", data, "--causal", "--stride", "4", "--epochs", "25")
    frames = len(read_labels(data, "video_00"))
    (data / "groundTruth/video_00.txt").unlink()
    (data / "mapping.txt").unlink()
    path = data / "features/video_00.npy"
    features = np.load(path)
    predictions = []
    for factor in (1, -100):
        features[:, 20:] *= factor
        np.save(path, features)
        run_segmenter("predict", data)
        predictions.append(read_prediction(Path("results/split_1/video_00")))
    first, second = predictions
    assert first == [first[frame - frame % 4] for frame in range(frames)]
    assert first[:20] == second[:20]
    assert first != second


def test_unnormalized_files_give_the_same_weights(data):
    clean = train_weights(data)
    for path in [*data.glob("*/video_*")]:
        path.rename(path.with_name(path.name.replace("video_", "take 1.")))
    for path in [*data.rglob("*.txt"), *data.rglob("*.bundle")]:
        text = path.read_text().strip().replace("video_", "take 1.").replace("action_", "action ")
        path.write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    for path in data.glob("features/*.npy"):
        np.save(path, np.pad(np.load(path), [(0, 0), (0, 3)]).astype(">f8"))
    assert torch.allclose(clean, train_weights(data), atol=1e-6)
    run_segmenter("predict", data)
    assert len(read_prediction(Path("results/split_1/take 1.00"))) == len(read_labels(data, "take 1.00")) + 3


def create_array_editor(change):
    return lambda path: np.save(path, change(np.load(path)))


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("features/video_02.npy", Path.unlink, "No such file.*video_02.npy"),
        ("features/video_02.npy", lambda path: path.write_bytes(b""), "video_02.npy is truncated"),
        ("features/video_02.npy", create_array_editor(lambda x: x[:3]), r"video_0.\.npy has shape"),
        ("features/video_02.npy", create_array_editor(lambda x: x.repeat(3, 1)), r"video_02.npy has shape .* labels"),
        ("features/video_02.npy", create_array_editor(lambda x: x * np.nan), "NaN"),
        (
            "groundTruth/video_02.txt",
            lambda path: path.write_text("jump"),
            "video_02.txt has the label 'jump'",
        ),
        ("mapping.txt", lambda path: path.write_text("background"), "an id and a label"),
        ("splits/train.split1.bundle", lambda path: path.write_text("\n"), "train.split1.bundle is empty"),
    ],
)
def test_invalid_data_exits_with_a_message_and_no_model(data, name, corrupt, message):
    corrupt(data / name)
    with pytest.raises(SystemExit, match=message):
        run_segmenter("train", data)
    assert not list(Path().glob("models/*/*"))


def test_invalid_commands_exit_with_a_message(data):
    with pytest.raises(SystemExit, match="Run --action train"):
        run_segmenter("predict", data)
    with pytest.raises(SystemExit, match="cannot use the device 'gpu'"):
        run_segmenter("train", data, "--device", "gpu")
