"""ImageNet ResNet-18's held-out accuracy at several values of `img_size`, from which the default was chosen."""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import atari_pb
from atari_pb.config.loading import load_settings
from atari_pb.models.timm_network import TimmNetwork
from atari_pb.scenarios.fine_tune import FineTuned, fine_tune_together
from atari_pb.specs.site import Compute
from atari_pb.study.study import Study
from atari_pb.suites import DEFAULT_OBSERVATIONS
from atari_pb.training.workspace import Workspace
from benchmarks import ROOT
from benchmarks.inputs import SMALL_OPEN

SIZES, GAMES = (64, 96, 128, 224), ("Breakout", "KungFuMaster", "MsPacman")


def accuracy(size: int, study: Study, game: str) -> float:
    """The mean over the seeds. Their episodes are cut to one step."""
    jobs: list[Any] = [run.job for run in study.runs if run.task.game == game]
    short = jobs[0].spec.emulator.model_copy(update={"max_steps": 1})
    specs = [job.spec.model_copy(update={"emulator": short}) for job in jobs]
    slices, held_out = (
        [atari_pb.open_slice(each.path) for each in jobs[0].inputs[role]] for role in ("slices", "held_out")
    )
    network = TimmNetwork("resnet18.a1_in1k", DEFAULT_OBSERVATIONS, "apart", pretrained=True, img_size=size)
    workspaces = [Workspace(Compute(device="cpu")) for _ in jobs]
    outcomes = fine_tune_together(specs, network, [slices] * len(jobs), workspaces, held_out={game: held_out[0]})
    return float(np.mean([run.diagnostics["held_out_accuracy"] for _, run in outcomes if isinstance(run, FineTuned)]))


def main(folder: Path) -> None:
    config = SMALL_OPEN | {
        "games": {"finetune": GAMES},
        "offline_bc": SMALL_OPEN["offline_bc"] | {"runs": [1, 2, 3], "held_out_run": 4},
        "play": {"episodes": 1, "segments": None},
        "paths": {"results": str(folder / "results"), "data": sys.argv[1] if sys.argv[1:] else str(folder / "data")},
    }
    untrained = atari_pb.evaluate("random", baselines=[], **config)  # which makes the slices
    print("untrained small_cnn", untrained.scores.groupby("game")["held_out_accuracy"].mean().round(3).to_dict())
    study = Study(load_settings(ROOT, config | {"methods": ["random"], "games": {"finetune": list(GAMES)}}))
    for size in SIZES:
        started = time.process_time()
        found = {game: round(accuracy(size, study, game), 3) for game in GAMES}
        print(size, found, f"mean {np.mean([*found.values()]):.3f}, {time.process_time() - started:.0f} s", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
