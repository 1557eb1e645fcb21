import torch
from torch import Tensor, nn

from atari_pb.data.batch import Batch
from atari_pb.data.windows import Window
from atari_pb.models.transformer import Transformer, position_code
from atari_pb.objectives.base import Loss, Objective, Parts, Targets
from atari_pb.objectives.losses import classify
from atari_pb.specs.fields import Few, Heads, Length, NonNegative


class DT(Objective):
    """Decision Transformer: predict each action from K = `steps` steps of (return-to-go R, stack o, action a).

    L = -1/K sum_k log p(a_k | R_1, o_1, a_1, ..., R_k, o_k)
    """

    positions: Tensor

    def __init__(
        self, parts: Parts, *, steps: Length, reward_scale: NonNegative, layers: Few, heads: Heads, mlp_ratio: Few
    ) -> None:
        super().__init__(parts)
        self.window = Window(stacks=tuple(range(steps)), actions=steps, returns_to_go=steps)
        self.reward_scale = reward_scale
        self.encoder = parts.encoder()
        self.return_code = nn.Linear(1, parts.latent)
        self.action_codes = nn.Embedding(parts.actions, parts.latent)
        self.transformer = Transformer(parts.latent, layers, heads, mlp_ratio)
        self.register_buffer("positions", position_code(3 * steps, parts.latent), persistent=False)
        self.head = parts.head(parts.actions)
        self.mask = parts.action_mask()

    def logits(self, batch: Batch) -> Tensor:
        # All steps share one random shift. Separate shifts would look like camera shake.
        states = [self.encoder(batch.view(step, draw="sequence"), batch.games) for step in self.window.stacks]
        returns = self.return_code(batch.returns_to_go[..., None] * self.reward_scale)
        tokens = torch.stack([returns, torch.stack(states, 1), self.action_codes(batch.actions)], 2).flatten(1, 2)
        at_states = self.transformer(tokens + self.positions, causal=True)[:, 1::3]
        return self.mask(self.head(at_states, batch.games), batch.games)

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        return classify(self.logits(batch), batch.actions)
