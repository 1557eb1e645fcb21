"""The training of offline behavioural cloning."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from atari_pb.data.augmentation import Draws, augment, to_device
from atari_pb.data.order import batch_numbers
from atari_pb.data.slice_file import Slice
from atari_pb.data.windows import Window, WindowSampler
from atari_pb.errors import UserError
from atari_pb.models.backbones import feature_shape
from atari_pb.models.torch_seed import seed_torch
from atari_pb.objectives.losses import classify
from atari_pb.progress import Progress
from atari_pb.scenarios.feature_cache import FeatureCache
from atari_pb.scenarios.loop import Trainer
from atari_pb.scenarios.networks import ActionHead, Head
from atari_pb.scenarios.offline_bc import CloningSpec
from atari_pb.seeding import derive_seed, stream
from atari_pb.suites import TASKS, make_env
from atari_pb.training.metrics import Averages, Metrics
from atari_pb.training.optimiser import Optimiser, learning_rate
from atari_pb.training.prefetch import prefetched
from atari_pb.training.resume import State, copy_into, flatten
from atari_pb.training.workspace import Workspace

_REPORTS = 50
_ENCODED_AT_ONCE = 128


class CloningTrainer(Trainer):
    """A fresh neck and head on a backbone, trained to take the demonstrator's actions.

    Its curve has the accuracy on the training batches since the point before.
    """

    def __init__(self, spec: CloningSpec, backbone: nn.Module, slices: Sequence[Slice], workspace: Workspace) -> None:
        self._spec, self._hardware, self._spill_folder = spec, workspace.hardware, workspace.spill_folder
        settings, hardware, task = spec.training, workspace.hardware, TASKS[spec.emulator.game]
        self._cached = spec.frozen and settings.cached_views > 0
        unpack_gb = 0.0 if self._cached else hardware.compute.unpack_gb
        self._sampler = WindowSampler(slices, Window(actions=1), task, unpack_gb=unpack_gb)
        if not len(self._sampler):
            raise UserError(f"{slices[0].path} holds no whole stack of frames. Use more rows.")
        steps = math.ceil(settings.epochs * len(self._sampler) / settings.batch_size)
        super().__init__(settings, steps, derive_seed("cloning", task.name, spec.seed))
        self._shape = feature_shape(backbone, task.observations)
        actions: Any = make_env(spec.emulator, workspace.roms).action_space
        seed_torch(self.seed)
        self.backbone = hardware.to_device(backbone).requires_grad_(not spec.frozen).train(not spec.frozen)
        self.head = hardware.to_device(ActionHead(self._shape, spec.model, actions))
        hardware.compile(self.backbone)
        self._trained = nn.ModuleList([self.head] if spec.frozen else [self.head, self.backbone])
        self._optimiser = Optimiser([{"params": self._trained.parameters()}], settings, hardware)
        self._micro_batch = hardware.micro_batch(self._trained)
        self._cache: FeatureCache | None = None
        self._actions = np.empty(len(self._sampler), np.int64)
        self.metrics = Averages()

    def networks(self) -> tuple[nn.Module, Head]:
        return self.backbone, self.head

    @contextmanager
    def running(self) -> Iterator[None]:
        if self._cached and self.done < self.steps:
            self.fill_cache()
        self._batches = prefetched(self.read, range(self.done, self.steps), self._hardware)
        yield
        self._cache = None

    @torch.no_grad()
    def fill_cache(self) -> None:
        views, count, device = self._spec.training.cached_views, len(self._sampler), self._hardware.device
        self._cache = FeatureCache(count, views, self._shape, self._hardware, self._spill_folder)
        progress = Progress("frames encoded", count)
        for first in range(0, count, _ENCODED_AT_ONCE):
            numbers = np.arange(first, min(first + _ENCODED_AT_ONCE, count))
            windows = self._sampler.gather(numbers)
            self._actions[numbers] = windows.actions[:, 0]
            stacks = to_device(windows.frames, device).flatten(1, -3)
            draws = Draws(("views", self.seed, first), range(len(numbers)), len(numbers), device)
            with self._hardware.autocast():
                features = [
                    self.backbone(augment(stacks, self._spec.augmentation, draws, view)) for view in range(views)
                ]
            self._cache.put(first, torch.stack(features, 1))
            progress.update(first + len(numbers))

    def read(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """The step's actions, with its stacks or, where features are cached, their numbers."""
        numbers = batch_numbers(step, self._spec.training.batch_size, len(self._sampler), self.seed)
        if self._cache is not None:
            return numbers, self._actions[numbers]
        windows = self._sampler.gather(numbers)
        return windows.frames, windows.actions[:, 0]

    def update(self, step: int, inputs: np.ndarray, actions: np.ndarray) -> None:
        settings, device = self._spec.training, self._hardware.device
        seed_torch(self.seed, step)  # for a foreign backbone's dropout
        views = stream("view", self.seed, step).integers(max(1, settings.cached_views), size=len(inputs))
        size = self._micro_batch or len(inputs)
        for start in range(0, len(inputs), size):
            part = slice(start, start + size)
            with self._hardware.autocast():
                if self._cache is not None:
                    features = self._cache.get(inputs[part], views[part])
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
