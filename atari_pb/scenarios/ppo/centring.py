"""Mean subtraction for frozen features, whose constant part (the static background) can swamp a short run's signal."""

import torch
from torch import Tensor, nn

from atari_pb.models.necks import build_neck
from atari_pb.specs.protocol import Model


class Centre(nn.Module):
    """A layer that subtracts the running mean of the feature maps passed to `add`."""

    def __init__(self, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.count, self.mean = nn.Buffer(torch.zeros((), dtype=torch.int64)), nn.Buffer(torch.zeros(shape))

    def forward(self, features: Tensor) -> Tensor:
        return features - self.mean

    @torch.no_grad()
    def add(self, features: Tensor) -> None:
        self.count.add_(len(features))
        self.mean.lerp_(features.float().mean(0), len(features) / self.count)


def policy_neck(shape: tuple[int, int, int], model: Model, centred: bool) -> nn.Module:
    neck = build_neck(1, shape, model)
    return nn.Sequential(Centre(shape), neck) if centred else neck
