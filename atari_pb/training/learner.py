"""Building an objective, and making one pre-training step on its data."""

import copy
import math
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import torch
from torch import Tensor, nn

from atari_pb.data.batch import Batch
from atari_pb.data.order import batch_numbers
from atari_pb.data.slice_file import Slice
from atari_pb.data.windows import WindowSampler
from atari_pb.errors import UserError
from atari_pb.models.backbones import seeded_backbone
from atari_pb.models.behaviour import fingerprint
from atari_pb.models.torch_seed import seed_torch
from atari_pb.objectives.base import Objective, Parts, Targets, WholeBatchObjective
from atari_pb.objectives.finetuner import FineTuner
from atari_pb.specs.jobs import EncoderSpec
from atari_pb.suites import TASKS
from atari_pb.training.devices import Hardware
from atari_pb.training.optimiser import learning_rate
from atari_pb.training.processes import Processes
from atari_pb.training.resume import flatten
from atari_pb.training.updater import Pieces, Updater, joined
from atari_pb.training.whole_batch import accumulate, batch_loss, embedded
from atari_pb.user_code.loading import load_from_file, neighbours_importable


def built_on(backbone: nn.Module, spec: EncoderSpec, games: Sequence[str], code: Path | type | None) -> Objective:
    """Build the spec's objective or fine-tuner directly on this backbone. `code` is a user's file or class."""
    file, base = code if isinstance(code, Path) else None, Objective if spec.frozen is None else FineTuner
    kind = load_from_file(file, spec.objective) if file else code or resolve_name(spec.objective)
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise UserError(f"{spec.objective} in {code} must be a subclass of atari_pb.objectives.{base.__name__}.")
    backbone = backbone.requires_grad_(False).eval() if spec.frozen else backbone.train()
    with neighbours_importable(file):
        return kind(Parts(backbone, games, spec.model, fine_tuning=base is FineTuner), **spec.options)


def build_objective(
    spec: EncoderSpec, games: Sequence[str], file: Path | None = None, start: nn.Module | None = None
) -> Objective:
    """Build the spec's objective. `file` defines a user's objective, and `start` is a user's backbone to copy."""
    observations = TASKS[games[0]].observations
    if start is None:
        backbone = seeded_backbone(spec.model.backbone, observations, spec.seed)
    else:
        backbone = copy.deepcopy(start)
        seed_torch("initial weights beside the backbone", spec.seed)
    before = spec.frozen and fingerprint(backbone, observations)
    objective = built_on(backbone, spec, games, file)
    name, own = type(objective).__name__, objective.backbone
    if spec.frozen is None and _shapes(own) != _shapes(backbone):
        raise UserError(f"{name} replaces self.backbone, and only parts.backbone is kept and scored. Train that one.")
    if before and (own(torch.zeros(1, *observations.shape)).requires_grad or fingerprint(own, observations) != before):
        raise UserError(
            f"{name} changes or trains the backbone, which is frozen. "
            "Write `frozen = False` in the class, or `frozen: false` in the method's settings."
        )
    return objective


def window_needs(file: Path | None, spec: str, game: str) -> set[str]:
    """Return the kinds of data that the objective needs, so that planning can check the data set. `spec` is JSON."""
    return set(build_objective(EncoderSpec.model_validate_json(spec), [game], file).window.needs)


def _shapes(module: nn.Module) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in module.state_dict().items()}


class Learner(Updater):
    """The updater that pre-trains an objective on slices (files of consecutive transitions)."""

    def __init__(
        self,
        spec: EncoderSpec,
        slices: Sequence[Slice],
        hardware: Hardware,
        processes: Processes | None = None,
        file: Path | None = None,
        start: nn.Module | None = None,
    ) -> None:
        self.spec, settings = spec, spec.training
        games = sorted({piece.game for piece in slices})
        self.task = TASKS[games[0]]
        objective = build_objective(spec, games, file, start)
        hardware.choose_memory_format(objective.backbone, self.task.observations, settings.batch_size, learning=True)
        super().__init__(objective, settings, spec.augmentation, hardware, processes)
        self.sampler = WindowSampler(slices, self.objective.window, self.task, games, hardware.compute.unpack_gb)
        if short := self.sampler.games_without_windows():
            raise UserError(
                f"No episode of {', '.join(short)} is long enough for {self.objective.window}. Use more rows."
            )
        if settings.batch_size < self.processes.count:
            raise UserError(f"{self.processes.count} processes cannot share a batch of {settings.batch_size}.")
        self.scheduled_steps = spec.updates or self.steps_in(settings.epochs)
        self.steps = self.scheduled_steps
        if settings.stop_epoch:
            self.steps = min(self.steps, self.steps_in(settings.stop_epoch))
        for backbone in self.backbones():
            hardware.compile(backbone)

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
        parts = self.micro_batches(rows, len(sampler.window.stacks))
        return [(part, sampler.gather(numbers[part.start : part.stop])) for part in parts]

    def batches(self, pieces: Pieces, key: object, batch_size: int, progress: float) -> list[Batch]:
        return self.to_batches(pieces, ("pretrain", self.spec.seed, key), batch_size, progress)

    def backward(self, step: int, pieces: Pieces) -> None:
        batch_size = self.spec.training.batch_size
        # Seeding each step makes resuming exact, even for an objective that uses torch's global generator.
        seed_torch("step", self.spec.seed, step, self.processes.rank)
        batches = self.batches(pieces, step, batch_size, step / self.scheduled_steps)
        accumulate(self, batches, batch_size, (self.spec.seed, step))

    def mean_loss(self, batches: Sequence[Batch]) -> Tensor:
        """The mean loss of a batch that is not shared with other processes."""
        whole = self.targets(batches)
        if isinstance(self.objective, WholeBatchObjective):
            return batch_loss(self.objective, joined([embedded(self, batch, whole) for batch in batches]), whole)[0]
        return torch.cat([self.losses(batch, Targets(whole, batch.rows))[0] for batch in batches]).float().mean()

    def step(self, step: int, pieces: Pieces) -> None:
        self.backward(step, pieces)
        progress = step / self.scheduled_steps
        self.apply(learning_rate(self.spec.training, progress), progress)

    def state(self) -> dict[str, Tensor]:
        return flatten(objective=self.objective.state_dict(), optimiser=self.optimiser.state_dict())
