"""The base classes of objectives, and the parts and targets that the training loop passes to them."""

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
"""One loss per sample, and metrics to log."""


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
    """A factory for the standard networks, sized for this study. `backbone` is the network to be trained."""

    def __init__(self, backbone: nn.Module, games: Sequence[str], model: Model, fine_tuning: bool = False) -> None:
        self.backbone, self.games, self.model, self._fine_tuning = backbone, tuple(games), model, fine_tuning
        self.observations = TASKS[games[0]].observations
        self.feature_shape = feature_shape(backbone, self.observations)
        self.latent = model.latent

    @property
    def actions(self) -> int:
        """The number of actions that a head needs: the game's count in fine-tuning, else the suite's maximum."""
        actions = self._discrete(self.games[0])
        return actions.count if self._fine_tuning else actions.most

    def action_encoder(self) -> tuple[int, Callable[[Tensor], Tensor]]:
        """Return a width and a function from (N, T) actions to (N, T, width). Discrete actions become one-hot."""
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
        """Build a neck, which maps the backbone's feature map to the latent vector."""
        return build_neck(len(self.games), self.feature_shape, self.model)

    def encoder(self) -> Encoder:
        return Encoder(self.backbone, self.neck())

    def head(self, outputs: int, inputs: int | None = None) -> PerGameLinear:
        """A linear layer per game, by default on the latent vector."""
        return PerGameLinear(len(self.games), inputs or self.latent, outputs, self.model.head_std)

    def action_mask(self) -> "ActionMask":
        return ActionMask([self._discrete(game).count for game in self.games], self.actions)


class ActionMask(nn.Module):
    """A mask for (N, ..., actions) scores, which sets actions that a sample's game lacks to minus infinity."""

    lacking: Tensor

    def __init__(self, counts: Sequence[int], most: int) -> None:
        super().__init__()
        self.register_buffer("lacking", torch.arange(most) >= torch.tensor(counts)[:, None], persistent=False)

    def forward(self, scores: Tensor, games: GameIndex) -> Tensor:
        lacking = self.lacking[games.ids].view(len(scores), *[1] * (scores.dim() - 2), -1)
        return scores.float().masked_fill(lacking, -torch.inf)


@dataclass
class Targets:
    """The output of `Objective.targets`. `targets[name]` selects the samples of the current micro-batch."""

    whole_batch: Mapping[str, Tensor]
    """The targets of all processes and micro-batches, for use as negatives. Index them with `batch.rows`."""
    rows: Tensor

    def __getitem__(self, name: str) -> Tensor:
        return self.whole_batch[name][self.rows]


class Objective(nn.Module):
    """A pre-training objective. Its settings are the keyword-only arguments of `__init__(self, parts, *, ...)`."""

    window = Window()
    keep_rates: Sequence[float] = (0.99, 0.999)
    """The decay of the moving averages (the share kept at each step), at the start and end of the schedule."""

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        self.backbone = parts.backbone
        self.moving_averages: list[tuple[nn.Module, nn.Module]] = []

    def moving_average_of(self, module: ModuleT) -> ModuleT:
        """Return a frozen copy of `module` in eval mode, which training updates as the module's moving average."""
        average = copy.deepcopy(module).requires_grad_(False).eval()
        self.moving_averages.append((module, average))
        return average

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for _, average in self.moving_averages:
            average.eval()
        return self

    def targets(self, batch: Batch) -> dict[str, Tensor]:
        """Compute targets that need no gradient, one entry per sample. This runs in its own pass before `loss`."""
        return {}

    def loss(self, batch: Batch, targets: Targets) -> Loss:
        """Return one loss for each sample of the batch, and a dict of metrics to log."""
        raise TypeError(f"{type(self).__name__} must define loss(self, batch, targets)")

    def parameter_groups(self) -> list[ParameterGroup]:
        """Return the optimiser's groups. Each is `{"params": ...}`, with optional `lr_scale` and `weight_decay`."""
        return [{"params": self.parameters()}]

    def forward(self, batch: Batch, targets: Targets) -> Loss | dict[str, Tensor]:
        return self.loss(batch, targets)


class WholeBatchObjective(Objective):
    """An objective whose gradient couples all samples of a batch. Define `embed` and `batch_loss`, not `loss`."""

    def embed(self, batch: Batch) -> dict[str, Tensor]:
        """Compute each sample's embeddings for `batch_loss`. They must not depend on the other samples."""
        raise UserError(f"{type(self).__name__} must define embed(self, batch).")

    def batch_loss(self, embeddings: dict[str, Tensor], targets: Targets) -> Loss:
        """Return the whole batch's loss and metrics, from the outputs of `embed` and `targets` for all samples."""
        raise UserError(f"{type(self).__name__} must define batch_loss(self, embeddings, targets).")

    def forward(self, batch: Batch, targets: Targets) -> dict[str, Tensor]:
        return self.embed(batch)
