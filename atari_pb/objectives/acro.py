import torch
from torch import nn

from atari_pb.objectives import Batch, Loss, Objective, Parts, Targets, Window, classify
from atari_pb.specs.fields import Length


class ACRO(Objective):
    """Multi-step inverse dynamics (Islam et al., 2023): predict the first action between two stacks k steps apart.

    With k uniform from 1 to `future`, z_t the encoder's output and h an MLP, L = -log softmax(h(z_t, z_{t+k}))[a_t].
    """

    def __init__(self, parts: Parts, *, future: Length) -> None:
        super().__init__(parts)
        self.window, self.future = Window(stacks=(0, future), actions=1), future
        self.encoder = parts.encoder()
        self.hidden = nn.Sequential(nn.Linear(2 * parts.latent, parts.model.hidden), nn.ReLU())
        self.head = parts.head(parts.actions, inputs=parts.model.hidden)
        self.mask = parts.action_mask()

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        gaps = 1 + batch.random.integers("gap", self.future)
        pair = torch.cat([self.encoder(images, batch.games) for images in (batch.view(0), batch.view(gaps))], 1)
        return classify(self.mask(self.head(self.hidden(pair), batch.games), batch.games), batch.actions[:, 0])
