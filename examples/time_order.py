"""An objective of your own, in one file. docs/tutorial.md walks through it."""

import torch
from torch import nn

from atari_pb.objectives import Batch, Loss, Objective, Parts, Targets, Window, classify


class TimeOrder(Objective):
    """Tell how many steps lie between two stacks of one episode.

    With q = g(f(o)) and k uniform on 1 to `longest_gap`:
    L = -log softmax(h(q_t, q_{t+k}))[k]
    """

    # Whatever follows the * can be set in the config.
    def __init__(self, parts: Parts, *, longest_gap: int = 4, hidden: int = 128) -> None:
        super().__init__(parts)
        self.longest_gap = longest_gap
        self.window = Window(stacks=tuple(range(longest_gap + 1)))
        self.encoder = parts.encoder()  # the backbone that is being pre-trained, and the standard neck
        self.mixer = nn.Sequential(nn.Linear(2 * parts.latent, hidden), nn.ReLU())
        self.head = parts.head(longest_gap, inputs=hidden)  # one linear layer per game

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        labels = batch.random.integers("gap", self.longest_gap)  # one per row, the same on every rerun
        now = self.encoder(batch.view(0), batch.games)
        later = self.encoder(batch.view(labels + 1), batch.games)
        return classify(self.head(self.mixer(torch.cat([now, later], 1)), batch.games), labels)
