from torch import Tensor

from atari_pb.data.batch import Batch
from atari_pb.models.distributional import of_actions
from atari_pb.objectives.base import Loss, Parts, Targets
from atari_pb.objectives.conservative import ConservativeQ
from atari_pb.objectives.losses import conservative_penalty
from atari_pb.specs.fields import Length, NonNegative, Share


class CQLM(ConservativeQ):
    """Conservative Q-learning with a squared error. With stacks o, the target network Q' and the n-step return R:

    L = (Q(o_t, a_t) - R - gamma^n max_a Q'(o_{t+n}, a))^2 + alpha (log sum_a exp Q(o_t, a) - Q(o_t, a_t))
    """

    def __init__(self, parts: Parts, *, n_step: Length, gamma: Share, alpha: NonNegative, keep_rate: Share) -> None:
        super().__init__(parts, 1, n_step, gamma, keep_rate)
        self.alpha = alpha

    def targets(self, batch: Batch) -> dict[str, Tensor]:
        best = self.mask(self.later(batch)[..., 0], batch.games).amax(1)
        return {"value": batch.n_step_return + batch.discount * best}

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        values, actions = self.now(batch)[..., 0], batch.actions[:, 0]
        taken = of_actions(values, actions)
        error = (taken - targets["value"]).square()
        penalty = conservative_penalty(self.mask(values, batch.games), actions)
        return error + self.alpha * penalty, {"error": error, "penalty": penalty, "value": taken}
