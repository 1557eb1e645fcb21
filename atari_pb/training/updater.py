"""An objective and its optimiser: the passes of one update, whatever its windows come from."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from atari_pb.data.batch import Batch
from atari_pb.data.windows import Windows
from atari_pb.errors import UserError
from atari_pb.objectives.base import Loss, Objective, Targets
from atari_pb.specs.protocol import Augmentation
from atari_pb.training.devices import Hardware
from atari_pb.training.metrics import Averages
from atari_pb.training.optimiser import AdamSettings, Optimiser, interpolate, move_average
from atari_pb.training.processes import Processes

Pieces = list[tuple[range, Windows]]
"""One process's micro-batches, each with its rows in the whole batch."""


class Updater:
    """The gradient is that of the mean loss over the whole batch, however processes and micro-batches split it."""

    def __init__(
        self,
        objective: Objective,
        settings: AdamSettings,
        augmentation: Augmentation,
        hardware: Hardware,
        processes: Processes | None = None,
    ) -> None:
        self.objective, self.hardware, self.processes = (
            hardware.to_device(objective),
            hardware,
            processes or Processes(),
        )
        self.optimiser = Optimiser(objective.parameter_groups(), settings, hardware)
        self.metrics, self._augmentation = Averages(), augmentation
        self._network: nn.Module = objective
        if self.processes.count > 1:
            self._network = nn.parallel.DistributedDataParallel(objective)

    def micro_batches(self, rows: range, stacks_per_row: int) -> Iterator[range]:
        stacks = self.hardware.compute.micro_batch
        size = max(1, stacks // stacks_per_row) if stacks else len(rows)
        return (rows[start : start + size] for start in range(0, len(rows), size))

    def to_batches(self, pieces: Pieces, key: tuple[object, ...], batch_size: int, progress: float) -> list[Batch]:
        device = self.hardware.device
        return [
            Batch(
                windows, self._augmentation, key=key, rows=rows, batch_size=batch_size, progress=progress, device=device
            )
            for rows, windows in pieces
        ]

    @torch.no_grad()
    def targets(self, batches: Sequence[Batch]) -> dict[str, Tensor]:
        with self.hardware.autocast():
            parts = [self.objective.targets(batch) for batch in batches]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def losses(self, batch: Batch, targets: Targets) -> Loss:
        with self.hardware.autocast():
            result = self._network(batch, targets)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise UserError("loss() must return a pair: one loss per row, and a dict of metrics to log.")
        if result[0].shape != (len(batch),):
            raise UserError(f"loss() must give one value per row, not the shape {tuple(result[0].shape)}.")
        return result[0], result[1]

    def accumulate(self, batches: Sequence[Batch], batch_size: int) -> None:
        whole = {name: self.processes.gather(rows, batch_size) for name, rows in self.targets(batches).items()}
        for batch in batches:
            holding_back = self._network is not self.objective and batch is not batches[-1]
            with self._network.no_sync() if holding_back else nullcontext():  # type: ignore[operator]
                losses, metrics = self.losses(batch, Targets(whole, batch.rows))
                if not losses.requires_grad:
                    raise UserError("The loss depends on no trainable weight, so nothing can be learnt from it.")
                # DistributedDataParallel divides by the number of processes, so it is multiplied in here.
                self.optimiser.backward(losses.sum() * (self.processes.count / batch_size))
            self.metrics.add({"loss": losses, **metrics}, weight=len(batch))

    def apply(self, lr: float, progress: float) -> None:
        self.metrics.add({"gradient_norm": self.optimiser.step(lr)})
        for source, average in self.objective.moving_averages:
            move_average(source, average, interpolate(self.objective.keep_rates, progress))
