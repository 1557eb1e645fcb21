from torch import Tensor

from atari_pb.data.batch import Batch
from atari_pb.objectives.base import Loss, Objective, Parts, Targets
from atari_pb.objectives.losses import info_nce
from atari_pb.specs.fields import Pair, Share


class CURL(Objective):
    """CURL: contrastive learning between two augmented views of the same stack.

    For sample b, y_b is the prediction from one view, and q_b the momentum encoder's output for the other view.
    L_b = -log( exp(y_b . q_b) / sum_c exp(y_b . q_c) ), where c ranges over the batch.
    """

    def __init__(self, parts: Parts, *, keep_rates: Pair[Share]) -> None:
        super().__init__(parts)
        self.keep_rates = keep_rates
        self.encoder = parts.encoder()
        self.average = self.moving_average_of(self.encoder)
        self.predictor = parts.head(parts.latent)

    def predict(self, batch: Batch) -> Tensor:
        return self.predictor(self.encoder(batch.view(0), batch.games), batch.games)

    def targets(self, batch: Batch) -> dict[str, Tensor]:
        return {"positive": self.average(batch.view(0, draw="second view"), batch.games)}

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        return info_nce(self.predict(batch), targets.whole_batch["positive"], batch.rows)
