"""What an offline fine-tuning method is."""

from torch import Tensor

from atari_pb.data.batch import Batch
from atari_pb.data.windows import Window
from atari_pb.errors import UserError
from atari_pb.objectives.base import Loss, Objective, Targets
from atari_pb.objectives.losses import classify


class FineTuner(Objective):
    """An objective that learns from one game's demonstrations, and then acts. Its default loss is cloning's."""

    window = Window(actions=1)
    frozen = True
    """The default of its method's `frozen`. Set it to False to train the backbone, or adapters in it."""

    def logits(self, features: Tensor) -> Tensor:
        """A score for each of `parts.actions` actions, from the backbone's maps. The policy takes the highest."""
        raise UserError(f"{type(self).__name__} must define logits(self, features), which scores each action.")

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        return classify(self.logits(batch.features(0)), batch.actions[:, 0])
