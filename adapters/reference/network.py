"""MS-TCN++ (Li et al., TPAMI 2020) and its loss. A batch is one video, so tensors are (time, dim)."""

import torch
from torch import Tensor, nn

from .layers import Offsets, Timeline, residual_layers

MAPS = 64
PREDICTION_LAYERS = 11
REFINEMENT_LAYERS = 10
REFINEMENT_STAGES = 3
SMOOTHING_WEIGHT = 0.15
SMOOTHING_LIMIT = 4


def side_taps(dilation: int, causal: bool) -> Offsets:
    """The two frames that a convolution reads besides the present one."""
    return (-dilation, -2 * dilation if causal else dilation)


def initial(*shape: int, fan_in: int) -> nn.Parameter:
    """Drawn as PyTorch draws a convolution's weights and biases."""
    return nn.Parameter(torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5))


class PredictionStage(nn.Module):
    """Dual dilated layers: one dilation doubles with depth while the other halves."""

    def __init__(self, dim: int, classes: int, causal: bool) -> None:
        super().__init__()
        layers = PREDICTION_LAYERS
        dilations = [sorted((2**layer, 2 ** (layers - 1 - layer))) for layer in range(layers)]
        self.offsets = [(0, *side_taps(near, causal), *side_taps(far, causal)) for near, far in dilations]
        self.entry = nn.Linear(dim, MAPS)
        # Axes: layer, near or far convolution, tap, out, in.
        self.dilated = initial(layers, 2, 3, MAPS, MAPS, fan_in=3 * MAPS)
        self.dilated_bias = initial(layers, 2, MAPS, fan_in=3 * MAPS)
        self.fusion = initial(layers, 2, MAPS, MAPS, fan_in=2 * MAPS)
        self.fusion_bias = initial(layers, MAPS, fan_in=2 * MAPS)
        self.exit = nn.Linear(MAPS, classes)

    def forward(self, features: Tensor, timeline: Timeline, dtype: torch.dtype) -> Tensor:
        x = self.entry(features)
        x = residual_layers(x, timeline, self.offsets, self.folded(dtype), dropout=self.training, dtype=dtype)
        logits: Tensor = self.exit(x)
        return logits

    def folded(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Both convolutions and their fusion are linear, so each layer is one convolution of five taps."""
        taps = self.fusion.to(dtype)[:, :, None] @ self.dilated.to(dtype)
        centres, sides = torch.split(taps, [1, 2], dim=2)
        weight = torch.cat([centres[:, 0] + centres[:, 1], sides.flatten(1, 2)], dim=1)
        return weight, self.fusion_bias + (self.fusion @ self.dilated_bias[..., None]).sum((1, 3))


class RefinementStage(nn.Module):
    """Dilated residual layers over the previous stage's probabilities."""

    def __init__(self, classes: int, causal: bool) -> None:
        super().__init__()
        layers = REFINEMENT_LAYERS
        self.offsets = [(0, *side_taps(2**layer, causal)) for layer in range(layers)]
        self.entry = nn.Linear(classes, MAPS)
        # Axes: layer, tap, out, in.
        self.dilated = initial(layers, 3, MAPS, MAPS, fan_in=3 * MAPS)
        self.dilated_bias = initial(layers, MAPS, fan_in=3 * MAPS)
        self.mix = initial(layers, MAPS, MAPS, fan_in=MAPS)
        self.mix_bias = initial(layers, MAPS, fan_in=MAPS)
        self.exit = nn.Linear(MAPS, classes)

    def forward(self, probabilities: Tensor, timeline: Timeline, dtype: torch.dtype) -> Tensor:
        x = self.entry(probabilities)
        parameters = self.dilated, self.dilated_bias, self.mix, self.mix_bias
        x = residual_layers(x, timeline, self.offsets, parameters, dropout=self.training, dtype=dtype)
        logits: Tensor = self.exit(x)
        return logits


class Segmenter(nn.Module):
    def __init__(self, dim: int, classes: int, causal: bool = False) -> None:
        super().__init__()
        self.prediction = PredictionStage(dim, classes, causal)
        self.refinements = nn.ModuleList(RefinementStage(classes, causal) for _ in range(REFINEMENT_STAGES))

    def forward(self, features: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """(time, dim) features to (stage, time, class) logits. Only the residual layers run in `dtype`."""
        timeline = Timeline(len(features), features.device)
        logits = [self.prediction(features, timeline, dtype)]
        for stage in self.refinements:
            # A softmax is several times slower along a short last axis, here and in the loss.
            logits.append(stage(logits[-1].T.softmax(0).T, timeline, dtype))
        return torch.stack(logits)


def segmentation_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy plus the truncated smoothing loss, summed over the stages."""
    stages, frames, classes = logits.shape
    log_probabilities = logits.mT.contiguous().log_softmax(1)
    cross_entropy = nn.functional.nll_loss(log_probabilities, labels.expand(stages, frames))
    jumps = log_probabilities[..., 1:] - log_probabilities.detach()[..., :-1]
    smoothing = jumps.square().clamp_max(SMOOTHING_LIMIT**2).sum() / (max(frames - 1, 1) * classes)
    return stages * cross_entropy + SMOOTHING_WEIGHT * smoothing
