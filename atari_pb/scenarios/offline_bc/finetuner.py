"""Training and evaluation of a user's `FineTuner`."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from atari_pb.data.augmentation import to_device
from atari_pb.data.batch import Batch
from atari_pb.data.order import batch_numbers
from atari_pb.data.slice_file import Slice
from atari_pb.errors import UserError
from atari_pb.models.backbones import evaluating
from atari_pb.models.torch_seed import seed_torch
from atari_pb.objectives.finetuner import FineTuner
from atari_pb.scenarios.loop import Step
from atari_pb.scenarios.networks import Head, allowed_actions, best_actions
from atari_pb.scenarios.offline_bc import CloningSpec
from atari_pb.scenarios.offline_bc.demonstrations import Demonstrations
from atari_pb.scenarios.offline_bc.trainer import OfflineTrainer, stacks_and_views
from atari_pb.scenarios.offline_bc.views import Views
from atari_pb.specs.jobs import RunSpec
from atari_pb.suites import make_env
from atari_pb.training.devices import Hardware
from atari_pb.training.learner import built_on
from atari_pb.training.metrics import Metrics
from atari_pb.training.optimiser import learning_rate
from atari_pb.training.updater import Updater
from atari_pb.training.whole_batch import accumulate
from atari_pb.training.workspace import Workspace


class _HeadsInTurn(NamedTuple):
    """A substitute for `Heads` that applies several runs' heads one by one to the features of a shared pass."""

    heads: Sequence["FineTunerHead"]
    hardware: Hardware

    def greedy(self, features: Tensor, runs: tuple[int, ...]) -> Tensor:
        with torch.no_grad(), self.hardware.autocast():
            pairs = zip((self.heads[run] for run in runs), features, strict=True)
            return torch.stack([best_actions(head(own), head.allowed) for head, own in pairs])


class FineTunerHead(Head):
    """The run's fine-tuning method, built on this backbone. `code` is the method's file or class."""

    together = cast(Any, _HeadsInTurn)

    def __init__(self, spec: RunSpec, backbone: nn.Module, code: Path | type | None, roms: Path | None = None) -> None:
        super().__init__()
        self.finetuner = cast(FineTuner, built_on(backbone, spec.finetuner_spec(), [spec.emulator.game], code))
        self.allowed = allowed_actions(cast(Any, make_env(spec.emulator, roms).action_space))

    def without_backbone(self) -> nn.Module:
        """Remove the backbone from this head's `state_dict`, since it is saved separately, and return it."""
        vars(self.finetuner)["backbone"] = self.finetuner._modules.pop("backbone")
        return self.finetuner.backbone

    def forward(self, features: Tensor) -> Tensor:
        return self.finetuner.logits(features)

    def act(self, features: Tensor, rng: np.random.Generator) -> np.ndarray:
        return best_actions(self(features), self.allowed).cpu().numpy()


class _LazyBatch(Batch):
    """A batch that reads a stack, or its cached features, only on demand."""

    stacks: Demonstrations
    views: Views | None
    numbers: dict[int, np.ndarray]
    """Maps each step of the window to an array whose row 0 indexes `stacks` and row 1 the feature cache."""

    def _numbers(self, step: Any) -> np.ndarray:
        if step not in self.numbers:
            raise UserError(f"The window has no stack at step {step}. Add that number to its `stacks`.")
        return self.numbers[step]

    def stack(self, step: int | Tensor = 0) -> Tensor:
        return self.stacks.stacks(self.stacks.read(self._numbers(step)[0]))

    def _encoded(self, step: int) -> Tensor:
        if self.views is None:
            return super()._encoded(step)
        place = self.rows.device if self.views.cache.on_device else torch.device("cpu")
        return self.views.cache.get(to_device(self._numbers(step)[1], place))


class FineTunerTrainer(OfflineTrainer):
    """The trainer of a `FineTuner`. It has the same seeds, batches and schedule as BC, but uses an `Updater`."""

    head: FineTunerHead

    def __init__(self, spec: CloningSpec, backbone: nn.Module, slices: Sequence[Slice], workspace: Workspace) -> None:
        super().__init__(spec, slices, workspace)
        seed_torch(self.seed)
        head = FineTunerHead(spec, backbone.cpu(), workspace.finetuner, workspace.roms)  # on the CPU, as in `Trial`
        self.prepare(head.finetuner.backbone, head, head.finetuner.window)
        self._updater = Updater(head.finetuner, spec.training, spec.augmentation, workspace.hardware)
        self._updater.micro_batch = None if spec.frozen else self._updater.micro_batch
        self.optimiser = self._updater.optimiser
        self._labels = self.sampler.gather(np.arange(len(self.sampler)), frames=False)
        head.without_backbone()

    @classmethod
    @contextmanager
    def stepping(cls, trainers: Sequence["FineTunerTrainer"]) -> Iterator[Step]:
        (stacks, views), first = stacks_and_views(trainers), trainers[0]
        first.workspace.hardware.to_device(first.backbone)  # a failed run may have left it on the CPU

        def step() -> list[Metrics | None]:
            if views:  # `Views` counts epochs in stacks, not windows
                views.encode_for(max(run.done for run in trainers) * len(first.stacks) // len(first.sampler))
            batches = ([*run._batches(stacks[place], views, place)] for place, run in enumerate(trainers))
            return [None if run.error else run._update(own) for run, own in zip(trainers, batches, strict=True)]

        yield step

    def _batches(self, stacks: Demonstrations, views: Views | None, place: int) -> Iterator[Batch]:
        """Yield this step's micro-batches. `place` is the run's index among the runs that share `views`."""
        size, steps = self.spec.training.batch_size, self.sampler.window.stacks
        windows = batch_numbers(self.done, size, len(self.sampler), self.seed)
        numbers = {
            step: np.stack([own, views.rows(own, self.view_numbers(self.done))[place] if views else own])
            for step, own in zip(steps, self.places[windows].T, strict=True)
        }
        for rows in self._updater.micro_batches(range(size), len(steps)):
            batch = _LazyBatch(
                self._labels[windows[rows]], self.spec.augmentation,
                key=("clone", self.seed, self.done), rows=rows, batch_size=size, progress=self.done / self.steps,
                device=self.workspace.hardware.device, backbone=self.encoder or self.backbone,
            )  # fmt: skip
            batch.frozen, batch.stacks, batch.views = self.spec.frozen, stacks, views
            batch.numbers = {step: own[:, rows] for step, own in numbers.items()}
            yield batch

    def _update(self, batches: Sequence[Batch]) -> Metrics | None:
        updater, settings, progress = self._updater, self.spec.training, self.done / self.steps
        seed_torch(self.seed, self.done)
        accumulate(updater, batches, settings.batch_size, (self.seed, self.done))
        with updater.hardware.autocast(), evaluating(self.head):
            for batch in batches:
                self.sums[1] += (self.head(batch.features()).argmax(1) == batch.actions[:, 0]).sum()
        updater.apply(learning_rate(settings, progress), progress)
        self.done, self.counted = self.done + 1, self.counted + settings.batch_size
        if not self.is_due_to_report:
            return None
        # Drop non-finite metrics other than the loss: an occasional overflow in half precision must not end the run.
        logged = {name: mean for name, mean in updater.metrics.read().items() if name == "loss" or math.isfinite(mean)}
        accuracy = self.report(self.sums.tolist())["accuracy"]
        self.sums.zero_()
        return {"accuracy": accuracy} | logged
