"""How long jobs would take here, from a short measurement of this machine.

It counts passes through the backbone and emulator steps, which is nearly all the work with a ResNet. Necks, heads
and start-up are a flat allowance, and an episode is taken to last 2,000 steps, so expect a factor of two.
"""

import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch

from atari_pb.models.backbones import build_backbone
from atari_pb.models.user_code import neighbours_importable
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.base import Cost
from atari_pb.scenarios.rainbow import AgentSpec
from atari_pb.specs.jobs import (
    EmulatorSpec,
    EncoderSpec,
    ReferenceSpec,
    RunSpec,
    TeacherSpec,
)
from atari_pb.specs.protocol import Play
from atari_pb.specs.site import Compute
from atari_pb.study.demands import rows_of, windows_of
from atari_pb.study.jobs import Job
from atari_pb.suites import DEFAULT_OBSERVATIONS, TASKS
from atari_pb.suites.atari.environment import AtariEnv
from atari_pb.suites.atari.trial import trial_slices
from atari_pb.training.devices import Hardware
from atari_pb.training.learner import Learner

_EPISODE_STEPS, _START_SECONDS, _UPDATE_SECONDS = 2000, 3.0, 0.005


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

    def _image_seconds(self, backbone: str, learning: bool) -> float:
        network = self.hardware.to_device(build_backbone(backbone, DEFAULT_OBSERVATIONS))
        few = self.hardware.device.type == "cpu" and backbone.startswith("resnet")
        images = torch.rand(4 if few else 64, *DEFAULT_OBSERVATIONS.shape, device=self.hardware.device)

        def work() -> float:
            with torch.set_grad_enabled(learning), self.hardware.autocast():
                total = network(images).sum()
            if learning:
                total.backward()
            return total.item()

        return _seconds_per_call(work) / len(images)

    def _passes_per_window(self, spec: EncoderSpec, file: Path | None) -> tuple[float, float]:
        """Images through the backbone without and with gradients, counted in one step on a tiny model."""
        key = f"{spec.objective} {spec.code} {spec.options}"
        if key not in self._passes:
            model = spec.model.model_copy(update={"backbone": "tiny_cnn", "hidden": 16})
            small = spec.model_copy(
                update={"model": model, "training": spec.training.model_copy(update={"batch_size": 2})}
            )
            with neighbours_importable(file):
                learner = Learner(small, trial_slices(), Hardware(Compute(device="cpu")), file=file)
            counts = [0.0, 0.0]

            def count(module: object, inputs: tuple[torch.Tensor, ...]) -> None:
                counts[torch.is_grad_enabled()] += len(inputs[0]) / 2

            for backbone in learner.backbones():
                next(backbone.children()).register_forward_pre_hook(count)
            with neighbours_importable(file):
                learner.backward(0, learner.read(0))
            self._passes[key] = (counts[0], counts[1])
        return self._passes[key]

    def _playing(self, emulator: EmulatorSpec, play: Play, backbone: str | None) -> float:
        step = self.step_seconds + (self.image_seconds(backbone, False) if backbone else 0.0)
        return play.episodes * min(emulator.max_steps, _EPISODE_STEPS) * step

    def _training(self, cost: Cost, backbone: str) -> float:
        passes = cost.forward * self.image_seconds(backbone, False) + cost.backward * self.image_seconds(backbone, True)
        return _START_SECONDS + passes + cost.updates * _UPDATE_SECONDS + cost.env_steps * self.step_seconds

    def seconds(self, job: Job) -> float:
        """A user's own encoder is timed as the study's backbone."""
        spec = job.spec
        if isinstance(spec, EncoderSpec) and "full_run" not in job.inputs:
            still, learning = self._passes_per_window(spec, job.extras.file)
            windows = windows_of(job, spec)
            cost = Cost(windows * still, windows * learning, windows / spec.training.batch_size)
            return self._training(cost, spec.model.backbone)
        if isinstance(spec, RunSpec):
            training = self._training(SCENARIOS[job.rule].cost(spec, rows_of(job)), spec.model.backbone)
            return training + self._playing(spec.emulator, spec.play, spec.model.backbone)
        if isinstance(spec, AgentSpec):
            return self._training(spec.rainbow.cost(frozen=False), spec.model.backbone)
        if isinstance(spec, ReferenceSpec):
            policies = getattr(TASKS[spec.emulator.game].actions, "count", 1) if spec.policy == "held_actions" else 1
            return 1.0 + policies * self._playing(spec.emulator, spec.play, None)
        return 1.0 + (spec.rows * self.step_seconds if isinstance(spec, TeacherSpec) else 0.0)
