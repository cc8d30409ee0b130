"""Train the built-in MS-TCN++, or predict with it. Writes ./models/split_K/ and ./results/split_K/."""

import argparse
import math
import sys
import time
from pathlib import Path

import torch
from torch import Tensor

from .dataset import InputError, load_features, read_classes, read_labels, read_videos
from .network import Segmenter, segmentation_loss

LEARNING_RATE = 5e-4
CPUINFO = Path("/proc/cpuinfo")


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--action", choices=["train", "predict"], required=True)
    parser.add_argument("--data", type=Path, required=True, help="a data set in the MS-TCN layout")
    parser.add_argument("--split", required=True)
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--causal", action="store_true", help="train to label a frame from its past alone")
    parser.add_argument("--stride", type=int, default=1, help="train on every n-th frame")
    parser.add_argument("--device", default=None, help="default: CUDA, else MPS, else CPU")
    parser.add_argument("--precision", choices=["auto", "float32"], default="auto", help="of training")
    args = parser.parse_args(argv)
    if min(args.epochs, args.stride) < 1:
        parser.error("--epochs and --stride must be at least 1")
    return args


def choose_device(name: str | None) -> torch.device:
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"This PyTorch cannot use the device {name!r}. Try --device cpu.") from None


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """bfloat16 only where the processor has it: emulated it is far slower, and a GPU would add casts."""
    native = device.type == "cpu" and CPUINFO.exists() and "avx512_bf16" in CPUINFO.read_text()
    return torch.bfloat16 if precision == "auto" and native else torch.float32


def make_optimizer(model: Segmenter) -> torch.optim.Optimizer:
    return torch.optim.Adam(model.parameters(), lr=LEARNING_RATE, fused=True)


def train_step(
    model: Segmenter, optimizer: torch.optim.Optimizer, features: Tensor, labels: Tensor, dtype: torch.dtype
) -> Tensor:
    """Learn from one video. The loss stays on the device, so a GPU is not waited for."""
    loss = segmentation_loss(model(features, dtype), labels)
    optimizer.zero_grad()
    loss.backward()  # type: ignore[no-untyped-call]
    optimizer.step()
    return loss.detach()


def train(args: argparse.Namespace, device: torch.device, model_file: Path) -> None:
    classes = read_classes(args.data)
    videos = read_videos(args.data, "train", args.split)
    truths = [read_labels(args.data, video, classes).to(device) for video in videos]
    dim = load_features(args.data, videos[0], frames=len(truths[0])).shape[1]
    model_file.parent.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(args.seed)
    # Its own generator, so that one seed gives one order of videos whatever the features' size.
    shuffling = torch.Generator().manual_seed(args.seed)
    model = Segmenter(dim, len(classes), args.causal).to(device)
    optimizer = make_optimizer(model)
    dtype = choose_dtype(args.precision, device)
    for epoch in range(1, args.epochs + 1):
        started = time.perf_counter()
        losses = []
        for index in torch.randperm(len(videos), generator=shuffling).tolist():
            features = load_features(args.data, videos[index], dim, frames=len(truths[index]))
            used = slice(0, min(len(features), len(truths[index])), args.stride)
            features = features.to(device, non_blocking=True)
            losses.append(train_step(model, optimizer, features[used], truths[index][used], dtype))
        loss = torch.stack(losses).mean().item()
        if not math.isfinite(loss):
            raise InputError(f"The loss is {loss}. Look for NaN or huge values in {args.data / 'features'}.")
        seconds = time.perf_counter() - started
        print(f"epoch {epoch}/{args.epochs}  loss {loss:.4f}  {seconds:.2f} s", file=sys.stderr)

    settings = {"dim": dim, "classes": classes, "causal": args.causal, "stride": args.stride}
    partial = model_file.with_suffix(".partial")
    torch.save({**settings, "weights": model.state_dict()}, partial)
    partial.replace(model_file)


@torch.no_grad()
def predict(args: argparse.Namespace, device: torch.device, model_file: Path) -> None:
    if not model_file.exists():
        raise InputError(f"{model_file.absolute()} does not exist. Run --action train in this folder first.")
    saved = torch.load(model_file, map_location="cpu", weights_only=True)
    classes, stride = saved["classes"], saved["stride"]
    model = Segmenter(saved["dim"], len(classes), saved["causal"])
    model.load_state_dict(saved["weights"])
    model.to(device).eval()

    separator = "\n" if any(len(label.split()) > 1 for label in classes) else " "
    texts = {}
    for video in read_videos(args.data, "test", args.split):
        features = load_features(args.data, video, saved["dim"])
        logits = model(features[::stride].to(device))[-1].cpu()
        if not logits.isfinite().all():
            raise InputError(f"The features of {video} in {args.data} hold NaN or huge values.")
        ids = logits.argmax(1).repeat_interleave(stride)[: len(features)]
        texts[video] = separator.join(classes[index] for index in ids.tolist())

    # Written last, so that a bad video leaves no mixture of old and new predictions.
    results = Path("results", f"split_{args.split}")
    results.mkdir(parents=True, exist_ok=True)
    for video, text in texts.items():
        (results / video).write_text(f"### Frame level recognition: ###\n{text}\n", encoding="utf-8")


def main(argv: list[str] | None = None) -> None:
    args = parse_arguments(argv)
    action = train if args.action == "train" else predict
    try:
        action(args, choose_device(args.device), Path("models", f"split_{args.split}", "model.pt"))
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
