"""The heads that fine-tuning puts on a backbone, and the policy that combines the two."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from atari_pb.errors import UserError
from atari_pb.models.necks import build_neck
from atari_pb.models.per_game import PerGameLinear
from atari_pb.scenarios.heads import Heads
from atari_pb.seeding import stream
from atari_pb.specs.protocol import Model
from atari_pb.specs.task import Observations
from atari_pb.training.devices import Hardware
from atari_pb.training.frozen import FrozenEncoder


class Head(nn.Module, ABC):
    """The part of a policy that follows the backbone."""

    together: ClassVar[type[Heads] | None] = None
    """The class that batches several heads of this kind, if there is one."""

    @abstractmethod
    def act(self, features: Tensor, rng: np.random.Generator) -> np.ndarray:
        """Return an environment action for each feature map."""

    def act_in(
        self,
        features: Tensor,
        rng: np.random.Generator,
        episodes: np.ndarray,
        last_actions: np.ndarray | None,
        last_rewards: np.ndarray | None,
    ) -> np.ndarray:
        """Like `act`, with the further arguments of a `Policy`. A recurrent head overrides this."""
        return self.act(features, rng)


def sample(log_probs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (log_probs + rng.gumbel(size=log_probs.shape)).argmax(1)


def allowed_actions(space: Discrete) -> range:
    return range(space.start, space.start + space.n)


def best_actions(values: Tensor, allowed: range) -> Tensor:
    return values[:, allowed.start : allowed.stop].argmax(1) + allowed.start


def neck_and_layer(shape: tuple[int, int, int], model: Model, outputs: int) -> nn.Sequential:
    return nn.Sequential(build_neck(1, shape, model), PerGameLinear(1, model.latent, outputs, model.head_std))


class ActionHead(nn.Sequential, Head):
    """A head from a feature map to a logit for each action."""

    together = Heads

    def __init__(self, shape: tuple[int, int, int], model: Model, actions: Discrete) -> None:
        super().__init__(*neck_and_layer(shape, model, allowed_actions(actions).stop))
        self.allowed = allowed_actions(actions)

    def act(self, features: Tensor, rng: np.random.Generator) -> np.ndarray:
        return best_actions(self(features), self.allowed).cpu().numpy()


class NetworkPolicy:
    """A backbone and head as a policy, which maps one uint8 stack to an action, or a batch to a batch of actions."""

    def __init__(
        self, backbone: nn.Module, head: Head, observations: Observations, hardware: Hardware, seed: int
    ) -> None:
        self.encoder = FrozenEncoder(backbone, hardware)
        self.backbone, self.head = backbone, hardware.to_device(head).eval()
        self.observations, self.seed = observations, seed
        self._hardware, self._rng = hardware, stream("play", seed)

    @torch.no_grad()
    def __call__(
        self,
        stacks: np.ndarray,
        episodes: np.ndarray | None = None,
        last_actions: np.ndarray | None = None,
        last_rewards: np.ndarray | None = None,
    ) -> np.ndarray:
        stacks = np.asarray(stacks)
        if stacks.dtype != np.uint8 or stacks.shape[-3:] != self.observations.shape:
            raise UserError(f"The policy takes uint8 stacks of {self.observations}, not {stacks.dtype} {stacks.shape}.")
        if stacks.ndim == 3:
            extras = (None if each is None else np.atleast_1d(each) for each in (episodes, last_actions, last_rewards))
            return self(stacks[None], *extras)[0]
        features = self.encoder.of_stacks(stacks)
        with self._hardware.autocast():
            if episodes is None:
                return self.head.act(features, self._rng)
            return self.head.act_in(features, self._rng, episodes, last_actions, last_rewards)
