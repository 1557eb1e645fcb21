from typing import Annotated

import torch
from torch import Tensor

from atari_pb.data.batch import Batch
from atari_pb.data.windows import Window
from atari_pb.objectives.atc import ATC
from atari_pb.objectives.base import Loss, Parts, Targets
from atari_pb.objectives.losses import classify, similarities
from atari_pb.specs.fields import Few, Length, Pair, Share, above


class R3M(ATC):
    """ATC with one hard negative: the same trajectory's stack `far_future` steps later.

    For sample b, let y_b be the prediction, and q_b and r_b the momentum encoder's positive and hard negative.
    L_b = -log( exp(y_b . q_b) / (sum_c exp(y_b . q_c) + exp(y_b . r_b)) ), where c ranges over the batch.
    """

    def __init__(
        self, parts: Parts, *, future: Few, far_future: Annotated[Length, above("future")], keep_rates: Pair[Share]
    ) -> None:
        super().__init__(parts, future=future, keep_rates=keep_rates)
        self.window = Window(stacks=(0, future, far_future))

    def targets(self, batch: Batch) -> dict[str, Tensor]:
        return super().targets(batch) | {"hard": self.average(batch.view(self.window.stacks[2]), batch.games)}

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        predictions = self.predict(batch).float()
        hard = (predictions * targets["hard"]).sum(1, keepdim=True)
        return classify(torch.cat([similarities(predictions, targets.whole_batch["positive"]), hard], 1), batch.rows)
