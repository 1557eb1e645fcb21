"""An objective, its data and its optimiser: everything about one pre-training step."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from atari_pb.data.batch import Batch
from atari_pb.data.order import batch_numbers
from atari_pb.data.slice_file import Slice
from atari_pb.data.windows import Windows, WindowSampler
from atari_pb.errors import UserError
from atari_pb.models.backbones import seeded_backbone
from atari_pb.models.torch_seed import seed_torch
from atari_pb.models.user_code import load_from_file
from atari_pb.objectives.base import Objective, Parts, Targets
from atari_pb.specs.jobs import EncoderSpec
from atari_pb.training.devices import Hardware
from atari_pb.training.metrics import Averages
from atari_pb.training.optimiser import Optimiser, interpolate, learning_rate, move_average
from atari_pb.training.processes import Processes
from atari_pb.training.resume import flatten

Pieces = list[tuple[range, Windows]]
"""One process's micro-batches, each with its rows in the whole batch."""


def build_objective(spec: EncoderSpec, games: Sequence[str], file: Path | None = None) -> Objective:
    module, _, name = spec.objective.rpartition(":")
    kind = getattr(import_module(module), name) if file is None else load_from_file(file, name)
    if not (isinstance(kind, type) and issubclass(kind, Objective)):
        raise UserError(f"{name} in {file} must be a subclass of atari_pb.objectives.Objective.")
    return kind(Parts(seeded_backbone(spec.model.backbone, spec.seed), games, spec.model), **spec.options)


class Learner:
    """The gradient is that of the mean loss over the whole batch, however processes and micro-batches split it."""

    def __init__(
        self,
        spec: EncoderSpec,
        slices: Sequence[Slice],
        hardware: Hardware,
        processes: Processes | None = None,
        file: Path | None = None,
    ) -> None:
        self.spec, self.hardware, self.processes = spec, hardware, processes or Processes()
        settings = spec.training
        games = sorted({piece.game for piece in slices})
        self.objective = hardware.to_device(build_objective(spec, games, file))
        self.sampler = WindowSampler(slices, self.objective.window, games, hardware.compute.unpack_gb)
        if not len(self.sampler):
            raise UserError(f"No episode in the slices is long enough for {self.objective.window}. Use more rows.")
        if settings.batch_size < self.processes.count:
            raise UserError(f"{self.processes.count} processes cannot share a batch of {settings.batch_size}.")
        self.scheduled_steps = self.steps_in(settings.epochs)
        self.steps = min(self.scheduled_steps, self.steps_in(settings.stop_epoch or settings.epochs))
        self.optimiser = Optimiser(
            self.objective.parameter_groups(),
            hardware,
            betas=settings.betas,
            eps=settings.eps,
            clip=settings.clip,
            weight_decay=settings.weight_decay,
        )
        self.metrics = Averages()
        for backbone in self.backbones():
            hardware.compile(backbone)
        self._network: nn.Module = self.objective
        if self.processes.count > 1:
            self._network = nn.parallel.DistributedDataParallel(self.objective)

    def backbones(self) -> list[nn.Module]:
        """The backbone, and its copies in the moving averages."""
        backbone = self.objective.backbone
        return [backbone] + [
            copied
            for source, average in self.objective.moving_averages
            for module, copied in zip(source.modules(), average.modules(), strict=True)
            if module is backbone
        ]

    def steps_in(self, epochs: float) -> int:
        return math.ceil(epochs * len(self.sampler) / self.spec.training.batch_size)

    def read(self, step: int) -> Pieces:
        numbers = batch_numbers(step, self.spec.training.batch_size, len(self.sampler), self.spec.seed)
        return self.cut(self.sampler, numbers, self.processes.share(len(numbers)))

    def cut(self, sampler: WindowSampler, numbers: np.ndarray, rows: range) -> Pieces:
        stacks = self.hardware.compute.micro_batch
        size = max(1, stacks // len(sampler.window.stacks)) if stacks else len(rows)
        parts = (rows[start : start + size] for start in range(0, len(rows), size))
        return [(part, sampler.gather(numbers[part.start : part.stop])) for part in parts]

    def batches(self, pieces: Pieces, key: object, batch_size: int, progress: float) -> list[Batch]:
        return [
            Batch(
                windows,
                self.spec.augmentation,
                key=("pretrain", self.spec.seed, key),
                rows=rows,
                batch_size=batch_size,
                progress=progress,
                device=self.hardware.device,
            )
            for rows, windows in pieces
        ]

    @torch.no_grad()
    def targets(self, batches: Sequence[Batch]) -> dict[str, Tensor]:
        with self.hardware.autocast():
            parts = [self.objective.targets(batch) for batch in batches]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def backward(self, step: int, pieces: Pieces) -> None:
        batch_size = self.spec.training.batch_size
        # An objective that draws from torch's own generator still resumes to the same bits.
        seed_torch("step", self.spec.seed, step, self.processes.rank)
        batches = self.batches(pieces, step, batch_size, step / self.scheduled_steps)
        whole = {name: self.processes.gather(rows, batch_size) for name, rows in self.targets(batches).items()}
        for batch in batches:
            holding_back = self._network is not self.objective and batch is not batches[-1]
            with self._network.no_sync() if holding_back else nullcontext():  # type: ignore[operator]
                with self.hardware.autocast():
                    losses, metrics = self._network(batch, Targets(whole, batch.rows))
                if losses.shape != (len(batch),):
                    raise UserError(f"loss() must give one value per row, not the shape {tuple(losses.shape)}.")
                if not losses.requires_grad:
                    raise UserError("The loss depends on no trainable weight, so nothing can be learnt from it.")
                # DistributedDataParallel divides by the number of processes, so it is multiplied in here.
                self.optimiser.backward(losses.sum() * (self.processes.count / batch_size))
            self.metrics.add({"loss": losses, **metrics}, weight=len(batch))

    def step(self, step: int, pieces: Pieces) -> None:
        self.backward(step, pieces)
        progress = step / self.scheduled_steps
        self.metrics.add({"gradient_norm": self.optimiser.step(learning_rate(self.spec.training, progress))})
        for source, average in self.objective.moving_averages:
            move_average(source, average, interpolate(self.objective.keep_rates, progress))

    def state(self) -> dict[str, Tensor]:
        return flatten(objective=self.objective.state_dict(), optimiser=self.optimiser.state_dict())
