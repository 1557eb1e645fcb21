"""This machine's pace, from a few seconds of measuring."""

import math
import os
import time
from collections.abc import Callable
from functools import cache

import torch

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.cost.pace import EmulatorSpeed, Pace
from atari_pb.cost.work import Work
from atari_pb.models.backbones import build_backbone
from atari_pb.specs.site import Compute
from atari_pb.suites import DEFAULT_OBSERVATIONS
from atari_pb.suites.atari.environment import AtariEnv
from atari_pb.training.devices import Hardware


def _seconds_per_call(work: Callable[[], object]) -> float:
    work()
    calls, started = 0, time.perf_counter()
    while not calls or time.perf_counter() - started < 0.4:
        work()
        calls += 1
    return (time.perf_counter() - started) / calls


def timed_emulator(threads: int) -> EmulatorSpeed:
    started = time.perf_counter()
    env = AtariEnv("MsPacman")
    env.reset(seed=0)
    start_seconds = time.perf_counter() - started
    step_seconds = _seconds_per_call(lambda: env.step(0)[2] and env.reset())
    return EmulatorSpeed(step_seconds, start_seconds, min(threads, os.cpu_count() or 1))


def timed_pace(compute: Compute, threads: int) -> Pace:
    """This machine's pace. Each backbone goes at the rate of the built-in one that is nearest to it in FLOP."""
    hardware = Hardware(compute)

    @cache
    def rate(name: str, learning: bool) -> float:
        network = hardware.to_device(build_backbone(name, DEFAULT_OBSERVATIONS)).requires_grad_(learning)
        count = 4 if hardware.device.type == "cpu" and name.startswith("resnet") else 64
        images = torch.rand(count, *DEFAULT_OBSERVATIONS.shape, device=hardware.device)

        def one_pass() -> float:
            with hardware.autocast():
                total = network(images).sum()
            if learning:
                total.backward()
            return total.item()

        return count * BACKBONES[name].flop * (3 if learning else 1) / _seconds_per_call(one_pass)

    def flop_a_second(work: Work) -> float:
        nearest = min(BACKBONES, key=lambda name: abs(math.log(BACKBONES[name].flop / work.pass_flop)))
        return rate(nearest, work.kind == "pretrain" or work.cost.backward > 0)

    basis = (
        f"Hours are for one job at a time on {hardware.describe()['device']} with {torch.get_num_threads()} "
        "threads, downloads aside. They come from a short measurement: expect a factor of two."
    )
    return Pace(
        flop_a_second, timed_emulator(threads), [basis], start_seconds=3.0, on_device=hardware.device.type != "cpu"
    )
