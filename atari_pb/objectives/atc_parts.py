"""Layers and augmentation shared by the ATC study's objectives."""

import math

import torch
from torch import Tensor, nn

from atari_pb.data.augmentation import as_images
from atari_pb.objectives import Batch, Parts


def compressor(parts: Parts, code: int) -> nn.Module:
    """One linear layer on the flattened feature map."""
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(parts.feature_shape), code))


class Contraster(nn.Module):
    """A residual predictor and a bilinear contrast's matrix W. A code c gives W (c + MLP(c)), or W c if no `hidden`."""

    def __init__(self, inputs: int, hidden: int | None, outputs: int) -> None:
        super().__init__()
        self.predictor = hidden and nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, inputs))
        self.bilinear = nn.Linear(inputs, outputs, bias=False)

    def forward(self, codes: Tensor) -> Tensor:
        return self.bilinear(codes + self.predictor(codes) if self.predictor else codes)


def sometimes_shifted(batch: Batch, step: int, chance: float, role: str) -> Tensor:
    """Return the stack at `step`, augmented with probability `chance`."""
    if chance == 1:
        return batch.view(step, draw=(role, step))
    chosen = batch.random.uniform((role, step, "augmented"), 1, 1, 1) < chance
    return torch.where(chosen, batch.view(step, draw=(role, step)), as_images(batch.stack(step)))
