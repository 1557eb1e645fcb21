"""Offline behavioural cloning of one game."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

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
from atari_pb.scenarios.networks import action_head
from atari_pb.seeding import derive_seed, stream
from atari_pb.specs.jobs import CloningSpec
from atari_pb.suites.atari.games import GAMES
from atari_pb.training.devices import Hardware
from atari_pb.training.metrics import Averages, Board, require_finite
from atari_pb.training.optimiser import Optimiser, learning_rate
from atari_pb.training.prefetch import prefetched
from atari_pb.training.resume import Resume, State, copy_into, flatten

_REPORTS = 50
_ENCODED_AT_ONCE = 128


class Cloner:
    """A fresh neck and head on a backbone, trained to take the demonstrator's actions."""

    def __init__(self, backbone: nn.Module, spec: CloningSpec, slices: Sequence[Slice], hardware: Hardware) -> None:
        self._spec, self._hardware = spec, hardware
        settings = spec.training
        self._cached = spec.frozen and settings.cached_views > 0
        unpack_gb = 0.0 if self._cached else hardware.compute.unpack_gb
        self._sampler = WindowSampler(slices, Window(actions=1), unpack_gb=unpack_gb)
        if not len(self._sampler):
            raise UserError(f"{slices[0].path} holds no whole stack of frames. Use more rows.")
        self._seed = derive_seed("cloning", spec.emulator.game, spec.seed)
        self._shape = feature_shape(backbone)
        seed_torch(self._seed)
        self.backbone = hardware.to_device(backbone).requires_grad_(not spec.frozen).train(not spec.frozen)
        self.head = hardware.to_device(action_head(self._shape, spec.model, GAMES[spec.emulator.game].actions.count))
        hardware.compile(self.backbone)
        self._trained = nn.ModuleList([self.head] if spec.frozen else [self.head, self.backbone])
        self._optimiser = Optimiser(
            [{"params": self._trained.parameters()}],
            hardware,
            betas=settings.betas,
            eps=settings.eps,
            clip=settings.clip,
            weight_decay=settings.weight_decay,
        )
        self.steps = math.ceil(settings.epochs * len(self._sampler) / settings.batch_size)
        self._cache: FeatureCache | None = None
        self._actions = np.empty(len(self._sampler), np.int64)
        self.metrics = Averages()

    def logits(self, images: Tensor) -> Tensor:
        return self.head(self.backbone(images))

    @torch.no_grad()
    def fill_cache(self, spill_folder: Path | None = None) -> None:
        views, count, device = self._spec.training.cached_views, len(self._sampler), self._hardware.device
        self._cache = FeatureCache(count, views, self._shape, self._hardware, spill_folder)
        progress = Progress("frames encoded", count)
        for first in range(0, count, _ENCODED_AT_ONCE):
            numbers = np.arange(first, min(first + _ENCODED_AT_ONCE, count))
            windows = self._sampler.gather(numbers)
            self._actions[numbers] = windows.actions[:, 0]
            stacks = to_device(windows.frames, device)
            draws = Draws(("views", self._seed, first), range(len(numbers)), len(numbers), device)
            with self._hardware.autocast():
                features = [
                    self.backbone(augment(stacks, self._spec.augmentation, draws, view)) for view in range(views)
                ]
            self._cache.put(first, torch.stack(features, 1))
            progress.update(first + len(numbers))

    def read(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """The step's actions, with its stacks or, where features are cached, their numbers."""
        numbers = batch_numbers(step, self._spec.training.batch_size, len(self._sampler), self._seed)
        if self._cache is not None:
            return numbers, self._actions[numbers]
        windows = self._sampler.gather(numbers)
        return windows.frames, windows.actions[:, 0]

    def step(self, step: int, inputs: np.ndarray, actions: np.ndarray) -> None:
        settings, device = self._spec.training, self._hardware.device
        seed_torch(self._seed, step)  # for a foreign backbone's dropout
        views = stream("view", self._seed, step).integers(max(1, settings.cached_views), size=len(inputs))
        size = self._hardware.compute.micro_batch or len(inputs)
        for start in range(0, len(inputs), size):
            part = slice(start, start + size)
            with self._hardware.autocast():
                if self._cache is not None:
                    features = self._cache.get(inputs[part], views[part])
                else:
                    draws = Draws(("clone", self._seed, step), range(len(inputs))[part], len(inputs), device)
                    features = self.backbone(
                        augment(to_device(inputs[part], device), self._spec.augmentation, draws, 0)
                    )
                losses, metrics = classify(self.head(features), to_device(actions[part], device))
            self._optimiser.backward(losses.sum() / len(inputs))
            self.metrics.add({"loss": losses, **metrics}, weight=len(losses))
        self._optimiser.step(learning_rate(settings, step / self.steps))

    def train(
        self, resume: Resume | None = None, board: Board | None = None, spill_folder: Path | None = None
    ) -> list[tuple[int, float]]:
        """Returns the learning curve: steps, and the accuracy on the training batches since the one before."""
        resume, board = resume or Resume(), board or Board()
        weights = flatten(trained=self._trained.state_dict(), optimiser=self._optimiser.state_dict())
        done = 0
        curve: list[tuple[int, float]] = []
        if saved := resume.load():
            copy_into(weights, saved[0])
            done, curve = saved[1]["step"], list(map(tuple, saved[1]["curve"]))
            self.metrics.restore(saved[1]["figures"], self._hardware.device)
        if self._cached and done < self.steps:
            self.fill_cache(spill_folder)

        def state() -> State:
            return weights, {"step": done, "curve": curve, "figures": self.metrics.state()}

        progress = Progress("steps", self.steps, done)
        report_every = max(1, self.steps // _REPORTS)
        with resume:
            for step, batch in prefetched(self.read, range(done, self.steps), self._hardware):
                self.step(step, *batch)
                done = step + 1
                if done % report_every == 0 or done == self.steps:
                    metrics = self.metrics.read()
                    require_finite(metrics["loss"], max(1, done - report_every + 1), done, self._spec.training)
                    curve.append((done, metrics["accuracy"]))
                    board.write(done, metrics)
                    progress.update(done, **metrics)
                resume.save_if_due(done, state)
        resume.save_at_end(state)
        self._cache = None
        self.backbone.eval()
        return curve
