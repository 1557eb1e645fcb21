"""How long jobs would take here, from a short measurement of this machine.

It counts passes through the backbone and emulator steps, which is nearly all the work with a ResNet. Necks, heads
and start-up are a flat allowance, and an episode is taken to last 2,000 steps, so expect a factor of two.
"""

import os
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch
from torch import nn

from atari_pb.analysis.work import UPDATE_SECONDS, Emulator, Seconds, Work
from atari_pb.models.backbones import build_backbone
from atari_pb.models.importing import imported
from atari_pb.models.user_code import neighbours_importable
from atari_pb.objectives import WholeBatchObjective
from atari_pb.specs.jobs import EncoderSpec, ForeignSpec
from atari_pb.specs.protocol import Model
from atari_pb.specs.site import Compute
from atari_pb.specs.task import Observations
from atari_pb.study.demands import windows_of
from atari_pb.study.jobs import Job
from atari_pb.suites import DEFAULT_OBSERVATIONS
from atari_pb.suites.atari.environment import AtariEnv
from atari_pb.suites.atari.trial import trial_slices
from atari_pb.training.devices import Hardware
from atari_pb.training.learner import Learner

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


def timed_emulator(threads: int) -> Emulator:
    started = time.perf_counter()
    env = AtariEnv("MsPacman")
    env.reset(seed=0)
    start_seconds = time.perf_counter() - started
    step_seconds = _seconds_per_call(lambda: env.step(0)[2] and env.reset())
    return Emulator(step_seconds, start_seconds, min(threads, os.cpu_count() or 1))


class Estimator:
    start_seconds = 3.0

    def __init__(self, compute: Compute, threads: int = 1) -> None:
        self.hardware, self._emulator = Hardware(compute), timed_emulator(threads)
        self.image_seconds, self._passes = cache(self._image_seconds), dict[str, tuple[float, float]]()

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

    def _passes_per_window(
        self, spec: EncoderSpec, file: Path | None, backbone: Backbone | None = None
    ) -> tuple[float, float]:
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

    def seconds(self, job: Job, work: Work) -> Seconds:
        spec, cost, networks = job.trained, work.cost, work.cost.updates * UPDATE_SECONDS
        if work.flop:
            backbone = _backbone(job, dict(spec)["model"])
            counts = [cost.forward, cost.backward]
            if isinstance(spec, EncoderSpec):
                passes = self._passes_per_window(spec, job.extras.file, backbone)
                counts = [windows_of(job, spec) * each for each in passes]
            networks += sum(
                count * self.image_seconds(backbone, bool(learning)) for learning, count in enumerate(counts) if count
            )
        return Seconds(networks, self._emulator.seconds(work))

    def basis(self) -> list[str]:
        return [
            f"Hours are for one job at a time on {self.hardware.describe()['device']} with {torch.get_num_threads()} "
            "threads, downloads aside. They come from a short measurement: expect a factor of two."
        ]
