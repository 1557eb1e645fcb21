"""CQL-D's per-game heads and projection: the target's forward pass, and the network's forward and backward."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from atari_pb.data.batch import GameIndex
from atari_pb.models.distributional import of_actions, project
from atari_pb.models.per_game import PerGameLinear
from benchmarks.measuring import cores, in_new_process, megabytes, side_by_side
from benchmarks.table import Row

GAMES, BATCH, LATENT, ACTIONS, ATOMS = 50, 512, 512, 18, 51


def copied_per_sample(head: PerGameLinear, latents: Tensor, games: GameIndex) -> Tensor:
    weights, biases = (each.index_select(0, games.ids) for each in (head.weight, head.bias))
    return torch.baddbmm(biases, latents[:, None], weights)[:, 0]


def looped_projection(probabilities: Tensor, returns: Tensor, discounts: Tensor, support: Tensor) -> Tensor:
    moved = ((returns[:, None] + discounts[:, None] * support - support[0]) / (support[1] - support[0])).clamp(
        0, ATOMS - 1
    )
    below = moved.floor().clamp(max=ATOMS - 2)
    upper, places = (moved - below) * probabilities, below.long()
    lower, projected = probabilities - upper, torch.zeros_like(probabilities)
    for row in range(len(projected)):
        projected[row].index_add_(0, places[row], lower[row])
        projected[row].index_add_(0, places[row] + 1, upper[row])
    return projected


class Step:
    def __init__(self) -> None:
        torch.manual_seed(0)
        self.head, self.target = (PerGameLinear(GAMES, LATENT, ACTIONS * ATOMS, 0.05) for _ in range(2))
        self.now, self.later = torch.rand(BATCH, LATENT, requires_grad=True), torch.rand(BATCH, LATENT)
        self.games = np.random.default_rng(0).integers(GAMES, size=BATCH)
        self.actions, self.returns = torch.randint(ACTIONS, (BATCH,)), torch.randn(BATCH)

    def gradient(self, plain: bool) -> Tensor:
        apply, projection = (copied_per_sample, looped_projection) if plain else (PerGameLinear.forward, project)
        games, support = GameIndex(self.games, torch.device("cpu")), torch.linspace(-10, 10, ATOMS)
        with torch.no_grad():
            later = apply(self.target, self.later, games).view(BATCH, ACTIONS, ATOMS).softmax(2)
            outcome = of_actions(later, (later @ support).argmax(1))
            target = projection(outcome, self.returns, torch.full((BATCH,), 0.97), support)
        logs = apply(self.head, self.now, games).view(BATCH, ACTIONS, ATOMS).log_softmax(2)
        values = logs.exp() @ support
        penalty = values.logsumexp(1) - of_actions(values, self.actions)
        loss = (0.1 * penalty - (target * of_actions(logs, self.actions)).sum(1)).mean()
        return torch.autograd.grad(loss, [self.head.weight, self.head.bias, self.now])[0]


def extra_megabytes(plain: bool) -> float:
    step = Step()
    before = megabytes("VmRSS")
    step.gradient(plain)
    return megabytes("VmHWM") - before


def measure() -> Iterator[Row]:
    step = Step()
    torch.testing.assert_close(step.gradient(plain=False), step.gradient(plain=True))
    with cores(1):
        ours, theirs = side_by_side(lambda: step.gradient(plain=False), lambda: step.gradient(plain=True))
    yield Row("per-game heads, time", f"{1000 * ours:,.0f} ms", f"{1000 * theirs:,.0f} ms", theirs / ours)
    ours, theirs = (in_new_process(extra_megabytes, plain) for plain in (False, True))
    yield Row("per-game heads, memory", f"{ours:,.0f} MB", f"{theirs:,.0f} MB", theirs / ours)
