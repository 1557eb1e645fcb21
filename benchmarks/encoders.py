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

from atari_pb import AtariEnv, load_encoder, open_slice
from atari_pb.config.loading import load_settings
from atari_pb.scenarios.heads import Heads, JointPolicy
from atari_pb.scenarios.loop import train_together
from atari_pb.scenarios.offline_bc.trainer import CloningTrainer
from atari_pb.scenarios.open_data.action_log import read_log
from atari_pb.scenarios.open_data.starts import start_rows
from atari_pb.specs.site import Compute
from atari_pb.specs.validation import merged
from atari_pb.study.data_jobs import Task
from atari_pb.study.study import Study
from atari_pb.suites.atari.console import FRAME_SKIP
from atari_pb.training.resume import Resume
from atari_pb.training.workspace import Workspace
from benchmarks import ROOT
from benchmarks.evaluating import evaluated, usage
from benchmarks.inputs import SMALL_OPEN
from benchmarks.measuring import cores
from benchmarks.release import released
from benchmarks.table import Row

# Either release runs this. It leaves out the start of the process, which a whole study pays only once for a job.
_ONE_GROUP = """import json, sys, time, pathlib
from atari_pb import open_slice
from atari_pb.config.loading import load_settings, shipped_workflow
from atari_pb.models.importing import imported
from atari_pb.scenarios.fine_tune import fine_tune_together
from atari_pb.scripts.__main__ import prepare_process
from atari_pb.study.study import Study
from atari_pb.training.workspace import Workspace
prepare_process(1)
part = {"games": {"finetune": ["MsPacman"]}, "emulator": {"max_steps": 100}, "play": {"episodes": 1}}
part |= json.loads(sys.argv[2])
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


def beside_release(folder: Path) -> Row:
    """Both releases do the work of the scale `open` as release 0.3 defined it."""
    same = merged(SMALL_OPEN, {"offline_bc": {"runs": [1], "rows": 300}, "play": {"episodes": 1}})
    evaluated("random", folder, games=["MsPacman"], seeds=1, baselines=[], **same)
    command = [sys.executable, "-c", _ONE_GROUP, *map(str, folder.glob("results/slices/MsPacman/*-300-*.slice"))]
    with released("0.3") as release:
        outputs = [
            usage([*command, json.dumps(own)], folder, code).output for code, own in ((ROOT, same), (release, {}))
        ]
    (ours, steps), (theirs, their_steps) = (re.findall(r"seconds (\S+) steps (\d+)", each)[0] for each in outputs)
    assert steps == their_steps
    now, before = float(ours), float(theirs)
    return Row("ResNet-18, 300 transitions and 300 steps", f"{now:.1f} s", f"release 0.3: {before:.1f} s", before / now)


def _emulator_alone(folder: Path, study: Study, game: str) -> tuple[float, float, int]:
    """The seconds of the steps taken in a game, as plain steps and in ALE alone, and how many the runs played."""
    files = folder.glob(f"results/runs/*/{game}/*.json")
    played = sum(episode["length"] for path in files for episode in json.loads(path.read_text())["episodes"])
    slices = [open_slice(path) for path in folder.glob(f"results/slices/{game}/*.slice")]
    starts = cast("Any", study.data.starts(Task(game))).spec
    steps = played + sum(map(len, slices)) + start_rows(read_log(starts.log.path(folder)), starts.count)[-1]
    env, actions = AtariEnv(game), slices[0].actions[:500].tolist()
    env.reset(seed=0)
    whole = _seconds(lambda: [env.step(action)[2] and env.reset() for action in actions])
    env.reset(seed=0)
    frames, ale = [env.ale.getMinimalActionSet()[action] for action in actions for _ in range(FRAME_SKIP)], env.ale
    bare = _seconds(lambda: [ale.act(action) + (ale.game_over() and bool(ale.reset_game())) for action in frames])
    return whole * steps / len(actions), bare * steps / len(actions), played


def _arithmetic_alone(study: Study) -> tuple[float, float]:
    """The seconds of one game's training, and those of a played step's share of a pass."""
    jobs, place = [run.job for run in study.runs if run.task == study.tasks[0]], Workspace(Compute(device="cpu"))
    slices, network = [open_slice(each.path) for each in jobs[0].inputs["slices"]], load_encoder("open:bc")
    runs = [CloningTrainer(cast("Any", job.spec), network, slices, place) for job in jobs]
    training = _seconds(lambda: train_together(runs, [Resume()] * 3, [place.tensorboard] * 3))
    assert runs[0].encoder
    policy = JointPolicy(runs[0].encoder, Heads([run.head for run in runs], place.hardware), 16, place.hardware)
    stacks = runs[0].sampler.gather(episodes := np.arange(16)).frames
    return training, _seconds(lambda: [policy(stacks, episodes) for _ in range(200)]) / 3200


def overhead(folder: Path, **settings: Any) -> Row:
    used = evaluated("small", folder, cores=2, **settings)
    study = Study(
        load_settings(ROOT, {"scale": "open", "methods": ["random"], "paths": {"results": f"{folder}/results"}})
    )
    with cores(1):
        emulator, ale, played = np.sum([_emulator_alone(folder, study, task.game) for task in study.tasks], 0)
        training, step = _arithmetic_alone(study)
    arithmetic = len(study.tasks) * training + played * step
    taken = f"{used.seconds:.0f} s; {used.elapsed / 60:.1f} min and {used.peak_gb:.1f} GB on two cores"
    alone = f"{emulator:.0f} s emulator ({ale:.0f} s in ALE) + {arithmetic:.0f} s networks"
    return Row("`plain_cnn` on all of `open`", taken, alone, (emulator + arithmetic) / used.seconds)


def measure() -> Iterator[Row]:
    for stage in (beside_release, overhead):
        with tempfile.TemporaryDirectory() as folder:
            yield stage(Path(folder))
