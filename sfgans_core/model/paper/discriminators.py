"""The paper's discriminators: one scores a frame, the other a sequence of 21 frames."""

import torch.nn.functional as F
from torch import Tensor, nn

from .backends.dispatch import select_training_backend
from .generator import create_instance_norm

SLOPE = 0.2
MIN_DIM = 24
"""The smallest `dim` with a non-empty output after three stride-2 and two stride-1 convolutions."""


class Discriminator(nn.Module):
    def __init__(self, frame_count: int) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.Conv1d(frame_count, 64, 4, 2, padding=1), nn.LeakyReLU(SLOPE)]
        for in_channels, out_channels, stride in ((64, 128, 2), (128, 256, 2), (256, 512, 1)):
            conv = nn.Conv1d(in_channels, out_channels, 4, stride, padding=1, bias=False)
            layers += [conv, create_instance_norm(out_channels), nn.LeakyReLU(SLOPE)]
        self.layers = nn.Sequential(*layers, nn.Conv1d(512, 1, 4, padding=1))

    def forward(self, frames: Tensor) -> Tensor:
        """(batch, time, dim) -> a score for each patch of features, (batch, 1, patches). Real is 1."""
        frames = F.pad(frames, (0, max(0, MIN_DIM - frames.shape[-1])))
        backend = select_training_backend(frames.device)
        if backend is None:
            scores: Tensor = self.layers(frames)
            return scores.float()
        first_conv, *convs, last_conv, head = (layer for layer in self.layers if isinstance(layer, nn.Conv1d))
        *norms, last_norm = (layer for layer in self.layers if isinstance(layer, nn.GroupNorm))
        hidden = F.leaky_relu(backend.apply_input_conv(frames, first_conv), SLOPE)
        for conv, norm in zip(convs, norms, strict=True):
            hidden = backend.apply_layer(hidden, conv, norm, SLOPE)
        return backend.apply_output_head(hidden, last_conv, last_norm, SLOPE, head)
