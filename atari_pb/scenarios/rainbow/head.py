"""Rainbow's head."""

from collections.abc import Sequence

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from atari_pb.models.precision import full_precision
from atari_pb.scenarios.heads import Heads, neck_and_layer_of_runs
from atari_pb.scenarios.networks import Head, allowed_actions, best_actions, neck_and_layer
from atari_pb.scenarios.rainbow import Rainbow
from atari_pb.specs.protocol import Model
from atari_pb.training.devices import Hardware


class ReturnHeads(Heads):
    """The `ReturnHead` of several runs as one batched network. `values` gives the expected returns."""

    def __init__(self, heads: Sequence["ReturnHead"], hardware: Hardware) -> None:
        super().__init__(heads, hardware)
        self.support, self._dueling = heads[0].support, heads[0].dueling

    def _log_probs(self, features: Tensor, weights: Sequence[Tensor], padding: Tensor) -> Tensor:
        with full_precision(features):
            logits = neck_and_layer_of_runs(weights, features.float()).unflatten(2, (-1, len(self.support)))
        if self._dueling:
            value, advantages, counted = logits[:, :, :1], logits[:, :, 1:], ~padding[..., None]
            mean = (advantages * counted).sum(2, keepdim=True) / counted.sum(2, keepdim=True)
            logits = value - mean + advantages
        return logits.log_softmax(3)

    def forward(self, features: Tensor) -> Tensor:
        return self._log_probs(features, list(self.weights), self.padding)

    def values(self, features: Tensor, weights: Sequence[Tensor], padding: Tensor) -> Tensor:
        return (self._log_probs(features, weights, padding).exp() * self.support).sum(3)


class ReturnHead(Head):
    """A head from a feature map to log-probabilities of returns, of shape (N, actions, atoms)."""

    support: Tensor
    together = ReturnHeads

    def __init__(self, shape: tuple[int, int, int], model: Model, actions: Discrete, settings: Rainbow) -> None:
        super().__init__()
        self.dueling, self.allowed = settings.dueling, allowed_actions(actions)
        self.layers = neck_and_layer(shape, model, (self.allowed.stop + settings.dueling) * settings.atoms)
        self.register_buffer("support", torch.linspace(*settings.support, settings.atoms))

    def forward(self, features: Tensor) -> Tensor:
        with full_precision(features):
            logits = self.layers(features.float()).unflatten(1, (-1, len(self.support)))
        if self.dueling:
            value, advantages = logits[:, :1], logits[:, 1:]
            logits = value + advantages - advantages.mean(1, keepdim=True)
        return logits.log_softmax(2)

    def values(self, features: Tensor) -> Tensor:
        return (self(features).exp() * self.support).sum(2)

    def act(self, features: Tensor, rng: np.random.Generator) -> np.ndarray:
        return best_actions(self.values(features), self.allowed).cpu().numpy()
