"""The networks that fine-tuning puts on a backbone, and acting with them."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from atari_pb.data.augmentation import to_device
from atari_pb.models.necks import build_neck
from atari_pb.models.per_game import PerGameLinear
from atari_pb.models.precision import full_precision
from atari_pb.scenarios.evaluator import Policy
from atari_pb.specs.protocol import Model, Rainbow
from atari_pb.suites.atari.environment import AtariEnv
from atari_pb.training.devices import Hardware


def action_head(shape: tuple[int, int, int], model: Model, actions: int) -> nn.Module:
    return nn.Sequential(build_neck(1, shape, model), PerGameLinear(1, model.latent, actions, model.head_std))


class ReturnHead(nn.Module):
    """From a feature map to log-probabilities of returns, of shape (N, actions, atoms)."""

    support: Tensor

    def __init__(self, shape: tuple[int, int, int], model: Model, actions: int, settings: Rainbow) -> None:
        super().__init__()
        self._dueling = settings.dueling
        self.layers = action_head(shape, model, (actions + settings.dueling) * settings.atoms)
        self.register_buffer("support", torch.linspace(*settings.support, settings.atoms))

    def forward(self, features: Tensor) -> Tensor:
        with full_precision(features):
            logits = self.layers(features.float()).unflatten(1, (-1, len(self.support)))
        if self._dueling:
            value, advantages = logits[:, :1], logits[:, 1:]
            logits = value + advantages - advantages.mean(1, keepdim=True)
        return logits.log_softmax(2)

    def values(self, features: Tensor) -> Tensor:
        return (self(features).exp() * self.support).sum(2)


def best_actions(values: Tensor, allowed: range) -> Tensor:
    return values[:, allowed.start : allowed.stop].argmax(1) + allowed.start


def greedy(score_actions: Callable[[Tensor], Tensor], hardware: Hardware) -> Policy:
    """The policy that takes the best allowed action, given a function from images to scores of actions."""

    @torch.no_grad()
    def policy(stacks: np.ndarray, envs: Sequence[AtariEnv]) -> list[int]:
        with hardware.autocast():
            return best_actions(score_actions(to_device(stacks, hardware.device) / 255), envs[0].actions).tolist()

    return policy
