import math

import torch
from torch import nn

from atari_pb.objectives import Batch, Loss, Objective, Parts, Targets, Window, classify
from atari_pb.objectives.atc_parts import sometimes_shifted
from atari_pb.specs.fields import Length, NonNegative, Share, Size


class Inverse(Objective):
    """The ATC study's inverse model: predict all actions between two stacks from their whole feature maps.

    Let p_i be the distribution that an MLP predicts for the action a_{t+i}, where i < `future`, and H the entropy.
    L = mean_i ( -log p_i[a_{t+i}] - entropy_weight H(p_i) )
    """

    def __init__(
        self, parts: Parts, *, future: Length, hidden: Size, entropy_weight: NonNegative, shift_chance: Share
    ) -> None:
        super().__init__(parts)
        self.window = Window(stacks=(0, future), actions=future)
        self.entropy_weight, self.shift_chance = entropy_weight, shift_chance
        inputs = 2 * math.prod(parts.feature_shape)
        self.head = nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, future * parts.actions))
        self.mask = parts.action_mask()

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        ends = [sometimes_shifted(batch, step, self.shift_chance, "end") for step in self.window.stacks]
        pair = torch.cat([self.backbone(images).flatten(1) for images in ends], 1)
        logits = self.mask(self.head(pair).unflatten(1, (self.window.actions, -1)), batch.games)
        errors, metrics = classify(logits, batch.actions)
        logs = logits.log_softmax(2)
        entropy = -(logs.exp() * logs.masked_fill(logs.isinf(), 0)).sum(2).mean(1)
        return errors - self.entropy_weight * entropy, metrics | {"entropy": entropy}
