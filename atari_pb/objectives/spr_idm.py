import torch

from atari_pb.data.batch import Batch
from atari_pb.objectives.base import Loss, Parts, Targets
from atari_pb.objectives.losses import classify
from atari_pb.objectives.spr import SPR
from atari_pb.specs.fields import Length, Pair, Share


class SPRIDM(SPR):
    """The sum of SPR's loss and IDM's loss, where IDM's loss is averaged over the window's `steps` transitions."""

    def __init__(self, parts: Parts, *, steps: Length, keep_rates: Pair[Share]) -> None:
        super().__init__(parts, steps=steps, keep_rates=keep_rates)
        self.inverse = parts.head(parts.actions, inputs=2 * parts.latent)
        self.mask = parts.action_mask()

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        views = (batch.view(step, draw=("online", step)) for step in self.window.stacks)
        latents = torch.stack([self.encoder(view, batch.games) for view in views], 1)
        forward, forward_metrics = self.prediction_loss(latents[:, 0], batch, targets)
        logits = self.inverse(torch.cat([latents[:, :-1], latents[:, 1:]], 2), batch.games)
        inverse, inverse_metrics = classify(self.mask(logits, batch.games), batch.actions)
        return forward + inverse, {
            "spr": forward,
            "idm": inverse,
            "spr_accuracy": forward_metrics["accuracy"],
            "idm_accuracy": inverse_metrics["accuracy"],
        }
