"""The base class of offline fine-tuning methods."""

from torch import Tensor

from atari_pb.data.batch import Batch
from atari_pb.data.windows import Window
from atari_pb.errors import UserError
from atari_pb.objectives.base import Loss, Objective, Targets
from atari_pb.objectives.losses import classify


class FineTuner(Objective):
    """An objective that trains a policy on one game's demonstrations. The default loss is behavioural cloning."""

    window = Window(actions=1)
    frozen = True
    """The default for the method's `frozen` setting. Set it to False to train the backbone, or adapters in it."""

    def logits(self, features: Tensor) -> Tensor:
        """Score each of `parts.actions` actions from the backbone's feature maps. The policy acts greedily."""
        raise UserError(f"{type(self).__name__} must define logits(self, features), which scores each action.")

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        return classify(self.logits(batch.features(0)), batch.actions[:, 0])
