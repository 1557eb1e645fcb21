"""ATC's pre-training step and Rainbow's update on a GPU: the default `compute` settings, beside each one changed."""

import time
from collections.abc import Iterator
from typing import Any

import torch

from atari_pb.config.methods import resolve_methods
from atari_pb.config.settings import Settings
from atari_pb.progress import log
from atari_pb.scenarios.rainbow import RainbowSpec
from atari_pb.specs.site import Compute
from atari_pb.training.contract import trial_spec
from atari_pb.training.devices import Hardware
from atari_pb.training.learner import Learner
from atari_pb.training.prefetch import prefetched
from atari_pb.training.workspace import Workspace
from benchmarks.finetuning import Rainbow, spec_of
from benchmarks.inputs import BUSY_GAMES, paper_settings, random_play
from benchmarks.table import Row

PLAIN = {"precision": "fp32", "channels_last": False, "fused_optimiser": False, "prefetch": 0}
_WARM_UP = 3


def windows_per_second(settings: Settings, steps: int, rows: int, **changes: Any) -> float:
    hardware = Hardware(settings.compute.model_copy(update={"unpack_gb": 0, **changes}))
    hardware.configure_process()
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
    yield row("`channels_last`, against True", default, windows_per_second(settings, steps, rows, channels_last=True))
    yield row("`compile`, against the defaults", windows_per_second(settings, steps, rows, compile=True), default)


def updates_per_second(spec: RainbowSpec, compute: Compute, updates: int) -> float:
    """The checks of a graph's first calls fall into the warm-up, which is as long as what is timed."""
    workspace = Workspace(compute)
    workspace.hardware.configure_process()
    rainbow = Rainbow(spec, workspace)
    for number in range(2 * updates):
        if number == updates:
            started = time.perf_counter()
        rainbow.update()  # waits for the device
    if rainbow.learner.graph and rainbow.learner.graph.fell_back:
        raise RuntimeError("The update fell back on eager code, so there is no graph to time.")
    return updates / (time.perf_counter() - started)


def compare_graphs(spec: RainbowSpec, compute: Compute, updates: int = 300) -> Row:
    graphed, eager = (
        updates_per_second(spec, compute.model_copy(update={"cuda_graphs": each}), updates) for each in (True, False)
    )
    features = "cached features" if spec.training.kept_views else "fresh views"
    what = f"{Hardware(compute).describe()['device']}: `cuda_graphs` in Rainbow on {features}, against False"
    return Row(what, f"{graphed:,.0f} updates/s", f"{eager:,.0f} updates/s", graphed / eager)


def measure() -> Iterator[Row]:
    if torch.cuda.is_available():
        settings = paper_settings(compute={"device": "cuda"})
        yield from compare(settings)
        for views in (0, 1):
            yield compare_graphs(spec_of("online_rl", cached_views=views, replay_size=100), settings.compute)
    else:
        log("there is no CUDA GPU, so that path stays unmeasured")
