"""A fine-tuning method with adapters in the backbone. docs/fine-tuning.md walks through it."""

from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

from atari_pb.objectives import FineTuner, Parts


class LowRank(nn.Module):
    """W + scale B A, where B starts at zero. A convolution's W is flattened to one row for each output."""

    def __init__(self, weight: Tensor, rank: int, scale: float) -> None:
        super().__init__()
        outputs, inputs = weight.flatten(1).shape
        self.down = nn.Parameter(weight.new_empty(rank, inputs).normal_(std=inputs**-0.5))
        self.up, self.scale = nn.Parameter(weight.new_zeros(outputs, rank)), scale

    def forward(self, weight: Tensor) -> Tensor:
        return weight + self.scale * (self.up @ self.down).view(weight.shape)


class LoRA(FineTuner):
    """Behavioural cloning, which is the default loss, with a low-rank update to each of the backbone's matrices."""

    frozen = False

    def __init__(self, parts: Parts, *, rank: int = 4, scale: float = 1.0) -> None:
        super().__init__(parts)
        self.head = nn.Sequential(parts.neck(), parts.head(parts.actions))
        self.backbone.requires_grad_(False).eval()  # eval keeps any BatchNorm's statistics as they are
        for layer in [each for each in self.backbone.modules() if isinstance(each, nn.Conv2d | nn.Linear)]:
            register_parametrization(layer, "weight", LowRank(layer.weight, rank, scale))

    def logits(self, features: Tensor) -> Tensor:
        return self.head(features)
