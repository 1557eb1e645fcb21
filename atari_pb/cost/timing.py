"""This machine's pace, from a few seconds of measuring."""

import io
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from functools import cache
from pathlib import Path

import torch

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.cost.pace import EmulatorSpeed, Pace
from atari_pb.cost.work import Work
from atari_pb.models.backbones import build_backbone
from atari_pb.models.behaviour import isolated_torch
from atari_pb.models.encoder_file import observations_of
from atari_pb.models.importing import imported, measured
from atari_pb.specs.jobs import ForeignSpec
from atari_pb.specs.site import Compute
from atari_pb.suites import DEFAULT_OBSERVATIONS
from atari_pb.suites.atari.environment import AtariEnv
from atari_pb.training.devices import Hardware
from atari_pb.training.frozen import freeze

_BATCH = 64


def _seconds_per_call(work: Callable[[], object], on_cpu: bool = True) -> float:
    """Time `work`. On a CPU, use thread time, since other programs would distort so short a sample."""
    work()
    clock = time.thread_time if on_cpu else time.perf_counter
    calls, started = 0, clock()
    while not calls or clock() - started < 0.2:
        work()
        calls += 1
    return (clock() - started) / calls


@contextmanager
def _as_in_a_job(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(min(threads, os.cpu_count() or 1))
    try:
        with isolated_torch(), redirect_stderr(io.StringIO()):
            yield
    finally:
        torch.set_num_threads(before)


def measured_network(
    code: Path | None, weights: Path | None, spec: ForeignSpec, compute: Compute | None, threads: int, count: bool
) -> tuple[int, int, float]:
    """Return a user network's FLOP per frame stack, its `apart` attribute, and its FLOP/s (0 without `compute`).

    Counting FLOP takes seconds, so without `count` a stack counts as one FLOP.
    """
    if spec.kind == "timm":  # timing does not need the pre-trained weights
        spec = spec.model_copy(update={"arguments": {**spec.arguments, "pretrained": False}})
    with _as_in_a_job(threads):
        network, recipe = imported(spec, weights, code)
        observations, apart = observations_of(recipe), getattr(network, "apart", 0)
        sizes = measured(network, observations, count)
        flop = max(1, sizes.get("flop", 1))
        if compute is None:
            return flop, apart, 0.0
        encoder = freeze(network, observations, hardware := Hardware(compute), _BATCH)
        on_cpu = hardware.device.type == "cpu"
        stacks = (4 if apart or sizes["parameters"] > 1e6 else 16) if on_cpu else _BATCH
        images = torch.rand(stacks, *observations.shape, device=hardware.device)
        return flop, apart, stacks * flop / _seconds_per_call(lambda: encoder(images).sum().item(), on_cpu)


def timed_emulator(threads: int) -> EmulatorSpeed:
    started = time.thread_time()
    env = AtariEnv("MsPacman")
    env.reset(seed=0)
    start_seconds = time.thread_time() - started
    step_seconds = _seconds_per_call(lambda: env.step(0)[2] and env.reset())
    return EmulatorSpeed(step_seconds, start_seconds, min(threads, os.cpu_count() or 1))


def timed_pace(compute: Compute, threads: int) -> Pace:
    """Measure this machine's pace. Each built-in backbone is timed on first use."""
    hardware = Hardware(compute)

    @cache
    @_as_in_a_job(threads)
    def rate(name: str, learning: bool) -> float:
        network = hardware.to_device(build_backbone(name, DEFAULT_OBSERVATIONS)).requires_grad_(learning)
        count = 4 if hardware.device.type == "cpu" and name.startswith("resnet") else _BATCH
        images = torch.rand(count, *DEFAULT_OBSERVATIONS.shape, device=hardware.device)

        def one_pass() -> float:
            with hardware.autocast():
                total = network(images).sum()
            if learning:
                total.backward()
            return total.item()

        return count * BACKBONES[name].flop * (3 if learning else 1) / _seconds_per_call(one_pass, images.is_cpu)

    def flop_a_second(work: Work) -> float:
        nearest = min(BACKBONES, key=lambda name: abs(math.log(BACKBONES[name].flop / work.pass_flop)))
        return rate(nearest, work.kind == "pretrain" or work.cost.backward > 0)

    basis = (
        f"Hours are for one job at a time on {hardware.describe()['device']} with {min(threads, os.cpu_count() or 1)} "
        "threads, downloads aside. They come from a short measurement: expect a factor of two."
    )
    return Pace(
        flop_a_second, timed_emulator(threads), [basis], start_seconds=3.0, on_device=hardware.device.type != "cpu"
    )
