"""The networks that CQL-M and CQL-D share."""

from torch import Tensor, nn

from atari_pb.data.batch import Batch
from atari_pb.data.windows import Window
from atari_pb.models.precision import full_precision
from atari_pb.objectives.base import Objective, Parts


class ConservativeQ(Objective):
    """CQL's base class. `now` (online, at t) and `later` (target network, at t + n) return (N, actions, outputs)."""

    def __init__(self, parts: Parts, outputs: int, n_step: int, gamma: float, keep_rate: float) -> None:
        super().__init__(parts)
        self.window = Window(stacks=(0, n_step), actions=1, n_step=n_step, gamma=gamma)
        self.keep_rates, self.outputs = (keep_rate, keep_rate), outputs
        self.encoder, self.head = parts.encoder(), parts.head(parts.actions * outputs)
        self.average, self.average_head = self.moving_average_of(self.encoder), self.moving_average_of(self.head)
        self.mask = parts.action_mask()

    def now(self, batch: Batch) -> Tensor:
        return self._by_action(self.head, self.encoder(batch.view(0), batch.games), batch)

    def later(self, batch: Batch) -> Tensor:
        return self._by_action(self.average_head, self.average(batch.view(self.window.n_step), batch.games), batch)

    def _by_action(self, head: nn.Module, latents: Tensor, batch: Batch) -> Tensor:
        with full_precision(latents):
            return head(latents.float(), batch.games).unflatten(1, (-1, self.outputs))
