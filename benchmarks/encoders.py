"""The overhead of `evaluate` at the scale `open`, for `small_cnn` in six games and an empty folder.

The time is that of all its processes. The baseline is as many plain emulator steps, plus the training and the
backbone's passes alone, each scaled up from a sample.
"""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from atari_pb import AtariEnv, open_slice
from atari_pb.config.loading import load_settings
from atari_pb.models.backbones import seeded_backbone
from atari_pb.scenarios.heads import Heads, JointPolicy
from atari_pb.scenarios.loop import train_together
from atari_pb.scenarios.offline_bc.trainer import CloningTrainer
from atari_pb.specs.site import Compute
from atari_pb.study.study import Study
from atari_pb.suites import DEFAULT_OBSERVATIONS
from atari_pb.training.resume import Resume
from atari_pb.training.workspace import Workspace
from benchmarks import ROOT
from benchmarks.evaluating import evaluated
from benchmarks.measuring import cores
from benchmarks.table import Row

_A_THIRD = ["Boxing", "CrazyClimber", "KungFuMaster", "Tutankham", "Asterix", "Seaquest"]


def _seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def _study(folder: Path, games: list[str]) -> Study:
    paths = {"results": str(folder / "results")}
    config = {"scale": "open", "methods": ["random"], "games": {"finetune": games}, "paths": paths}
    return Study(load_settings(ROOT, config))


def _emulator_alone(folder: Path, game: str) -> tuple[float, int]:
    """The seconds of as many plain steps as the results took, and how many of those the runs played."""
    runs, references = (
        sum(episode["length"] for path in folder.glob(files) for episode in json.loads(path.read_text())["episodes"])
        for files in (f"results/runs/*/{game}/*.json", f"results/references/{game}/random-*.json")
    )
    slices = [open_slice(path) for path in folder.glob(f"results/slices/{game}/*.slice")]
    env, actions = AtariEnv(game), np.concatenate([piece.actions for piece in slices])[:1000].tolist()
    env.reset(seed=0)
    each = _seconds(lambda: [env.step(action)[2] and env.reset() for action in actions]) / len(actions)
    return each * (runs + references + sum(map(len, slices))), runs


def _arithmetic_alone(folder: Path) -> tuple[float, float]:
    """The seconds of one game's training, and those of a played step's share of a pass."""
    jobs, place = [run.job for run in _study(folder, _A_THIRD[:1]).runs], Workspace(Compute(device="cpu"))
    slices, network = [open_slice(each.path) for each in jobs[0].inputs["slices"]], _small_network()
    runs = [CloningTrainer(cast("Any", job.spec), network, slices, place) for job in jobs]
    training = _seconds(lambda: train_together(runs, [Resume()] * 3, [place.tensorboard] * 3))
    assert runs[0].encoder
    policy = JointPolicy(runs[0].encoder, Heads([run.head for run in runs], place.hardware), 5, place.hardware)
    stacks = runs[0].sampler.gather(episodes := np.arange(15)).frames
    return training, _seconds(lambda: [policy(stacks, episodes) for _ in range(200)]) / 3000


def _small_network() -> torch.nn.Module:
    return seeded_backbone("small_cnn", DEFAULT_OBSERVATIONS, 7)


def overhead(folder: Path) -> Row:
    taken = evaluated("small_cnn", folder, games=_A_THIRD).seconds
    with cores(1):
        emulator, played = np.sum([_emulator_alone(folder, game) for game in _A_THIRD], 0)
        training, step = _arithmetic_alone(folder)
    arithmetic = len(_A_THIRD) * training + played * step
    alone = f"{emulator:.0f} s emulator + {arithmetic:.0f} s networks"
    ratio = (emulator + arithmetic) / taken
    return Row("`small_cnn` in six games of `open`", f"{taken:.0f} s", alone, ratio)


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield overhead(Path(folder))
