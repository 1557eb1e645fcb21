"""Real frames and the paper's settings, for the benchmarks."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from atari_pb import AtariEnv
from atari_pb.config.loading import load_settings
from atari_pb.config.settings import Settings
from atari_pb.data.slice_file import SliceWriter
from atari_pb.suites.recording import single_transition

BUSY_GAMES = ("MsPacman", "Zaxxon", "BattleZone", "Seaquest")
SMALL_OPEN: dict[str, Any] = {
    "scale": "open",
    "model": {"backbone": "small_cnn"},
    "offline_bc": {"runs": [1, 2, 3, 4, 5], "rows": 500, "epochs": 8, "augmentation": {"shift": 0}},
    "play": {"episodes": 5, "segments": None},
}
"""A cheap setting on open data: 2,500 demonstrations without augmentation, and five episodes from the game's start."""


def paper_settings(**overrides: Any) -> Settings:
    return load_settings(Path(__file__).parents[1], {"scale": "paper", **overrides})


@cache
def random_play(game: str, rows: int = 10_000) -> SliceWriter:
    env, rng, writer = AtariEnv(game), np.random.default_rng(0), SliceWriter(game)
    stack, _ = env.reset(seed=0)
    while writer.rows < rows:
        seen, action = stack, int(rng.choice(env.actions))
        stack, reward, ended, cut_off, _ = env.step(action)
        writer.add(single_transition(env.game, seen, action, reward, ended, cut_off))
        if ended or cut_off:
            stack, _ = env.reset()
    return writer
