import math

import torch
from torch import nn
from torch.nn import functional as F

from atari_pb.data.augmentation import as_images
from atari_pb.objectives import Batch, Loss, Objective, Parts, Targets, Window
from atari_pb.objectives.atc_parts import compressor
from atari_pb.specs.fields import Few, NonNegative, Size


def _decoder(code: int, channels: int, *sides: int) -> nn.Module:
    rows, columns = (max(1, math.ceil((side - 28) / 8)) for side in sides)  # n cells decode to 8 n + 28 pixels
    return nn.Sequential(
        nn.Linear(code, 64 * rows * columns), nn.ReLU(), nn.Unflatten(1, (64, rows, columns)),
        nn.ConvTranspose2d(64, 64, 3), nn.ReLU(),
        nn.ConvTranspose2d(64, 32, 4, 2), nn.ReLU(),
        nn.ConvTranspose2d(32, channels, 8, 4),
    )  # fmt: skip


def _deep_decoder(code: int, channels: int, *sides: int) -> nn.Module:
    """Build the decoder that the ATC study uses for DMControl."""
    rows, columns = (max(1, math.ceil((side - 12) / 8)) for side in sides)
    return nn.Sequential(
        nn.Linear(code, 32 * rows * columns), nn.ReLU(), nn.Unflatten(1, (32, rows, columns)),
        nn.ConvTranspose2d(32, 32, 3, 2), nn.ReLU(),
        nn.ConvTranspose2d(32, 32, 3, 2, output_padding=1), nn.ReLU(),
        nn.ConvTranspose2d(32, 32, 3, 2, output_padding=1), nn.ReLU(),
        nn.ConvTranspose2d(32, channels, 3),
    )  # fmt: skip


class TemporalVAE(Objective):
    """A VAE that predicts the stack o' `future` steps later. With `future` = 0, this is a plain VAE.

    The current stack and the actions in between give a mean m and a variance v. With z ~ N(m, v) and the decoder d:
    L = mean over frames of sum over pixels of BCE(d(z), o') + kl_weight KL(N(m, v) || N(0, 1))
    """

    def __init__(
        self, parts: Parts, *, future: Few, code: Size, hidden: Size, kl_weight: NonNegative, deep_decoder: bool = False
    ) -> None:
        super().__init__(parts)
        self.window = Window(stacks=(0, future), actions=future)
        self.future, self.kl_weight = future, kl_weight
        self.encoder = nn.Sequential(parts.backbone, compressor(parts, code), nn.ReLU())
        self.posterior: nn.Module = nn.Linear(code, 2 * code)
        if future:
            width, self.encode_actions = parts.action_encoder()
            inputs = code + future * width
            self.posterior = nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, 2 * code))
        self.decoder = (_deep_decoder if deep_decoder else _decoder)(code, *parts.observations.shape)

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        codes = self.encoder(as_images(batch.stack(0)))
        if self.future:
            codes = torch.cat([codes, self.encode_actions(batch.actions).flatten(1).to(codes.dtype)], 1)
        mean, log_variance = self.posterior(codes).float().chunk(2, 1)
        drawn = mean + (log_variance / 2).exp() * batch.random.normal("latent", mean.shape[1])
        later = as_images(batch.stack(self.future))
        logits = self.decoder(drawn).float()[..., : later.shape[2], : later.shape[3]]
        error = F.binary_cross_entropy_with_logits(logits, later, reduction="none").sum((2, 3)).mean(1)
        divergence = 0.5 * (mean**2 + log_variance.exp() - 1 - log_variance).sum(1)
        return error + self.kl_weight * divergence, {"error": error, "divergence": divergence}
