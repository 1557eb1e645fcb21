"""A method's aggregates with their variance, which counts fine-tuning's seeds and the luck of each encoder."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from atari_pb.statistics.aggregates import aggregates
from atari_pb.statistics.intervals import FEWEST_SEEDS

Luck = tuple[float, float]
"""The standard deviations between the encoders of one method: in all games at once, and in each game apart."""
NO_LUCK: Luck = (0.0, 0.0)
_LUCK_FREEDOM = (4, 68)  # it was measured on two methods, with three encoders each, in 18 games


def satterthwaite(parts: Iterable[tuple[float, float]]) -> float:
    """The degrees of freedom of a sum of variances, each given with its own."""
    counted = [(variance, freedom) for variance, freedom in parts if variance > 0]
    total = sum(variance for variance, _ in counted)
    return 1 / sum((variance / total) ** 2 / freedom for variance, freedom in counted) if counted else 1e9


class Estimate(NamedTuple):
    value: float
    variance: float = math.nan
    of_seeds: float = math.nan
    """The part of the variance that more seeds of fine-tuning would remove."""
    freedom: float = math.nan

    def interval(self) -> tuple[float, float]:
        """Student's, at 95%."""
        from scipy.special import stdtrit

        margin = float(stdtrit(self.freedom, 0.975)) * math.sqrt(self.variance)
        return self.value - margin, self.value + margin


def winsorised(scores: np.ndarray) -> np.ndarray:
    """Values whose mean varies as the IQM of these scores does (Yuen, 1974)."""
    count, ordered = len(scores), np.sort(scores)
    cut, kept = count // 4, count - 2 * (count // 4)
    return scores.clip(ordered[cut], ordered[-1 - cut]) * math.sqrt(count * (count - 1) / (kept * (kept - 1)))


@dataclass(frozen=True)
class Runs:
    """One method's normalised scores, ordered by encoder, game and seed. `luck` is assumed of its encoders."""

    scores: np.ndarray
    encoders: np.ndarray
    games: np.ndarray
    luck: Luck = NO_LUCK

    def on(self, games: np.ndarray) -> "Runs":
        kept = np.isin(self.games, games)
        return self if kept.all() else Runs(self.scores[kept], self.encoders[kept], self.games[kept], self.luck)

    @cached_property
    def strata(self) -> tuple[int, tuple[int, ...]] | None:
        """How many encoders there are, and each game's seeds, if those allow an interval."""
        sizes = np.unique_counts(self.encoders).counts
        if np.isnan(self.scores).any() or np.ptp(sizes) or np.ptp(self.games.reshape(len(sizes), -1), axis=0).any():
            return None
        seeds = np.unique_counts(self.games[: sizes[0]]).counts
        return (len(sizes), tuple(seeds.tolist())) if max(len(sizes), seeds.min()) >= FEWEST_SEEDS else None

    def _estimate(self, value: float, linear: np.ndarray, kept: float = 1.0) -> Estimate:
        """`value` varies as the mean of `linear` does, and rests on the share `kept` of the runs. Games are fixed."""
        assert self.strata is not None
        count, seeds = self.strata[0], np.array(self.strata[1])
        values, firsts = linear.reshape(count, -1), seeds.cumsum() - seeds
        means = (np.add.reduceat(values, firsts, axis=1) / seeds).repeat(seeds, axis=1)
        freedoms = count * np.maximum(seeds - 1, 1)
        by_game = np.add.reduceat(((values - means) ** 2).sum(0), firsts) / freedoms * seeds / seeds.sum() ** 2
        lucks = self.luck[0] ** 2, self.luck[1] ** 2 * float(((seeds / seeds.sum()) ** 2).sum())
        parts = [
            *zip(by_game.tolist(), (kept * freedoms).tolist(), strict=True),
            *zip(lucks, _LUCK_FREEDOM, strict=True),
        ]
        variance, freedom = sum(part for part, _ in parts), satterthwaite(parts)
        if count > 1:  # the encoders show their own luck, and what was assumed of it is only a floor
            variance = max(variance, float(values.mean(1).var(ddof=1)))
            freedom = min(freedom, count - 1 + _LUCK_FREEDOM[0] * any(self.luck))
        return Estimate(value, variance / count, float(by_game.sum()) / count, freedom)

    @cached_property
    def _values(self) -> np.ndarray:
        finished = self.scores[~np.isnan(self.scores)]
        return aggregates(finished) if len(finished) else np.full(2, math.nan)

    @cached_property
    def iqm(self) -> Estimate:
        value, count = float(self._values[0]), len(self.scores)
        if not self.strata:
            return Estimate(value)
        return self._estimate(value, winsorised(self.scores), (count - 2 * (count // 4) - 1) / (count - 1))

    @property
    def optimality_gap(self) -> Estimate:
        value = float(self._values[1])
        return self._estimate(value, np.minimum(self.scores, 1)) if self.strata else Estimate(value)
