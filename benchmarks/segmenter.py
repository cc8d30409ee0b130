"""Time a training epoch of the built-in segmenter against a plain nn.Conv1d MS-TCN++.

OMP_NUM_THREADS=1 python benchmarks/segmenter.py [--dim 128] [--frames 1065] [--videos 21] [--device cpu]
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from sfgans.adapters.reference.network import Segmenter
from sfgans.adapters.reference.segmenter import choose_device, choose_dtype, make_optimizer, train_step

CLASS_COUNT = 11
Step = Callable[[Tensor, Tensor], object]


class Dilated(nn.Conv1d):
    def __init__(self, dilation: int, causal: bool) -> None:
        super().__init__(64, 64, 3, dilation=dilation, padding=2 * dilation if causal else dilation)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input)[..., : input.shape[-1]]


class PlainDualLayer(nn.Module):
    def __init__(self, layer: int, causal: bool) -> None:
        super().__init__()
        self.near, self.far = (Dilated(2**power, causal) for power in sorted((layer, 10 - layer)))
        self.fusion = nn.Conv1d(128, 64, 1)

    def forward(self, x: Tensor) -> Tensor:
        fused = self.fusion(torch.cat([self.near(x), self.far(x)], dim=1))
        return x + functional.dropout(fused.relu(), 0.5, self.training)


class PlainLayer(nn.Module):
    def __init__(self, layer: int, causal: bool) -> None:
        super().__init__()
        self.dilated = Dilated(2**layer, causal)
        self.mix = nn.Conv1d(64, 64, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x + functional.dropout(self.mix(self.dilated(x).relu()), 0.5, self.training)


class PlainSegmenter(nn.Module):
    """The network as the paper specifies it: the tests' reference for outputs and gradients."""

    def __init__(self, dim: int, classes: int, causal: bool = False) -> None:
        super().__init__()
        stages: list[tuple[int, list[nn.Module]]] = [(dim, [PlainDualLayer(n, causal) for n in range(11)])]
        stages += [(classes, [PlainLayer(n, causal) for n in range(10)]) for _ in range(3)]
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv1d(inputs, 64, 1), *layers, nn.Conv1d(64, classes, 1)) for inputs, layers in stages
        )

    def forward(self, features: Tensor) -> Tensor:
        """(time, dim) features to (stage, time, class) logits."""
        logits: list[Tensor] = []
        for stage in self.stages:
            logits.append(stage(logits[-1].softmax(1) if logits else features.T[None]))
        return torch.cat(logits).mT


def plain_loss(logits: Tensor, labels: Tensor) -> Tensor:
    terms = []
    for stage in logits:
        log_probabilities = stage.T.log_softmax(0)
        differences = (log_probabilities[:, 1:] - log_probabilities[:, :-1].detach()).abs().clamp(max=4)
        terms.append(functional.cross_entropy(stage, labels) + 0.15 * differences.square().mean().nan_to_num())
    return torch.stack(terms).sum()


def create_plain_trainer(dim: int, device: torch.device) -> Step:
    model = PlainSegmenter(dim, CLASS_COUNT).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-4)

    def run_step(features: Tensor, labels: Tensor) -> None:
        optimizer.zero_grad()
        plain_loss(model(features), labels).backward()  # type: ignore[no-untyped-call]
        optimizer.step()

    return run_step


def create_builtin_trainer(dim: int, device: torch.device, dtype: torch.dtype) -> Step:
    model = Segmenter(dim, CLASS_COUNT).to(device)
    return partial(train_step, model, make_optimizer(model), dtype=dtype)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dim", type=int, default=128)
    parser.add_argument("--frames", type=int, default=1065, help="mean length; the defaults are GTEA's")
    parser.add_argument("--videos", type=int, default=21)
    parser.add_argument("--epochs", type=int, default=3, help="timed, after one to warm up")
    parser.add_argument("--device")
    args = parser.parse_args()

    torch.manual_seed(0)
    device = choose_device(args.device)
    lengths = (args.frames * (0.5 + (torch.arange(args.videos) + 0.5) / args.videos)).int().tolist()
    videos = [(torch.randn(args.dim, frames).T, torch.randint(CLASS_COUNT, (frames,))) for frames in lengths]
    trainers = {"plain Conv1d, torch.float32": create_plain_trainer(args.dim, device)}
    for dtype in dict.fromkeys([torch.float32, choose_dtype("auto", device)]):
        trainers[f"built-in, {dtype}"] = create_builtin_trainer(args.dim, device, dtype)

    seconds: dict[str, list[float]] = {name: [] for name in trainers}
    for _ in range(1 + args.epochs):
        for name, run_step in trainers.items():  # Round-robin, so that machine load affects all equally.
            start_time = time.perf_counter()
            for features, labels in videos:
                run_step(features.to(device), labels.to(device))
            torch.ones(1, device=device).item()  # Synchronises the device.
            seconds[name].append(time.perf_counter() - start_time)

    print(f"{device}, {torch.get_num_threads()} thread(s), {sum(lengths)} frames of D = {args.dim}")
    medians = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    plain = next(iter(medians.values()))
    for name, median in medians.items():
        print(f"{name:30}{median:7.2f} s an epoch{plain / median:6.1f}x")


if __name__ == "__main__":
    main()
