"""How long jobs would take here, from a short measurement of this machine.

It counts passes through the backbone and emulator steps, which is nearly all the work with a ResNet. Necks, heads
and start-up are a flat allowance, and an episode is taken to last 2,000 steps, so expect a factor of two.
"""

import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch
from torch import nn

from atari_pb.models.backbones import build_backbone
from atari_pb.models.importing import imported
from atari_pb.models.user_code import neighbours_importable
from atari_pb.objectives import WholeBatchObjective
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.base import Cost
from atari_pb.scenarios.rainbow import AgentSpec
from atari_pb.specs.jobs import (
    EmulatorSpec,
    EncoderSpec,
    ForeignSpec,
    ReferenceSpec,
    RunSpec,
    TeacherSpec,
)
from atari_pb.specs.protocol import Model, Play
from atari_pb.specs.site import Compute
from atari_pb.specs.task import Observations
from atari_pb.study.demands import rows_of, windows_of
from atari_pb.study.jobs import Job
from atari_pb.suites import DEFAULT_OBSERVATIONS, TASKS
from atari_pb.suites.atari.environment import AtariEnv
from atari_pb.suites.atari.trial import trial_slices
from atari_pb.training.devices import Hardware
from atari_pb.training.learner import Learner

_EPISODE_STEPS, _START_SECONDS, _UPDATE_SECONDS = 2000, 3.0, 0.005


Backbone = str | Job
"""A built-in one's name, or the job that imports a user's network."""


def _backbone(job: Job, model: Model) -> Backbone:
    for role in ("encoder", "start"):
        job = job.inputs.get(role, [job])[0]
    return job if job.rule == "import_encoder" else model.backbone


def _built(job: Job) -> tuple[nn.Module, Observations]:
    """Timing needs none of timm's weights."""
    spec = job.spec
    assert isinstance(spec, ForeignSpec)
    if spec.kind == "timm":
        spec = spec.model_copy(update={"arguments": spec.arguments | {"pretrained": False}})
    return imported(spec, job.extras.file, job.extras.code).network, spec.observations or DEFAULT_OBSERVATIONS


def _seconds_per_call(work: Callable[[], object]) -> float:
    work()
    calls, started = 0, time.perf_counter()
    while not calls or time.perf_counter() - started < 0.4:
        work()
        calls += 1
    return (time.perf_counter() - started) / calls


class Estimator:
    def __init__(self, compute: Compute) -> None:
        self.hardware = Hardware(compute)
        self.image_seconds, self._passes = cache(self._image_seconds), dict[str, tuple[float, float]]()
        env = AtariEnv("MsPacman")
        env.reset(seed=0)
        self.step_seconds = _seconds_per_call(lambda: env.step(0)[2] and env.reset())

    def _image_seconds(self, backbone: Backbone, learning: bool) -> float:
        if isinstance(backbone, str):
            network, observations = build_backbone(backbone, DEFAULT_OBSERVATIONS), DEFAULT_OBSERVATIONS
        else:
            network, observations = _built(backbone)
        self.hardware.to_device(network).train(learning).requires_grad_(learning)
        few = self.hardware.device.type == "cpu" and (isinstance(backbone, Job) or backbone.startswith("resnet"))
        images = torch.rand(4 if few else 64, *observations.shape, device=self.hardware.device)

        def work() -> float:
            with torch.set_grad_enabled(learning), self.hardware.autocast():
                total = network(images).sum()
            if total.requires_grad:
                total.backward()
            return total.item()

        return _seconds_per_call(work) / len(images)

    def _passes_per_window(self, spec: EncoderSpec, file: Path | None, backbone: Backbone) -> tuple[float, float]:
        """Images through the backbone without and with gradients, counted in one step on a tiny model.

        A user's objective may reach into a user's backbone, so it gets the real one.
        """
        key = f"{spec.objective} {spec.code} {spec.options}"
        if key not in self._passes:
            model = spec.model.model_copy(update={"backbone": "tiny_cnn", "hidden": 16})
            small = spec.model_copy(
                update={"model": model, "training": spec.training.model_copy(update={"batch_size": 2})}
            )
            start = _built(backbone)[0] if file and isinstance(backbone, Job) else None
            with neighbours_importable(file):
                learner = Learner(small, trial_slices(), Hardware(Compute(device="cpu")), file=file, start=start)
            counts = [0.0, 0.0]

            def count(module: object, inputs: tuple[torch.Tensor, ...]) -> None:
                counts[torch.is_grad_enabled()] += len(inputs[0]) / 2

            for each in learner.backbones():
                (next(each.children()) if start is None else each).register_forward_pre_hook(count)
            with neighbours_importable(file):
                learner.backward(0, learner.read(0))
            # Gradient caching embeds each micro-batch once more, without gradients.
            cached = isinstance(learner.objective, WholeBatchObjective) and self.hardware.compute.micro_batch
            self._passes[key] = (counts[0] + counts[1] * bool(cached), counts[1])
        return self._passes[key]

    def _playing(self, emulator: EmulatorSpec, play: Play, backbone: Backbone | None) -> float:
        step = self.step_seconds + (self.image_seconds(backbone, False) if backbone else 0.0)
        return play.episodes * min(emulator.max_steps, _EPISODE_STEPS) * step

    def _training(self, cost: Cost, backbone: Backbone) -> float:
        counts = {False: cost.forward, True: cost.backward}
        passes = sum(count * self.image_seconds(backbone, learning) for learning, count in counts.items() if count)
        return _START_SECONDS + passes + cost.updates * _UPDATE_SECONDS + cost.env_steps * self.step_seconds

    def seconds(self, job: Job) -> float:
        spec = job.spec
        if isinstance(spec, EncoderSpec) and "full_run" not in job.inputs:
            still, learning = self._passes_per_window(spec, job.extras.file, _backbone(job, spec.model))
            windows = windows_of(job, spec)
            cost = Cost(windows * still, windows * learning, windows / spec.training.batch_size)
            return self._training(cost, _backbone(job, spec.model))
        if isinstance(spec, RunSpec):
            training = self._training(SCENARIOS[job.rule].cost(spec, rows_of(job)), _backbone(job, spec.model))
            return training + self._playing(spec.emulator, spec.play, _backbone(job, spec.model))
        if isinstance(spec, AgentSpec):
            return self._training(spec.rainbow.cost(frozen=False), _backbone(job, spec.model))
        if isinstance(spec, ReferenceSpec):
            policies = getattr(TASKS[spec.emulator.game].actions, "count", 1) if spec.policy == "held_actions" else 1
            return 1.0 + policies * self._playing(spec.emulator, spec.play, None)
        return 1.0 + (spec.rows * self.step_seconds if isinstance(spec, TeacherSpec) else 0.0)
