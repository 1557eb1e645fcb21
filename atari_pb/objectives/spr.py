import torch
from torch import Tensor, nn

from atari_pb.data.batch import Batch
from atari_pb.data.windows import Window
from atari_pb.objectives.base import Loss, Objective, Parts, Targets
from atari_pb.objectives.losses import info_nce
from atari_pb.specs.fields import Length, Pair, Share


class SPR(Objective):
    """Self-predictive representations: an RNN predicts the next K = `steps` latents from a stack and K actions.

    For sample b, y_bk is the prediction k steps ahead, and q_bk the momentum encoder's output for that step's stack.
    L_b = -1/K sum_k log( exp(y_bk . q_bk) / sum_c sum_j exp(y_bk . q_cj) ), over all samples c and steps j.
    """

    def __init__(self, parts: Parts, *, steps: Length, keep_rates: Pair[Share]) -> None:
        super().__init__(parts)
        self.window = Window(stacks=tuple(range(steps + 1)), actions=steps)
        self.keep_rates, self.actions = keep_rates, parts.actions
        self.encoder = parts.encoder()
        self.average = self.moving_average_of(self.encoder)
        self.action_codes = nn.Embedding(len(parts.games) * parts.actions, parts.actions)
        self.dynamics = nn.RNNCell(parts.actions, parts.latent)
        self.predictor = parts.head(parts.latent)

    def targets(self, batch: Batch) -> dict[str, Tensor]:
        futures = [self.average(batch.view(step), batch.games) for step in self.window.stacks[1:]]
        return {"futures": torch.stack(futures, 1)}

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        return self.prediction_loss(self.encoder(batch.view(0), batch.games), batch, targets)

    def prediction_loss(self, state: Tensor, batch: Batch, targets: Targets) -> Loss:
        states = []
        for code in self.action_codes(batch.games.ids[:, None] * self.actions + batch.actions).unbind(1):
            state = self.dynamics(code, state)
            states.append(state)
        predictions = self.predictor(torch.stack(states, 1), batch.games)
        positives = batch.rows[:, None] * len(states) + torch.arange(len(states), device=state.device)
        return info_nce(predictions, targets.whole_batch["futures"].flatten(0, 1), positives)
