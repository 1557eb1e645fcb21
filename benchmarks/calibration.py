"""How often the verdicts and intervals are wrong, on made-up scores: `python -m benchmarks.calibration [TRIALS]`."""

import sys
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from atari_pb.statistics.aggregates import aggregates
from atari_pb.statistics.differences import LEVEL, Difference
from atari_pb.statistics.estimates import NO_ENCODER_STD, EncoderStd, Runs, winsorised
from atari_pb.statistics.intervals import intervals

NOISE, MOST_WRONG = 0.15, 0.07
_TRIALS_A_WORLD = 10
KINDS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "smooth": lambda scores, draws: scores,
    "ties": lambda scores, draws: (4 * scores).round() / 4,
    "0 or 1": lambda scores, draws: 1.0 * (draws < scores),
    "often 0": lambda scores, draws: scores * (draws < scores),
}
"""What becomes of a smooth score, given a uniform draw."""


def measured_encoder_std(runs: Runs) -> EncoderStd:
    """The components of variance for encoders, and for encoders by games, in the units of the IQM."""
    assert runs.strata
    scores = winsorised(runs.scores).reshape(runs.strata[0], len(runs.strata[1]), -1)
    (encoders, games, seeds), means = scores.shape, scores.mean(2)
    interaction = means - means.mean(0) - means.mean(1, keepdims=True) + means.mean()
    of_seeds = scores.var(2, ddof=1).mean() / seeds
    by_game = (interaction**2).sum() / ((encoders - 1) * (games - 1)) if games > 1 else of_seeds
    components = [means.mean(1).var(ddof=1) - by_game / games, by_game - of_seeds]
    whole, each = np.sqrt(np.clip(components, 0, None))
    return float(whole), float(each)


class World:
    """Games of unequal level and noise. The noise is skewed, as scores are, and `luck` lies between encoders."""

    def __init__(self, games: int, luck: EncoderStd = NO_ENCODER_STD, seed: int = 0, kind: str = "smooth") -> None:
        self._rng, self._luck, self._kind = np.random.default_rng(seed), luck, KINDS[kind]
        self._levels = self._rng.uniform(0.1, 0.9, (games, 1))
        self._noises = NOISE * self._rng.uniform(0.4, 1.6, (games, 1))

    def scores(self, seeds: int, encoders: int = 1, gain: float = 0.0) -> np.ndarray:
        rng, shape = self._rng, (encoders, len(self._levels), seeds)
        luck = self._luck[0] * rng.normal(size=(encoders, 1, 1)) + self._luck[1] * rng.normal(size=(*shape[:2], 1))
        smooth = self._levels + gain + luck + self._noises * (rng.gamma(9, size=shape) - 9) / 3
        return self._kind(smooth, rng.random(shape))

    def runs(
        self, seeds: int, encoders: int = 1, gain: float = 0.0, assumed: EncoderStd = NO_ENCODER_STD, more: int = 1
    ) -> Runs:
        """The easier half of the games has `more` times the seeds."""
        scores = self.scores(seeds * more, encoders, gain)
        by_encoder, by_game, by_seed = np.meshgrid(*map(np.arange, scores.shape), indexing="ij")
        kept = (by_seed < seeds) | (self._levels >= np.sort(self._levels, 0)[len(self._levels) // 2])
        return Runs(scores[kept], by_encoder[kept], by_game[kept], assumed)

    def true_iqm(self) -> float:
        return float(aggregates(self.scores(2, 2000).ravel())[0])


def _worlds(games: int, trials: int, luck: EncoderStd = NO_ENCODER_STD, kind: str = "smooth") -> Iterator[World]:
    return (World(games, luck, number, kind) for number in range(trials // _TRIALS_A_WORLD))


def called_different(
    games: int,
    seeds: int,
    trials: int,
    gain: float = 0.0,
    encoders: int = 1,
    luck: EncoderStd = NO_ENCODER_STD,
    assumed: EncoderStd | None = NO_ENCODER_STD,
    kind: str = "smooth",
    more: int = 1,
) -> float:
    """The share of trials with a significant difference. `gain` and `more` are one method's alone.

    `assumed=None` measures it in each world, as the default was: in the IQM's units, a tenth above the scores' own.
    """
    found = []
    for world in _worlds(games, trials, luck, kind):
        std = measured_encoder_std(world.runs(seeds, encoders=200)) if assumed is None else assumed
        ours = [world.runs(seeds, encoders, gain, std, more) for _ in range(_TRIALS_A_WORLD)]
        theirs = [world.runs(seeds, encoders, 0, std) for _ in range(_TRIALS_A_WORLD)]
        found += [Difference(*pair).p_value < LEVEL for pair in zip(ours, theirs, strict=True)]
    return float(np.mean(found))


def coverage(games: int, seeds: int, trials: int) -> tuple[float, float, float]:
    """How often the truth is in the IQM's interval, in the bootstrap's, and in the probability of improvement's."""
    covered = []
    for world in _worlds(games, trials):
        truths = [world.true_iqm()] * 2 + [0.5]
        for runs in (world.runs(seeds) for _ in range(_TRIALS_A_WORLD)):
            bootstrap = intervals(runs.scores.reshape(1, games, seeds).swapaxes(1, 2), 500)
            assert bootstrap is not None
            bounds: Any = runs.iqm.interval(), bootstrap[:, 0], Difference(runs, world.runs(seeds)).improvement()[1:]
            covered.append([low <= true <= high for (low, high), true in zip(bounds, truths, strict=True)])
    return tuple(np.mean(covered, 0))


def equal_methods(luck: EncoderStd, trials: int) -> pd.DataFrame:
    """How often equal methods are called different, for each kind of score."""
    cases: dict[str, dict[str, Any]] = {kind: {"kind": kind} for kind in KINDS}
    cases |= {f"uneven, {kind}": {"kind": kind, "more": 3} for kind in ("smooth", "0 or 1")}
    cases |= {"encoders differ": {"luck": luck, "assumed": None}, "3 encoders": {"luck": luck, "encoders": 3}}
    return pd.DataFrame(
        {"games": games, "seeds": seeds}
        | {name: called_different(games, seeds, trials, **case) for name, case in cases.items()}
        for games, seeds in product((1, 2, 5, 18), (3, 4, 5, 10))
    ).set_index(["games", "seeds"])


def coverage_and_power(luck: EncoderStd, trials: int) -> pd.DataFrame:
    return pd.DataFrame(
        {"games": games, "seeds": seeds}
        | dict(zip(("t covers", "bootstrap covers", "P covers"), coverage(games, seeds, trials), strict=True))
        | {
            "power at 0.1": called_different(games, seeds, trials, 0.1),
            "where encoders differ": called_different(games, seeds, trials, 0.1, luck=luck, assumed=None),
            "wrong if that is ignored": called_different(games, seeds, trials, luck=luck),
        }
        for games, seeds in product((2, 5, 18), (3, 10))
    ).set_index(["games", "seeds"])


if __name__ == "__main__":
    from benchmarks.inputs import paper_settings

    usual, count = paper_settings().report.encoder_luck, int(sys.argv[1]) if sys.argv[1:] else 1000
    wrong = equal_methods(usual, count)
    for table in (wrong, coverage_and_power(usual, count // 2)):
        print((100 * table).round(1).to_string(), end="\n\n")
    sys.exit(f"Equal methods differ in over {MOST_WRONG:.0%} of trials." if wrong.to_numpy().max() > MOST_WRONG else 0)
