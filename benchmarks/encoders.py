"""Scoring at the scale `open`, in processor time: ResNet-18 beside release 0.3, and a small encoder's overhead."""

import json
import re
import sys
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
from benchmarks.evaluating import evaluated, usage
from benchmarks.measuring import cores
from benchmarks.release import released
from benchmarks.table import Row

_A_THIRD = ["Boxing", "CrazyClimber", "KungFuMaster", "Tutankham", "Asterix", "Seaquest"]
# Either release runs this. It leaves out the start of the process, which a whole study pays only once for a job.
_ONE_GROUP = """import sys, time, pathlib
from atari_pb import open_slice
from atari_pb.config.loading import load_settings, shipped_workflow
from atari_pb.models.importing import imported
from atari_pb.scenarios.fine_tune import fine_tune_together
from atari_pb.scripts.__main__ import prepare_process
from atari_pb.study.study import Study
from atari_pb.training.workspace import Workspace
prepare_process(1)
part = {"games": {"finetune": ["MsPacman"]}, "emulator": {"max_steps": 100}, "play": {"episodes": 1}}
own = {"methods": ["it"], "baselines": [], "method_settings": {"it": {"encoder": "timm:resnet18.a1_in1k"}}}
study = Study(load_settings(shipped_workflow(), {"scale": "open", **part, **own}))
specs, network = [run.job.spec for run in study.runs], imported(study.runs[0].encoder.spec, None, None).network
places, slices = [Workspace(study.settings.compute) for _ in specs], [open_slice(pathlib.Path(sys.argv[1]))]
places[0].hardware.configure_process()
started = time.process_time()
episodes = [each for _, run in fine_tune_together(specs, network, [slices] * 3, places) for each in run.episodes]
print("seconds", time.process_time() - started, "steps", sum(len(each.actions) for each in episodes))"""


def _seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def _study(folder: Path, games: list[str]) -> Study:
    paths = {"results": str(folder / "results")}
    config = {"scale": "open", "methods": ["random"], "games": {"finetune": games}, "paths": paths}
    return Study(load_settings(ROOT, config))


def beside_release(folder: Path) -> Row:
    short = {"offline_bc": {"runs": [1], "rows": 300}, "play": {"episodes": 1}, "baselines": []}
    evaluated("random", folder, games=["MsPacman"], seeds=1, **short)
    command = [sys.executable, "-c", _ONE_GROUP, *map(str, folder.glob("results/slices/MsPacman/*-300-*.slice"))]
    with released("0.3") as release:
        outputs = [usage(command, folder, code).output for code in (ROOT, release)]
    (ours, steps), (theirs, their_steps) = (re.findall(r"seconds (\S+) steps (\d+)", each)[0] for each in outputs)
    assert steps == their_steps
    now, before = float(ours), float(theirs)
    return Row("ResNet-18, 300 transitions and 300 steps", f"{now:.1f} s", f"release 0.3: {before:.1f} s", before / now)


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
    for stage in (beside_release, overhead):
        with tempfile.TemporaryDirectory() as folder:
            yield stage(Path(folder))
