import torch
from torch import Tensor

from atari_pb.data.batch import Batch
from atari_pb.models.distributional import of_actions, project
from atari_pb.objectives.base import Loss, Parts, Targets
from atari_pb.objectives.conservative import ConservativeQ
from atari_pb.objectives.losses import conservative_penalty
from atari_pb.specs.fields import Atoms, Interval, Length, NonNegative, Share


class CQLD(ConservativeQ):
    """Distributional conservative Q-learning: p(o, a) is the return distribution of stack o and action a, Q its mean.

    The target m is the target network's greedy distribution at t + n, after an n-step backup and projection on atoms i.
    L = -sum_i m_i log p_i(o_t, a_t) + alpha (log sum_a exp Q(o_t, a) - Q(o_t, a_t))
    """

    support: Tensor

    def __init__(
        self,
        parts: Parts,
        *,
        n_step: Length,
        gamma: Share,
        alpha: NonNegative,
        keep_rate: Share,
        atoms: Atoms,
        support: Interval,
    ) -> None:
        super().__init__(parts, atoms, n_step, gamma, keep_rate)
        self.alpha = alpha
        self.register_buffer("support", torch.linspace(*support, atoms), persistent=False)

    def targets(self, batch: Batch) -> dict[str, Tensor]:
        later = self.later(batch).softmax(2)
        best = self.mask((later * self.support).sum(2), batch.games).argmax(1)
        return {"distribution": project(of_actions(later, best), batch.n_step_return, batch.discount, self.support)}

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        logs, actions = self.now(batch).log_softmax(2), batch.actions[:, 0]
        values = (logs.exp() * self.support).sum(2)
        error = -(targets["distribution"] * of_actions(logs, actions)).sum(1)
        penalty = conservative_penalty(self.mask(values, batch.games), actions)
        return error + self.alpha * penalty, {"error": error, "penalty": penalty, "value": of_actions(values, actions)}
