import torch

from atari_pb.data.batch import Batch
from atari_pb.data.windows import Window
from atari_pb.objectives.base import Loss, Objective, Parts, Targets
from atari_pb.objectives.losses import classify


class IDM(Objective):
    """Inverse dynamics: predict the action between two consecutive stacks. Gradients flow through both stacks.

    With z_t the encoder's output at step t and h a linear head, L = -log softmax(h(z_t, z_{t+1}))[a_t].
    """

    window = Window(stacks=(0, 1), actions=1)

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self.encoder = parts.encoder()
        self.head = parts.head(parts.actions, inputs=2 * parts.latent)
        self.mask = parts.action_mask()

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        pair = torch.cat([self.encoder(batch.view(step), batch.games) for step in (0, 1)], 1)
        return classify(self.mask(self.head(pair, batch.games), batch.games), batch.actions[:, 0])
