"""How often the verdicts and intervals are wrong, on made-up scores: `python -m benchmarks.calibration`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from atari_pb.statistics.aggregates import aggregates
from atari_pb.statistics.differences import LEVEL, Difference
from atari_pb.statistics.estimates import NO_LUCK, Luck, Runs
from atari_pb.statistics.intervals import intervals

NOISE = 0.15


class World:
    """Games of unequal level and noise. The noise is skewed, as scores are, and `luck` lies between encoders."""

    def __init__(self, games: int, luck: Luck = NO_LUCK, seed: int = 0) -> None:
        self._rng, self._luck = np.random.default_rng(seed), luck
        self._levels = self._rng.uniform(0.1, 0.9, (games, 1))
        self._noises = NOISE * self._rng.uniform(0.4, 1.6, (games, 1))

    def scores(self, seeds: int, encoders: int = 1, gain: float = 0.0) -> np.ndarray:
        rng, games = self._rng, len(self._levels)
        luck = self._luck[0] * rng.normal(size=(encoders, 1, 1)) + self._luck[1] * rng.normal(size=(encoders, games, 1))
        return self._levels + gain + luck + self._noises * (rng.gamma(9, size=(encoders, games, seeds)) - 9) / 3

    def runs(self, seeds: int, encoders: int = 1, gain: float = 0.0, assumed: Luck = NO_LUCK) -> Runs:
        scores = self.scores(seeds, encoders, gain)
        by_encoder, by_game, _ = np.indices(scores.shape).reshape(3, -1)
        return Runs(scores.ravel(), by_encoder, by_game, assumed)

    def true_iqm(self) -> float:
        return float(aggregates(self.scores(2, 2000).ravel())[0])


def called_different(
    games: int,
    seeds: int,
    trials: int,
    gain: float = 0.0,
    encoders: int = 1,
    luck: Luck = NO_LUCK,
    assumed: Luck = NO_LUCK,
) -> float:
    """The share of trials with a significant difference. Each has games of its own."""
    worlds = (World(games, luck, trial) for trial in range(trials))
    pairs = ((world.runs(seeds, encoders, gain, assumed), world.runs(seeds, encoders, 0, assumed)) for world in worlds)
    return float(np.mean([Difference(*pair).p_value < LEVEL for pair in pairs]))


def coverage(games: int, seeds: int, trials: int) -> tuple[float, float, float]:
    """How often the truth is in the IQM's interval, in the bootstrap's, and in the probability of improvement's."""
    covered = []
    for world in (World(games, seed=trial) for trial in range(trials)):
        runs, truth = world.runs(seeds), world.true_iqm()
        bootstrap = intervals(runs.scores.reshape(1, games, seeds).swapaxes(1, 2), 500)
        assert bootstrap is not None
        bounds: Any = runs.iqm.interval(), bootstrap[:, 0], Difference(runs, world.runs(seeds)).improvement()[1:]
        covered.append([low <= true <= high for (low, high), true in zip(bounds, (truth, truth, 0.5), strict=True)])
    return tuple(np.mean(covered, 0))


def rows(luck: Luck, trials: int = 1000) -> Iterator[dict[str, float]]:
    for games in (2, 5, 18):
        for seeds in (3, 5, 10):
            covered = dict(
                zip(("t covers", "bootstrap covers", "P covers"), coverage(games, seeds, trials // 2), strict=True)
            )
            yield {"games": games, "seeds": seeds, **covered} | {
                "equal": called_different(games, seeds, trials),
                "power at 0.1": called_different(games, seeds, trials, 0.1),
                "luck ignored": called_different(games, seeds, trials, luck=luck),
                "luck assumed": called_different(games, seeds, trials, luck=luck, assumed=luck),
                "its power": called_different(games, seeds, trials, 0.1, luck=luck, assumed=luck),
                "3 encoders": called_different(games, seeds, trials, encoders=3, luck=luck),
            }


if __name__ == "__main__":
    from benchmarks.inputs import paper_settings

    print(pd.DataFrame(rows(paper_settings().report.encoder_luck)).round(3).to_string(index=False))
