"""A method's aggregates, with a variance that covers both fine-tuning seeds and the variance between encoders."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from atari_pb.statistics.aggregates import Weights, aggregates
from atari_pb.statistics.intervals import FEWEST_SEEDS

EncoderStd = tuple[float, float]
"""The standard deviations between one method's encoders: the part common to all games, and the per-game part."""
NO_ENCODER_STD: EncoderStd = (0.0, 0.0)
_ENCODER_STD_FREEDOM = (4, 60)  # `report.encoder_luck` was measured on 2 methods x 3 encoders x 16 games
NORMAL = 1.959964  # the quantile of 97.5%
_ROUNDING = 1e-10


def satterthwaite(parts: Iterable[tuple[float, float]]) -> float:
    """Return Satterthwaite's degrees of freedom for a sum of (variance, degrees of freedom) terms."""
    counted = [(variance, freedom) for variance, freedom in parts if variance > 0]
    total = sum(variance for variance, _ in counted)
    return 1 / sum((variance / total) ** 2 / freedom for variance, freedom in counted) if counted else 1e9


class Estimate(NamedTuple):
    value: float
    variance: float = math.nan
    of_seeds: float = math.nan
    """The part of the variance that more fine-tuning seeds would remove."""
    freedom: float = math.nan

    def interval(self) -> tuple[float, float]:
        """Return the 95% t-interval."""
        from scipy.special import stdtrit

        margin = float(stdtrit(self.freedom, 0.975)) * math.sqrt(self.variance)
        return self.value - margin, self.value + margin


def _variance_of_ties(count: int) -> tuple[float, float]:
    """Return a variance and its degrees of freedom for runs that all tie, whose sample variance is zero.

    The two values reproduce Wilson's interval for the chance of a one-unit difference, seen in 0 of `count` runs.
    """
    return (NORMAL / (count + NORMAL**2)) ** 2, 1e9


def mean_of(scores: np.ndarray, unit: float) -> Estimate:
    """Estimate the mean of one game's raw scores. `unit` is a typical score, which sets the interval if all tie."""
    if len(scores) < FEWEST_SEEDS:
        return Estimate(float(scores.mean()) if len(scores) else math.nan)
    variance, freedom = float(scores.var(ddof=1)) / len(scores), len(scores) - 1.0
    if np.ptp(scores) < _ROUNDING * unit:
        variance, freedom = _variance_of_ties(len(scores))
        variance *= unit**2
    return Estimate(float(scores.mean()), variance, variance, freedom)


def winsorised(scores: np.ndarray, weights: Weights | None = None) -> np.ndarray:
    """Winsorise and rescale scores, so that their mean has the variance of the IQM (Yuen, 1974).

    If a trimming boundary falls among tied scores, the IQM can jump to the next score beyond them. To allow for that,
    the boundary is moved outwards to Parzen's mid-quantile, which interpolates between the middles of the ties.
    """
    weights = weights or Weights.of(np.zeros(len(scores), int))
    (values, places), count = np.unique(scores.round(12), return_inverse=True), weights.runs
    shares = np.bincount(places, weights.shares)
    upto, cuts = shares.cumsum(), np.array([weights.trim, 1 - weights.trim])
    found = np.searchsorted(upto, cuts + np.array([_ROUNDING, -_ROUNDING]))
    between = np.where(np.bincount(places)[found] > 1, np.interp(cuts, upto - shares / 2, values), values[found])
    low, high = min(values[found[0]], between[0]), max(values[found[1]], between[1])
    kept = count - 2 * (count // 4)
    return scores.clip(low, high) * math.sqrt(count * (count - 1) / (kept * (kept - 1)))


def _counts(numbers: np.ndarray) -> np.ndarray:
    counts = np.bincount(numbers)
    return counts[counts > 0]


@dataclass(frozen=True)
class Runs:
    """One method's normalised scores, ordered by encoder, game and seed. `luck` is the assumed std between encoders.

    Encoders and games are given as numbers. Games are fixed effects with equal weights.
    """

    scores: np.ndarray
    encoders: np.ndarray
    games: np.ndarray
    luck: EncoderStd = NO_ENCODER_STD

    @cached_property
    def played(self) -> set[int]:
        return set(self.games.tolist())

    def on(self, games: np.ndarray) -> "Runs":
        if self.played <= set(games.tolist()):
            return self
        kept = np.isin(self.games, games)
        return Runs(self.scores[kept], self.encoders[kept], self.games[kept], self.luck)

    @cached_property
    def strata(self) -> tuple[int, tuple[int, ...]] | None:
        """The number of encoders and each game's number of seeds, or None if the runs allow no interval."""
        sizes = _counts(self.encoders)
        if np.isnan(self.scores).any() or np.ptp(sizes) or np.ptp(self.games.reshape(len(sizes), -1), axis=0).any():
            return None
        seeds = _counts(self.games[: sizes[0]])
        return (len(sizes), tuple(seeds.tolist())) if max(len(sizes), seeds.min()) >= FEWEST_SEEDS else None

    @cached_property
    def weights(self) -> Weights:
        """The weights of the finished runs."""
        return Weights.of(self.games[~np.isnan(self.scores)])

    def _spreads(self, linear: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the mean by encoder and game, each game's variance between seeds, and its degrees of freedom."""
        assert self.strata is not None
        count, seeds = self.strata[0], np.array(self.strata[1])
        values, firsts = linear.reshape(count, -1), seeds.cumsum() - seeds
        means = np.add.reduceat(values, firsts, axis=1) / seeds
        centres = np.where(seeds > 1, means, means.mean(0))  # with one seed, use the spread between encoders
        freedoms = np.where(seeds > 1, count * (seeds - 1), count - 1)
        squares = np.add.reduceat(((values - centres.repeat(seeds, axis=1)) ** 2).sum(0), firsts)
        return means, squares / freedoms, freedoms

    def _estimate(self, value: float, spreads: tuple[np.ndarray, ...], kept: float = 1.0) -> Estimate:
        """Estimate the variance of `value`, treated as a mean of game means. `kept` scales the degrees of freedom."""
        assert self.strata is not None
        means, variances, freedoms = spreads
        (count, games), seeds = means.shape, np.array(self.strata[1])
        parts = list(zip((variances / seeds / games**2).tolist(), (kept * freedoms).tolist(), strict=True))
        of_seeds, of_encoders = sum(part for part, _ in parts), float(means.mean(1).var(ddof=1)) if count > 1 else 0.0
        if max(of_seeds, of_encoders) < _ROUNDING**2:
            variance, freedom = _variance_of_ties(self.weights.runs)
            parts = [(of_seeds := variance * count, freedom)]
        parts += zip((self.luck[0] ** 2, self.luck[1] ** 2 / games), _ENCODER_STD_FREEDOM, strict=True)
        variance, freedom = sum(part for part, _ in parts), satterthwaite(parts)
        if count > 1:  # the variance between encoders can be measured, so the assumed value is only a floor
            variance = max(variance, of_encoders)
            freedom = min(freedom, count - 1 + _ENCODER_STD_FREEDOM[0] * any(self.luck))
        return Estimate(value, variance / count, of_seeds / count, freedom)

    @cached_property
    def _values(self) -> np.ndarray:
        finished = self.scores[~np.isnan(self.scores)]
        return aggregates(finished, self.weights) if len(finished) else np.full(2, math.nan)

    @cached_property
    def _iqm_spreads(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._spreads(winsorised(self.scores, self.weights))

    @property
    def variances(self) -> np.ndarray:
        """Each game's variance between seeds, in the units of the IQM."""
        return self._iqm_spreads[1]

    @cached_property
    def iqm(self) -> Estimate:
        if not self.strata:
            return Estimate(float(self._values[0]))
        count = self.weights.runs
        return self._estimate(float(self._values[0]), self._iqm_spreads, (count - 2 * (count // 4) - 1) / (count - 1))

    @property
    def optimality_gap(self) -> Estimate:
        value = float(self._values[1])
        return self._estimate(value, self._spreads(np.minimum(self.scores, 1))) if self.strata else Estimate(value)

    def intervals(self) -> np.ndarray:
        """Return the 95% intervals of the IQM and of the optimality gap, one per row."""
        return np.array([self.iqm.interval(), np.maximum(self.optimality_gap.interval(), 0)])
