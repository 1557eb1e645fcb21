"""Frame differencing and feature centring, for the control baselines `random_motion` and `random_centred`."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from atari_pb.models.backbones import Motion, feature_shape
from atari_pb.specs.jobs import RunSpec
from atari_pb.suites import TASKS


class Centring(nn.Module):
    """Subtracts each feature's mean, and divides all features by one standard deviation."""

    def __init__(self, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.mean, self.std = nn.Buffer(torch.zeros(shape)), nn.Buffer(torch.ones(()))

    def forward(self, features: Tensor) -> Tensor:
        return ((features - self.mean) / self.std).to(features.dtype)

    def fit(self, batches: Iterable[Tensor]) -> None:
        total, squares, count = torch.zeros(()).double(), torch.zeros(()).double(), 0
        for features in (batch.cpu().double() for batch in batches):
            total, squares, count = total + features.sum(0), squares + features.square().sum(0), count + len(features)
        variance = (squares / count - (total / count) ** 2).mean()
        self.mean.copy_(total / count)
        self.std.copy_(variance.sqrt() if variance > 0 else torch.ones(()))


def with_control(spec: RunSpec, backbone: nn.Module) -> nn.Module:
    """Wrap the backbone as the run's control requires. The caller must fit any `Centring` that this appends."""
    observations = TASKS[spec.emulator.game].observations
    if spec.control == "centred":
        return nn.Sequential(backbone, Centring(feature_shape(backbone, observations)))
    if spec.control == "motion" and not any(isinstance(layer, Motion) for layer in backbone.modules()):
        return nn.Sequential(Motion(observations), backbone)
    return backbone
