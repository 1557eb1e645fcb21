"""The forward and backward passes of one update, independent of where the data comes from."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from atari_pb.data.batch import Batch
from atari_pb.data.windows import Windows
from atari_pb.errors import UserError
from atari_pb.models.backbones import Layers
from atari_pb.models.batch_norm import batch_norms
from atari_pb.objectives.base import Loss, Objective, Targets, WholeBatchObjective
from atari_pb.specs.protocol import Augmentation
from atari_pb.training.devices import Hardware
from atari_pb.training.metrics import Averages
from atari_pb.training.optimiser import AdamSettings, Optimiser, interpolate, move_average
from atari_pb.training.processes import Processes
from atari_pb.training.shared_statistics import SharedStatistics

Pieces = list[tuple[range, Windows]]
"""One process's micro-batches, each with its indices in the whole batch."""


def joined(parts: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def learnable(loss: Tensor) -> Tensor:
    if not loss.requires_grad:
        raise UserError("The loss depends on no trainable weight, so nothing can be learnt from it.")
    return loss


class Updater:
    """Updates an objective with the gradient of the whole batch's mean loss, however the batch is split.

    If the backbone has BatchNorm, there are no micro-batches, and the processes share the batch statistics.
    """

    def __init__(
        self,
        objective: Objective,
        settings: AdamSettings,
        augmentation: Augmentation,
        hardware: Hardware,
        processes: Processes | None = None,
    ) -> None:
        self.objective, self.hardware = hardware.to_device(objective), hardware
        self.processes = processes or Processes()
        self.optimiser = Optimiser(objective.parameter_groups(), settings, hardware)
        self.metrics, self._augmentation = Averages(), augmentation
        self.micro_batch = hardware.micro_batch(objective.backbone)
        self._shares_statistics = self.processes.count > 1 and bool(batch_norms(objective.backbone))
        self._network: nn.Module = objective
        if self.processes.count > 1:
            # User-supplied backbones may keep the weights of removed heads, and batch_loss runs outside forward.
            unused = not isinstance(objective.backbone, Layers) or isinstance(objective, WholeBatchObjective)
            self._network = nn.parallel.DistributedDataParallel(objective, find_unused_parameters=unused)

    def micro_batches(self, rows: range, stacks_per_row: int) -> Iterator[range]:
        size = max(1, self.micro_batch // stacks_per_row) if self.micro_batch else len(rows)
        return (rows[start : start + size] for start in range(0, len(rows), size))

    def to_batches(self, pieces: Pieces, key: tuple[object, ...], batch_size: int, progress: float) -> list[Batch]:
        shared: dict[str, Any] = {"key": key, "batch_size": batch_size, "progress": progress}
        shared |= {"device": self.hardware.device, "backbone": self.objective.backbone}
        return [Batch(windows, self._augmentation, rows=rows, **shared) for rows, windows in pieces]

    def _statistics(self) -> AbstractContextManager[Any]:
        return SharedStatistics() if self._shares_statistics and self.objective.training else nullcontext()

    @torch.no_grad()
    def targets(self, batches: Sequence[Batch]) -> dict[str, Tensor]:
        with self.hardware.autocast(), self._statistics():
            return joined([self.objective.targets(batch) for batch in batches])

    def whole_targets(self, batches: Sequence[Batch], batch_size: int) -> dict[str, Tensor]:
        return {name: self.processes.gather(rows, batch_size) for name, rows in self.targets(batches).items()}

    def forward(self, batch: Batch, targets: Targets) -> Any:
        """Run the objective. Only a pass with gradients goes through DistributedDataParallel."""
        with self.hardware.autocast(), self._statistics():
            return (self._network if torch.is_grad_enabled() else self.objective)(batch, targets)

    def losses(self, batch: Batch, targets: Targets) -> Loss:
        result = self.forward(batch, targets)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise UserError("loss() must return a pair: one loss per row, and a dict of metrics to log.")
        if result[0].shape != (len(batch),):
            raise UserError(f"loss() must give one value per row, not the shape {tuple(result[0].shape)}.")
        if not all(isinstance(each, Tensor) for each in result[1].values()):
            raise UserError("The metrics of loss() must be tensors. Leave out .item() and float().")
        return result[0], result[1]

    def averaging(self, last: bool) -> AbstractContextManager[Any]:
        """A context for a micro-batch's forward and backward pass. Processes average gradients only on the `last`."""
        return nullcontext() if last or self._network is self.objective else self._network.no_sync()  # type: ignore[operator]

    def accumulate(self, batches: Sequence[Batch], batch_size: int) -> None:
        whole = self.whole_targets(batches, batch_size)
        for batch in batches:
            with self.averaging(batch is batches[-1]):
                losses, metrics = self.losses(batch, Targets(whole, batch.rows))
                # DistributedDataParallel divides by the number of processes, so multiply by that number here.
                self.optimiser.backward(learnable(losses).sum() * (self.processes.count / batch_size))
            self.metrics.add({"loss": losses, **metrics}, weight=len(batch))

    def apply(self, lr: float, progress: float) -> None:
        self.metrics.add({"gradient_norm": self.optimiser.step(lr)})
        for source, average in self.objective.moving_averages:
            move_average(source, average, interpolate(self.objective.keep_rates, progress))
