"""What an objective is, and what the loop gives it."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NotRequired, Self, TypedDict, TypeVar

import torch
from torch import Tensor, nn

from atari_pb.data.batch import Batch, GameIndex
from atari_pb.data.windows import Window
from atari_pb.errors import UserError
from atari_pb.models.backbones import evaluating, feature_shape, local_and_final
from atari_pb.models.necks import build_neck
from atari_pb.models.per_game import PerGameLinear
from atari_pb.specs.protocol import Model
from atari_pb.specs.task import Box, Discrete
from atari_pb.suites import TASKS

ModuleT = TypeVar("ModuleT", bound=nn.Module)
Loss = tuple[Tensor, dict[str, Tensor]]
"""One loss per row, and metrics to log."""


class ParameterGroup(TypedDict):
    params: Iterable[Tensor]
    lr_scale: NotRequired[float]
    weight_decay: NotRequired[float]


class Encoder(nn.Module):
    """A backbone and a neck: from images to latent vectors."""

    def __init__(self, backbone: nn.Module, neck: nn.Module) -> None:
        super().__init__()
        self.backbone, self.neck = backbone, neck

    def forward(self, images: Tensor, games: GameIndex) -> Tensor:
        return self.neck(self.backbone(images), games)


class Parts:
    """The benchmark's standard parts, sized for this study. `backbone` is what is pre-trained or fine-tuned."""

    def __init__(self, backbone: nn.Module, games: Sequence[str], model: Model, fine_tuning: bool = False) -> None:
        self.backbone, self.games, self.model, self._fine_tuning = backbone, tuple(games), model, fine_tuning
        self.observations = TASKS[games[0]].observations
        self.feature_shape = feature_shape(backbone, self.observations)
        self.latent = model.latent

    @property
    def actions(self) -> int:
        """How many actions a head needs: in fine-tuning the game's, and otherwise the most in the suite."""
        actions = self._discrete(self.games[0])
        return actions.count if self._fine_tuning else actions.most

    def action_encoder(self) -> tuple[int, Callable[[Tensor], Tensor]]:
        """A width, and a function from (N, T) actions to (N, T, width): one-hot, or continuous ones as they are."""
        kinds = {TASKS[game].actions for game in self.games}
        if not isinstance(box := next(iter(kinds)), Box):
            return self.actions, lambda actions: (
                actions[..., None] == torch.arange(self.actions, device=actions.device)
            ).float()
        if len(kinds) > 1:
            raise UserError("This objective needs actions of one size, and those of its tasks differ.")
        return box.size, lambda actions: actions

    def _discrete(self, game: str) -> Discrete:
        if not isinstance(actions := TASKS[game].actions, Discrete):
            raise UserError(f"This objective needs discrete actions, and those of {game} are continuous.")
        return actions

    @property
    @torch.no_grad()
    def local_shape(self) -> tuple[int, ...]:
        """(channels, height, width) of the local features that `local_and_final` gives."""
        with evaluating(self.backbone):
            return tuple(local_and_final(self.backbone, torch.zeros(1, *self.observations.shape))[0].shape[1:])

    def neck(self) -> nn.Module:
        """A new neck, from the backbone's map to the latent vector."""
        return build_neck(len(self.games), self.feature_shape, self.model)

    def encoder(self) -> Encoder:
        return Encoder(self.backbone, self.neck())

    def head(self, outputs: int, inputs: int | None = None) -> PerGameLinear:
        """A linear layer per game, by default on the latent vector."""
        return PerGameLinear(len(self.games), inputs or self.latent, outputs, self.model.head_std)

    def action_mask(self) -> "ActionMask":
        return ActionMask([self._discrete(game).count for game in self.games], self.actions)


class ActionMask(nn.Module):
    """Sets to minus infinity those of (N, ..., actions) scores that belong to actions which a row's game lacks."""

    lacking: Tensor

    def __init__(self, counts: Sequence[int], most: int) -> None:
        super().__init__()
        self.register_buffer("lacking", torch.arange(most) >= torch.tensor(counts)[:, None], persistent=False)

    def forward(self, scores: Tensor, games: GameIndex) -> Tensor:
        lacking = self.lacking[games.ids].view(len(scores), *[1] * (scores.dim() - 2), -1)
        return scores.float().masked_fill(lacking, -torch.inf)


@dataclass
class Targets:
    """What `Objective.targets` returned. `targets[name]` has this batch's rows."""

    whole_batch: Mapping[str, Tensor]
    """The rows of the whole step, from every process and micro-batch: the negatives. Index it with `batch.rows`."""
    rows: Tensor

    def __getitem__(self, name: str) -> Tensor:
        return self.whole_batch[name][self.rows]


class Objective(nn.Module):
    """A pre-training objective. Its settings are the keyword-only arguments of `__init__(self, parts, *, ...)`."""

    window = Window()
    keep_rates: Sequence[float] = (0.99, 0.999)
    """The share of a moving average that is kept at each step: at the schedule's start, and at its end."""

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        self.backbone = parts.backbone
        self.moving_averages: list[tuple[nn.Module, nn.Module]] = []

    def moving_average_of(self, module: ModuleT) -> ModuleT:
        """A copy without gradients and in eval mode, which the loop moves towards `module` after each step."""
        average = copy.deepcopy(module).requires_grad_(False).eval()
        self.moving_averages.append((module, average))
        return average

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for _, average in self.moving_averages:
            average.eval()
        return self

    def targets(self, batch: Batch) -> dict[str, Tensor]:
        """Whatever needs no gradient, with one entry per row. Runs before `loss`, in a pass of its own."""
        return {}

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        raise TypeError(f"{type(self).__name__} must define loss(self, batch, targets)")

    def parameter_groups(self) -> list[ParameterGroup]:
        """Each group is `{"params": ...}`, and may add `lr_scale` or `weight_decay`."""
        return [{"params": self.parameters()}]

    def forward(self, batch: Batch, targets: Targets) -> Loss | dict[str, Tensor]:
        return self.loss(batch, targets)


class WholeBatchObjective(Objective):
    """One whose gradient passes through every row of the batch. It has `embed` and `batch_loss` in place of `loss`."""

    def embed(self, batch: Batch) -> dict[str, Tensor]:
        """What the loss needs of each row. A row's entries must not depend on the other rows."""
        raise UserError(f"{type(self).__name__} must define embed(self, batch).")

    def batch_loss(self, embeddings: dict[str, Tensor], targets: Targets) -> Loss:
        """The loss of the whole step, from what `embed` and `targets` gave for all its rows, and metrics to log."""
        raise UserError(f"{type(self).__name__} must define batch_loss(self, embeddings, targets).")

    def forward(self, batch: Batch, targets: Targets) -> dict[str, Tensor]:
        return self.embed(batch)
