"""ATC's pre-training step on a GPU: the default `compute` settings, beside each one changed."""

import time
from collections.abc import Iterator
from typing import Any

import torch

from atari_pb.progress import log
from atari_pb.study.methods import resolve_methods
from atari_pb.study.settings import Settings
from atari_pb.training.contract import trial_spec
from atari_pb.training.devices import Hardware
from atari_pb.training.learner import Learner
from atari_pb.training.prefetch import prefetched
from benchmarks.inputs import BUSY_GAMES, paper_settings, random_play
from benchmarks.table import Row

PLAIN = {"precision": "fp32", "channels_last": False, "fused_optimiser": False, "prefetch": 0}
_WARM_UP = 3


def windows_per_second(settings: Settings, steps: int, rows: int, **changes: Any) -> float:
    hardware = Hardware(settings.compute.model_copy(update={"unpack_gb": 0, **changes}))
    method = next(method for method in resolve_methods(settings) if method.name == "atc")
    slices = [random_play(game, rows).opened() for game in BUSY_GAMES]
    learner = Learner(
        trial_spec(method.encoder_spec(settings.augmentation), method.training.batch_size), slices, hardware
    )
    for step, pieces in prefetched(learner.read, range(_WARM_UP + steps), hardware):
        if step == _WARM_UP:
            learner.metrics.read()  # waits for the device
            started = time.perf_counter()
        learner.step(step, pieces)
    learner.metrics.read()
    return steps * method.training.batch_size / (time.perf_counter() - started)


def compare(settings: Settings, steps: int = 10, rows: int = 2000) -> Iterator[Row]:
    device = Hardware(settings.compute).describe()["device"]
    default = windows_per_second(settings, steps, rows)

    def row(what: str, ours: float, theirs: float) -> Row:
        return Row(f"{device}: {what}", f"{ours:,.0f} windows/s", f"{theirs:,.0f} windows/s", ours / theirs)

    yield row("the defaults, against none of them", default, windows_per_second(settings, steps, rows, **PLAIN))
    for name, value in PLAIN.items():
        yield row(f"`{name}`, against {value}", default, windows_per_second(settings, steps, rows, **{name: value}))
    yield row("`compile`, against the defaults", windows_per_second(settings, steps, rows, compile=True), default)


def measure() -> Iterator[Row]:
    if torch.cuda.is_available():
        yield from compare(paper_settings(compute={"device": "cuda"}))
    else:
        log("there is no CUDA GPU, so that path stays unmeasured")
