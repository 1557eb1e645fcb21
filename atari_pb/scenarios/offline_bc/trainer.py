"""The training of offline behavioural cloning."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import nn

from atari_pb.data.augmentation import Draws, augment, to_device
from atari_pb.data.order import batch_numbers
from atari_pb.data.slice_file import Slice
from atari_pb.data.windows import Window, WindowSampler
from atari_pb.errors import UserError
from atari_pb.models.backbones import feature_shape
from atari_pb.models.torch_seed import seed_torch
from atari_pb.objectives.losses import classify
from atari_pb.scenarios.loop import Trainer
from atari_pb.scenarios.networks import ActionHead, Head
from atari_pb.scenarios.offline_bc import CloningSpec
from atari_pb.scenarios.offline_bc.views import Views
from atari_pb.seeding import derive_seed, stream
from atari_pb.suites import TASKS, make_env
from atari_pb.training.metrics import Averages, Metrics
from atari_pb.training.optimiser import Optimiser, learning_rate
from atari_pb.training.prefetch import prefetched
from atari_pb.training.resume import State, copy_into, flatten
from atari_pb.training.workspace import Workspace

_REPORTS = 50


class CloningTrainer(Trainer):
    """A fresh neck and head on a backbone, trained to take the demonstrator's actions.

    Its curve has the accuracy on the training batches since the point before.
    """

    def __init__(
        self,
        spec: CloningSpec,
        backbone: nn.Module,
        slices: Sequence[Slice],
        workspace: Workspace,
        views: Views | None = None,
    ) -> None:
        """`views` are a companion's, to share."""
        self._spec, self._hardware = spec, workspace.hardware
        settings, hardware, task = spec.training, workspace.hardware, TASKS[spec.emulator.game]
        self.views = views or (
            Views(spec, backbone, slices, workspace) if spec.frozen and settings.kept_views else None
        )
        if self.views:
            self._sampler = self.views.sampler
        else:
            self._sampler = WindowSampler(slices, Window(actions=1), task, unpack_gb=hardware.compute.unpack_gb)
        if not len(self._sampler):
            raise UserError(f"{slices[0].path} holds no whole stack of frames. Use more rows.")
        steps = math.ceil(settings.epochs * len(self._sampler) / settings.batch_size)
        super().__init__(settings, steps, derive_seed("cloning", task.name, spec.seed))
        shape = feature_shape(backbone, task.observations)
        actions: Any = make_env(spec.emulator, workspace.roms).action_space
        hardware.choose_memory_format(backbone, task.observations, settings.batch_size, not spec.frozen)
        seed_torch(self.seed)
        self.backbone = hardware.to_device(backbone).requires_grad_(not spec.frozen).train(not spec.frozen)
        self.head = hardware.to_device(ActionHead(shape, spec.model, actions))
        hardware.compile(self.backbone)
        self._trained = nn.ModuleList([self.head] if spec.frozen else [self.head, self.backbone])
        self._optimiser = Optimiser([{"params": self._trained.parameters()}], settings, hardware)
        self._micro_batch = hardware.micro_batch(self._trained)
        self.metrics = Averages()

    def networks(self) -> tuple[nn.Module, Head]:
        return self.backbone, self.head

    @contextmanager
    def running(self) -> Iterator[None]:
        self._batches = prefetched(self.read, range(self.done, self.steps), self._hardware)
        yield
        if self.views:
            self.views.release()

    def read(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """The step's stacks and actions or, where views are encoded beforehand, its samples' numbers for both."""
        numbers = batch_numbers(step, self._spec.training.batch_size, len(self._sampler), self.seed)
        if self.views:
            return numbers, numbers
        windows = self._sampler.gather(numbers)
        return windows.frames, windows.actions[:, 0]

    def update(self, step: int, inputs: np.ndarray, actions: np.ndarray) -> None:
        settings, device = self._spec.training, self._hardware.device
        if self.views:
            self.views.encode_for(step)
            actions = self.views.actions[actions]
        seed_torch(self.seed, step)  # for a foreign backbone's dropout
        views = stream("view", self.seed, step).integers(max(1, settings.cached_views), size=len(inputs))
        size = self._micro_batch or len(inputs)
        for start in range(0, len(inputs), size):
            part = slice(start, start + size)
            with self._hardware.autocast():
                if self.views:
                    features = self.views.get(inputs[part], views[part])
                else:
                    draws = Draws(("clone", self.seed, step), range(len(inputs))[part], len(inputs), device)
                    features = self.backbone(
                        augment(to_device(inputs[part], device).flatten(1, -3), self._spec.augmentation, draws, 0)
                    )
                losses, metrics = classify(self.head(features), to_device(actions[part], device))
            self._optimiser.backward(losses.sum() / len(inputs))
            self.metrics.add({"loss": losses, **metrics}, weight=len(losses))
        self._optimiser.step(learning_rate(settings, step / self.steps))

    def step(self) -> Metrics | None:
        step, batch = next(self._batches)
        self.update(step, *batch)
        self.done += 1
        if self.done % max(1, self.steps // _REPORTS) and self.done < self.steps:
            return None
        metrics = self.metrics.read()
        self.curve.append((self.done, metrics["accuracy"]))
        return metrics

    def state(self) -> State:
        weights = flatten(trained=self._trained.state_dict(), optimiser=self._optimiser.state_dict())
        return State(weights, {"figures": self.metrics.state()})

    def restore(self, state: State) -> None:
        copy_into(self.state().tensors, state.tensors)
        self.metrics.restore(state.values["figures"], self._hardware.device)
