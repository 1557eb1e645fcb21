"""The training of offline behavioural cloning."""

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
from atari_pb.errors import UserError
from atari_pb.models.backbones import feature_shape
from atari_pb.models.torch_seed import seed_torch
from atari_pb.objectives.losses import classify
from atari_pb.scenarios.feature_cache import Room, check_cache_size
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
_FIGURES = ("loss", "accuracy")
_MICRO_BATCHES_OF_HEADS = 16  # how many fit in the memory of one through the backbone


class CloningTrainer(JointTrainer):
    """A fresh neck and head on a backbone, trained to take the demonstrator's actions.

    Its curve has the accuracy on the training batches since the point before.
    """

    def __init__(self, spec: CloningSpec, backbone: nn.Module, slices: Sequence[Slice], workspace: Workspace) -> None:
        self.spec, self.slices, self.workspace = spec, slices, workspace
        settings, hardware, task = spec.training, workspace.hardware, TASKS[spec.emulator.game]
        self.sampler = SpreadSampler(slices, settings.transitions)
        if not len(self.sampler):
            raise UserError(f"{slices[0].path} holds no whole stack of frames. Use more rows.")
        steps = math.ceil(settings.updates_on(len(self.sampler)))
        super().__init__(settings, steps, derive_seed("cloning", task.name, spec.seed))
        self.views_seed = derive_seed("cloning", task.name, "shared") if settings.shared_views else self.seed
        self.backbone, self.shape = backbone, feature_shape(backbone, task.observations)
        if spec.frozen:
            check_cache_size(backbone, len(self.sampler) * settings.kept_views, self.shape, hardware.compute)
            self.encoder = freeze(backbone, task.observations, hardware, settings.batch_size)
        else:
            hardware.compile(to_train(backbone, task.observations, hardware, settings.batch_size).train())
        actions: Any = make_env(spec.emulator, workspace.roms).action_space
        seed_torch(self.seed)
        self.head = hardware.to_device(ActionHead(self.shape, spec.model, actions))
        self.trained = nn.ModuleList([self.head] if spec.frozen else [self.head, backbone])
        self.optimiser = Optimiser([{"params": self.trained.parameters()}], settings, hardware)
        self.sums, self.counted = torch.zeros(len(_FIGURES), device=hardware.device), 0
        """The sums of the figures since the last report, and the rows that they are of."""

    def networks(self) -> tuple[nn.Module, Head]:
        return self.backbone, self.head

    @classmethod
    @contextmanager
    def stepping(cls, trainers: Sequence["CloningTrainer"]) -> Iterator[Step]:
        with released(Cloners(trainers)) as cloners:
            yield cloners.step

    def _weights(self) -> dict[str, Tensor]:
        return flatten(trained=self.trained.state_dict(), optimiser=self.optimiser.state_dict())

    def state(self) -> State:
        figures = {name: (total, self.counted) for name, total in zip(_FIGURES, self.sums.tolist(), strict=True)}
        return State(self._weights(), {"figures": figures})

    def restore(self, state: State) -> None:
        copy_into(self._weights(), state.tensors)
        for place, name in enumerate(_FIGURES):
            self.sums[place], self.counted = state.values["figures"].get(name, (0.0, 0))


class Cloners:
    """Runs that step together: their stacks share a pass or a cache, and their heads take one batched step."""

    def __init__(self, runs: Sequence[CloningTrainer]) -> None:
        self._runs, first = runs, runs[0]
        self._spec, self._hardware, self._encoder = first.spec, first.workspace.hardware, first.encoder
        settings, hardware, room = self._spec.training, self._hardware, Room(self._hardware)
        stores, by_data = (
            self._encoder and settings.kept_views,
            {(run.spec.emulator.game, run.spec.data): run for run in runs},
        )
        frames = {  # those that are encoded just once are not worth any room
            key: Demonstrations(
                run.slices,
                run.sampler,
                hardware.device,
                None if stores and settings.encoded_views(len(run.sampler)) <= settings.kept_views else room,
            )
            for key, run in by_data.items()
        }
        self._demonstrations = [frames[run.spec.emulator.game, run.spec.data] for run in runs]
        self.views = None
        if self._encoder and stores:
            sources = [(each, run.views_seed) for each, run in zip(self._demonstrations, runs, strict=True)]
            self.views = Views(self._spec, sources, self._encoder, first.shape, first.workspace, room)
        self._heads, self._sums = Heads([run.head for run in runs], hardware), stacked([run.sums for run in runs])
        self._optimiser = Optimiser.joined([run.optimiser for run in runs], list(self._heads.weights))
        most = hardware.micro_batch(first.trained) or settings.batch_size
        self._micro_batch = max(1, min(most, most * _MICRO_BATCHES_OF_HEADS // len(runs)))
        self.graph = None
        if self._encoder and (self.views is None or self.views.cache.on_device):
            self.graph = graphed("Offline BC's update", self._learn, self._changed_by_learning, hardware)
        self._batches = prefetched(self._read, range(first.done, first.steps), hardware)

    def _read(self, step: int) -> dict[str, Any]:
        """The host's part of a step, with a first axis of runs."""
        size, kept, seeds = (
            self._spec.training.batch_size,
            self._spec.training.kept_views,
            [run.seed for run in self._runs],
        )
        numbers = np.stack([batch_numbers(step, size, len(run.sampler), run.seed) for run in self._runs])
        actions = np.stack([each.actions[own] for each, own in zip(self._demonstrations, numbers, strict=True)])
        if self.views:
            views = [stream("view", seed, step).integers(kept, size=size) for seed in seeds] if kept > 1 else 0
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
        """Returns each run's sums of the figures. A CUDA graph records this, so nothing in it may wait."""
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
        seed_torch(self._runs[0].seed, step)  # for a foreign backbone that samples, whose runs go alone
        self._sums += (self.graph or self._learn)(inputs)
        for run in self._runs:
            run.done, run.counted = step + 1, run.counted + self._spec.training.batch_size
        return (
            [None] * len(self._runs) if (step + 1) % max(1, steps // _REPORTS) and step + 1 < steps else self._report()
        )

    def _report(self) -> list[Metrics | None]:
        reports: list[Metrics | None] = []
        for run, sums in zip(self._runs, self._sums.tolist(), strict=True):
            reports.append(metrics := {name: total / run.counted for name, total in zip(_FIGURES, sums, strict=True)})
            run.curve.append((run.done, metrics["accuracy"]))
            run.counted = 0
        self._sums.zero_()
        return reports
