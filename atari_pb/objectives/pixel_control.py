import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from atari_pb.objectives import Batch, Loss, Objective, Parts, Targets, Window
from atari_pb.objectives.atc_parts import compressor
from atari_pb.specs.fields import Few, Length, Share, Size


class PixelControl(Objective):
    """Predict how much each cell of a frame will change, with dueling Q maps and no bootstrapping.

    Let o_t be the stack, and r_t a 4 x 4 cell's mean absolute change from frame t to t + 1, after cropping `border`.
    L = 1/2 sum over cells of ( Q(o_t, a_t) - sum_{i < horizon} gamma^i r_{t+i} )^2
    """

    def __init__(
        self, parts: Parts, *, code: Size, gamma: Share, horizon: Length, border: Few = 2, deep_decoder: bool = False
    ) -> None:
        super().__init__(parts)
        # With n_step the window may run past the end of a game, and the frames beyond the end are black.
        self.window = Window(stacks=(0, horizon), actions=1, n_step=horizon, gamma=gamma)
        self.observations, self.actions = parts.observations, parts.actions
        self.inside = (slice(border, -border or None),) * 2
        cells = ((side - 2 * border) // 4 for side in parts.observations.shape[1:])
        rows, columns = (math.ceil(count / 2) - 1 - 2 * deep_decoder for count in cells)
        self.network = nn.Sequential(
            parts.backbone, compressor(parts, code), nn.ReLU(),
            nn.Linear(code, 32 * rows * columns), nn.ReLU(), nn.Unflatten(1, (32, rows, columns)),
            *([nn.ConvTranspose2d(32, 32, 3), nn.ReLU()] if deep_decoder else []),
            nn.ConvTranspose2d(32, 1 + parts.actions, 4, 2),
        )  # fmt: skip
        self.mask = parts.action_mask()

    def targets(self, batch: Batch) -> dict[str, Tensor]:
        frames = [
            batch.stack(step)[:, -self.observations.channels :, *self.inside] for step in range(self.window.n_step + 1)
        ]
        total = torch.zeros(frames[0].shape, device=frames[0].device)
        for step, (now, later) in enumerate(pairwise(frames)):
            change = torch.maximum(now, later) - torch.minimum(now, later)
            past_the_end = (batch.discount == 0) & (later.flatten(1).amax(1) == 0)
            total.add_(change * ~past_the_end.view(-1, 1, 1, 1), alpha=self.window.gamma**step / 255)
        return {"returns": F.avg_pool2d(total, 4).mean(1)}

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        maps = self.network(batch.stack(0) / 255).float()
        maps = maps[..., : targets["returns"].shape[1], : targets["returns"].shape[2]]
        value, advantages = maps[:, 0], maps[:, 1:]
        uniform = self.mask(maps.new_zeros(len(batch), self.actions), batch.games).softmax(1)
        taken = batch.actions == torch.arange(self.actions, device=maps.device)
        predicted = value + (advantages * (taken.float() - uniform)[..., None, None]).sum(1)
        return 0.5 * (predicted - targets["returns"]).square().sum((1, 2)), {"return": targets["returns"]}
