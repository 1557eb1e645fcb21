from typing import Annotated

import torch
from pydantic import Field
from torch import nn
from torch.nn import functional as F

from atari_pb.objectives import Batch, Loss, Objective, Parts, Targets, Window, classify, full_precision
from atari_pb.objectives.atc_parts import compressor, sometimes_shifted
from atari_pb.specs.fields import Length, Positive, Share


class EpisodeContrast(Objective):
    """A temporal contrast whose negatives are all from the anchor's episode, so that the background cannot solve it.

    A sample is `sequence` stacks, `future` steps apart. Let c_i be stack i's code minus the sample's mean code, and
    l_ij = cos(W c_i, c_j) / temperature. Then L = mean_i -log( exp(l_{i,i+1}) / sum_{j != i} exp(l_ij) ).
    """

    def __init__(
        self,
        parts: Parts,
        *,
        future: Length,
        sequence: Annotated[Length, Field(ge=3)],
        temperature: Annotated[Positive, Field(le=1)],
        shift_chance: Share,
    ) -> None:
        super().__init__(parts)
        self.window = Window(stacks=tuple(range(0, sequence * future, future)))
        self.temperature, self.shift_chance = temperature, shift_chance
        self.compressor = compressor(parts, parts.latent)
        self.predictor = nn.Linear(parts.latent, parts.latent, bias=False)

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        images = torch.stack([sometimes_shifted(batch, t, self.shift_chance, "stack") for t in self.window.stacks], 1)
        codes = self.compressor(self.backbone(images.flatten(0, 1))).unflatten(0, images.shape[:2]).float()
        codes, places = codes - codes.mean(1, keepdim=True), torch.arange(codes.shape[1], device=codes.device)
        with full_precision(codes):
            cosines = F.normalize(self.predictor(codes[:, :-1]), dim=2) @ F.normalize(codes, dim=2).mT
        logits = (cosines / self.temperature).masked_fill(places[:-1, None] == places, -torch.inf)
        return classify(logits, places[1:].expand(len(batch), -1))
