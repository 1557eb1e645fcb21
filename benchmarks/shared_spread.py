"""How much closer seeds come when they share their views: `python -m benchmarks.shared_spread RESULTS`."""

import sys

import numpy as np
from scipy.stats import f

import atari_pb
from atari_pb.specs.validation import merged
from benchmarks.inputs import SMALL_OPEN

GAMES, SEEDS = ["Boxing", "Breakout", "Krull", "Pong"], 6


def variance(shared: bool, results: str) -> float:
    """Between the seeds of a game, with the paper's augmentation and a fresh view every fourth epoch, as in `quick`."""
    views = {
        "shared_views": shared,
        "cached_views": 0,
        "view_epochs": 4,
        "augmentation": {"shift": 4, "intensity": 0.05},
    }
    settings = merged(SMALL_OPEN, {"offline_bc": views | {"rows": 400, "epochs": 20}, "paths": {"results": results}})
    result = atari_pb.evaluate("random", games=GAMES, seeds=range(SEEDS), baselines=[], **settings)
    return float(result.scores.groupby("game")["normalized"].var().mean())


if __name__ == "__main__":
    together, apart = variance(True, sys.argv[1]), variance(False, sys.argv[1])
    low, high = np.sqrt(together / apart / f.ppf([0.975, 0.025], *[len(GAMES) * (SEEDS - 1)] * 2))
    print(f"standard deviations {together**0.5:.3f} shared and {apart**0.5:.3f} apart; ratio {low:.2f} to {high:.2f}")
