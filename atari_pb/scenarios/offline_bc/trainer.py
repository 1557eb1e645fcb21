"""The trainers of offline behavioural cloning."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from atari_pb.data.augmentation import draw_views, in_views, to_device
from atari_pb.data.order import batch_numbers
from atari_pb.data.slice_file import Slice
from atari_pb.data.windows import Window
from atari_pb.errors import UserError
from atari_pb.models.backbones import feature_shape
from atari_pb.models.torch_seed import seed_torch
from atari_pb.objectives.losses import classify
from atari_pb.scenarios.feature_cache import MemoryBudget, check_cache_size
from atari_pb.scenarios.heads import Heads
from atari_pb.scenarios.loop import JointTrainer, Step, released
from atari_pb.scenarios.networks import ActionHead, Head
from atari_pb.scenarios.offline_bc import CloningSpec
from atari_pb.scenarios.offline_bc.demonstrations import Demonstrations, SpreadSampler
from atari_pb.scenarios.offline_bc.views import Views
from atari_pb.seeding import derive_seed, stream
from atari_pb.suites import TASKS, make_env
from atari_pb.training.frozen import freeze, to_train
from atari_pb.training.graphs import Tensors, graphed
from atari_pb.training.metrics import Metrics
from atari_pb.training.optimiser import Optimiser, learning_rate, stacked
from atari_pb.training.prefetch import prefetched
from atari_pb.training.resume import State, copy_into, flatten
from atari_pb.training.workspace import Workspace

_REPORTS = 50
_METRICS = ("loss", "accuracy")
_MICRO_BATCHES_OF_HEADS = 16  # one backbone micro-batch takes the memory of this many head micro-batches


class OfflineTrainer(JointTrainer):
    """The base class of trainers that fit a head on a backbone to one game's demonstrations.

    Each point of the learning curve is the accuracy on the training batches since the previous point.
    """

    head: Head
    optimiser: Optimiser

    def __init__(self, spec: CloningSpec, slices: Sequence[Slice], workspace: Workspace) -> None:
        self.spec, self.slices, self.workspace, self.task = spec, slices, workspace, TASKS[spec.emulator.game]
        super().__init__(spec.training, 0, derive_seed("cloning", self.task.name, spec.seed))
        self.views_seed = derive_seed("cloning", self.task.name, "shared") if spec.training.shared_views else self.seed
        self.sums, self.counted = torch.zeros(len(_METRICS), device=workspace.hardware.device), 0
        """The metrics' sums since the last report, and the number of samples summed."""

    def prepare(self, backbone: nn.Module, head: Head, window: Window) -> None:
        """Select the training windows, and move the networks to the device."""
        settings, hardware, observations = self.spec.training, self.workspace.hardware, self.task.observations
        self.sampler = SpreadSampler(self.slices, settings.transitions, window)
        if not len(self.sampler):
            raise UserError(f"{self.slices[0].path} holds no whole stack of frames for {window}. Use more rows.")
        self.stacks, self.places = self.sampler.distinct_stacks()
        self.steps = math.ceil(settings.updates_on(len(self.sampler)))
        self.backbone, self.shape = backbone, feature_shape(backbone, observations)
        if self.spec.frozen:
            check_cache_size(backbone, len(self.stacks) * settings.kept_views, self.shape, hardware.compute)
            self.encoder = freeze(backbone, observations, hardware, settings.batch_size)
        else:
            hardware.compile(to_train(backbone, observations, hardware, settings.batch_size))
        self.head = hardware.to_device(head)
        self.trained = nn.ModuleList([head] if self.spec.frozen else [head, backbone])

    def networks(self) -> tuple[nn.Module, Head]:
        return self.backbone, self.head

    def view_numbers(self, step: int) -> np.ndarray:
        """Choose a cached view for each sample of this step."""
        size, kept = self.spec.training.batch_size, self.spec.training.kept_views
        return stream("view", self.seed, step).integers(kept, size=size) if kept > 1 else np.zeros(size, int)

    @property
    def is_due_to_report(self) -> bool:
        return self.done % max(1, self.steps // _REPORTS) == 0 or self.done == self.steps

    def report(self, sums: Sequence[float]) -> Metrics:
        """Turn the metrics' sums into means, and add the accuracy to the learning curve."""
        metrics = {name: total / self.counted for name, total in zip(_METRICS, sums, strict=True)}
        self.curve.append((self.done, metrics["accuracy"]))
        self.counted = 0
        return metrics

    def _weights(self) -> dict[str, Tensor]:
        return flatten(trained=self.trained.state_dict(), optimiser=self.optimiser.state_dict())

    def state(self) -> State:
        figures = {name: (total, self.counted) for name, total in zip(_METRICS, self.sums.tolist(), strict=True)}
        return State(self._weights(), {"figures": figures})

    def restore(self, state: State) -> None:
        copy_into(self._weights(), state.tensors)
        for place, name in enumerate(_METRICS):
            self.sums[place], self.counted = state.values["figures"].get(name, (0.0, 0))


def stacks_and_views(runs: Sequence[OfflineTrainer]) -> tuple[list[Demonstrations], Views | None]:
    """Return each run's stacks, and the feature cache if views are cached. Runs on the same data share both."""
    first, by_data = runs[0], {(run.task.name, run.spec.data): run for run in runs}
    settings, hardware, budget = first.spec.training, first.workspace.hardware, MemoryBudget(first.workspace.hardware)
    encoder, frames = first.encoder if settings.kept_views else None, {}
    for key, run in by_data.items():  # frames that are encoded only once are not worth keeping unpacked
        once = encoder and settings.encoded_views(len(run.sampler)) <= settings.kept_views
        frames[key] = Demonstrations(run.slices, run.stacks, hardware.device, None if once else budget)
    stacks = [frames[run.task.name, run.spec.data] for run in runs]
    sources = [(each, run.views_seed) for each, run in zip(stacks, runs, strict=True)]
    return stacks, Views(first.spec, sources, encoder, first.shape, first.workspace, budget) if encoder else None


class CloningTrainer(OfflineTrainer):
    """The trainer of a new neck (feature map to latent vector) and head, which predict the demonstrator's actions."""

    def __init__(self, spec: CloningSpec, backbone: nn.Module, slices: Sequence[Slice], workspace: Workspace) -> None:
        super().__init__(spec, slices, workspace)
        actions: Any = make_env(spec.emulator, workspace.roms).action_space
        shape = feature_shape(backbone, self.task.observations)
        seed_torch(self.seed)
        self.prepare(backbone.train(not spec.frozen), ActionHead(shape, spec.model, actions), Window(actions=1))
        self.optimiser = Optimiser([{"params": self.trained.parameters()}], spec.training, workspace.hardware)

    @classmethod
    @contextmanager
    def stepping(cls, trainers: Sequence["CloningTrainer"]) -> Iterator[Step]:
        with released(BatchedCloning(trainers)) as cloning:
            yield cloning.step


class BatchedCloning:
    """Behavioural cloning for a group of runs, which share an encoder pass or cache and one batched update."""

    def __init__(self, runs: Sequence[CloningTrainer]) -> None:
        self._runs, first = runs, runs[0]
        self._spec, self._hardware, self._encoder = first.spec, first.workspace.hardware, first.encoder
        settings, hardware = self._spec.training, self._hardware
        self._demonstrations, self.views = stacks_and_views(runs)
        self._heads, self._sums = Heads([run.head for run in runs], hardware), stacked([run.sums for run in runs])
        self._optimiser = Optimiser.joined([run.optimiser for run in runs], list(self._heads.weights))
        most = hardware.micro_batch(first.trained) or settings.batch_size
        self._micro_batch = max(1, min(most, most * _MICRO_BATCHES_OF_HEADS // len(runs)))
        self.graph = None
        if self._encoder and (self.views is None or self.views.cache.on_device):
            self.graph = graphed("Offline BC's update", self._learn, self._changed_by_learning, hardware)
        self._batches = prefetched(self._read, range(first.done, first.steps), hardware)

    def _read(self, step: int) -> dict[str, Any]:
        """Prepare a step's inputs on the CPU, with runs on the first axis."""
        size, seeds = self._spec.training.batch_size, [run.seed for run in self._runs]
        numbers = np.stack([batch_numbers(step, size, len(run.sampler), run.seed) for run in self._runs])
        actions = np.stack([each.actions[own] for each, own in zip(self._demonstrations, numbers, strict=True)])
        if self.views:
            views = [run.view_numbers(step) for run in self._runs]
            return {"actions": actions, "rows": self.views.rows(numbers, np.array(views))}
        views = [draw_views(self._spec.augmentation, ("clone", seed, step), 0, size) for seed in seeds]
        stacks = [each.read(own) for each, own in zip(self._demonstrations, numbers, strict=True)]
        return {"actions": actions, "views": np.stack(views), "stacks": stacks}

    def _inputs(self, step: int, read: dict[str, Any]) -> Tensors:
        device = self._hardware.device
        if self.views:
            self.views.encode_for(step)
            inputs = {"rows": to_device(read["rows"], device if self.views.cache.on_device else torch.device("cpu"))}
        else:
            stacks = [each.stacks(own) for each, own in zip(self._demonstrations, read["stacks"], strict=True)]
            inputs = {"stacks": torch.stack(stacks), "views": to_device(read["views"], device)}
        inputs["actions"] = to_device(read["actions"], device)
        return inputs | ({"lr": torch.full((), self._lr, device=device)} if self.graph else {})

    def _features(self, inputs: Tensors, part: slice) -> Tensor:
        if self.views:
            return self.views.cache.get(inputs["rows"][:, part])
        stacks, views = (inputs[name][:, part].flatten(0, 1) for name in ("stacks", "views"))
        with self._hardware.autocast():
            features = (self._encoder or self._runs[0].backbone)(in_views(stacks, self._spec.augmentation, views))
        return features.unflatten(0, (len(self._runs), -1))

    def _learn(self, inputs: Tensors) -> Tensor:
        """Update, and return each run's metric sums. This must not synchronise, as a CUDA graph records it."""
        size, sums = self._spec.training.batch_size, []
        for start in range(0, size, self._micro_batch):
            part = slice(start, start + self._micro_batch)
            logits = self._heads(self._features(inputs, part))
            losses, metrics = classify(logits.flatten(0, 1), inputs["actions"][:, part].flatten())
            self._optimiser.backward(losses.sum() / size)
            sums.append(torch.stack([losses.detach(), metrics["accuracy"]], 1).view(len(logits), -1, 2).sum(1))
        self._optimiser.step(inputs.get("lr", self._lr))
        return sum(sums[1:], sums[0])

    def _changed_by_learning(self) -> Tensors:
        return flatten(heads=dict(self._heads.named_parameters()), optimiser=self._optimiser.state_dict())

    def step(self) -> list[Metrics | None]:
        (step, read), steps = next(self._batches), self._runs[0].steps
        self._lr = learning_rate(self._spec.training, step / steps)
        inputs = self._inputs(step, read)
        seed_torch(self._runs[0].seed, step)  # for a user's stochastic backbone, whose runs are never grouped
        self._sums += (self.graph or self._learn)(inputs)
        for run in self._runs:
            run.done, run.counted = step + 1, run.counted + self._spec.training.batch_size
        if not self._runs[0].is_due_to_report:
            return [None] * len(self._runs)
        sums = self._sums.tolist()
        self._sums.zero_()
        return [run.report(own) for run, own in zip(self._runs, sums, strict=True)]
