import torch
from torch import Tensor, nn

from atari_pb.objectives import Batch, Loss, Objective, Parts, Targets, Window, info_nce
from atari_pb.objectives.atc_parts import Contraster, compressor, sometimes_shifted
from atari_pb.specs.fields import Few, Length, Maybe, Share, Size


class ResidualATC(Objective):
    """ATC with its authors' head. A sample is `sequence` consecutive anchors, so neighbours in time are negatives.

    Let c_i be anchor i's code, k_i the momentum encoder's code `future` steps later, h an MLP and W a learnt matrix.
    With the logits l_ij = W (c_i + h(c_i)) . k_j, the loss is L_i = -log( exp(l_ii) / sum_j exp(l_ij) ).
    """

    def __init__(
        self,
        parts: Parts,
        *,
        future: Few,
        sequence: Length,
        code: Size,
        hidden: Maybe[Size],
        shift_chance: Share,
        keep_rate: Share,
    ) -> None:
        super().__init__(parts)
        self.window = Window(stacks=tuple(range(sequence + future)))
        self.keep_rates = (keep_rate, keep_rate)
        self.future, self.sequence, self.shift_chance = future, sequence, shift_chance
        self.encoder = nn.Sequential(parts.backbone, compressor(parts, code))
        self.average = self.moving_average_of(self.encoder)
        self.contraster = Contraster(code, hidden, code)

    def _images(self, batch: Batch, first: int, role: str) -> Tensor:
        steps = range(first, first + self.sequence)
        return torch.stack([sometimes_shifted(batch, step, self.shift_chance, role) for step in steps], 1).flatten(0, 1)

    def targets(self, batch: Batch) -> dict[str, Tensor]:
        return {"codes": self.average(self._images(batch, self.future, "positive")).unflatten(0, (len(batch), -1))}

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        predictions = self.contraster(self.encoder(self._images(batch, 0, "anchor")))
        positives = batch.rows[:, None] * self.sequence + torch.arange(self.sequence, device=batch.rows.device)
        losses, metrics = info_nce(predictions, targets.whole_batch["codes"].flatten(0, 1), positives.flatten())
        return losses.view(len(batch), -1).mean(1), metrics
