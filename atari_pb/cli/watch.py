"""`atari-pb watch`: render a run's first episode as a video."""

import math
from argparse import Namespace
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from atari_pb.errors import UserError
from atari_pb.progress import Progress
from atari_pb.report.drawing.eigencam import eigencam
from atari_pb.report.drawing.film import ANIMATIONS, VIDEOS, Attention, picture, write_film
from atari_pb.report.drawing.screens import first_episode
from atari_pb.scenarios.run_file import find_run, read_run
from atari_pb.suites import OWN_SUITES, suite_of
from atari_pb.user_code.environments import register_noted

# Limit an animation's length, because Pillow holds all its frames in memory.
_USUAL_STEPS, _MOST_STEPS = 900, 2000


def _attention(run: Path, options: Namespace) -> Attention:
    import torch

    from atari_pb.api.policy import load_backbone

    backbone = load_backbone(run, options.code, options.finetuner)

    @torch.no_grad()
    def attention(stack: np.ndarray) -> np.ndarray:
        features = backbone(torch.from_numpy(stack)[None] / 255)[0].numpy()
        if features[0].size == 1:
            raise UserError("This backbone pools its output to one vector, so Eigen-CAM has no positions to show.")
        return eigencam(features)

    return attention


def _steps(options: Namespace, length: int) -> int:
    if (kind := options.out.suffix.lower()) not in (*ANIMATIONS, *VIDEOS):
        raise UserError(f"--out should end in one of {', '.join([*ANIMATIONS, *VIDEOS])}.")
    if options.steps is not None and options.steps < 1:
        raise UserError("--steps should be at least 1.")
    steps: int = min(length, options.steps or (length if kind in VIDEOS else _USUAL_STEPS))
    if kind in ANIMATIONS and steps > _MOST_STEPS:
        raise UserError(f"A {kind} takes at most {_MOST_STEPS:,} steps. Ask for fewer, or write an .mp4.")
    return steps


def main(options: Namespace) -> None:
    run = read_run(path := find_run(options.run))
    episode = run["episodes"][0]
    steps = _steps(options, episode["length"])
    game = run["settings"]["emulator"]["game"]
    register_noted(game, run)
    if game in OWN_SUITES and not suite_of(game).restores:
        raise UserError(f"A seed does not repeat an episode of {game}, so this run's episode cannot be shown again.")
    suite_of(game).require_engine(game)
    if (rom := suite_of(game).provenance(game, options.roms).get("rom_sha256")) != run.get("rom_sha256", rom):
        raise UserError(f"The run was played with another ROM of {game}. Give its folder with --roms.")
    attention = _attention(path, options) if options.eigencam else None
    progress = Progress("steps drawn", steps)

    def pictures() -> Iterator[Image.Image]:
        for moment in islice(first_episode(run, options.roms), steps):
            if moment.step == episode["length"] and not math.isclose(moment.score, episode["score"]):
                raise UserError(f"Replayed here, the episode scores {moment.score:g}, not {episode['score']:g}.")
            yield picture(moment, attention)
            progress.update(moment.step)

    write_film(options.out, pictures())
    print(
        f"{options.out} shows {steps:,} of the {episode['length']:,} steps of the first episode, which scored "
        f"{episode['score']:,.10g}. The mean of all {len(run['episodes']):,} episodes is {run['score']:,.6g}."
    )
