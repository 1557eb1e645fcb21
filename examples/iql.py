"""A fine-tuning method that learns from rewards and next states. docs/fine-tuning.md walks through it."""

from torch import Tensor, nn

from atari_pb.objectives import Batch, FineTuner, Loss, Parts, Targets, Window, classify


class IQL(FineTuner):
    """Implicit Q-learning for discrete actions. With Q' the moving average, and the advantage A = Q'(s, a) - V(s):

    L = |expectile - 1(A < 0)| A^2 + (r + discount V(s') - Q(s, a))^2 - min(exp(beta A), 100) log policy(a | s)
    """

    keep_rates = (0.95, 0.95)

    def __init__(self, parts: Parts, *, expectile: float = 0.7, beta: float = 1.0, discount: float = 0.99) -> None:
        super().__init__(parts)
        self.window = Window(stacks=(0, 1), actions=1, n_step=1, gamma=discount)
        self.expectile, self.beta = expectile, beta
        self.policy = nn.Sequential(parts.neck(), parts.head(parts.actions))
        self.q = nn.Sequential(parts.neck(), parts.head(parts.actions))
        self.v = nn.Sequential(parts.neck(), parts.head(1), nn.Flatten(0))
        self.average_q = self.moving_average_of(self.q)

    def logits(self, features: Tensor) -> Tensor:
        return self.policy(features)

    def targets(self, batch: Batch) -> dict[str, Tensor]:
        return {
            "q": self.average_q(batch.features(0)).gather(1, batch.actions)[:, 0],
            "return": batch.n_step_return + batch.discount * self.v(batch.features(1)),
        }

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        advantage = targets["q"] - self.v(features := batch.features(0))
        value = (self.expectile - (advantage < 0).float()).abs() * advantage.square()
        error = (targets["return"] - self.q(features).gather(1, batch.actions)[:, 0]).square()
        cloning, _ = classify(self.logits(features), batch.actions[:, 0])
        weight = (self.beta * advantage.detach()).exp().clamp(max=100)
        return value + error + weight * cloning, {"value": value, "error": error, "weight": weight}
