"""Significance tests between two methods, on the games that they share."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from atari_pb.statistics.aggregates import improvement, trimmed_mean
from atari_pb.statistics.estimates import NORMAL, Estimate, Runs, satterthwaite

LEVEL = 0.05
_FOR_POWER = 0.841621  # the normal quantile of 80%
_MOST_SEEDS, _LEAST_P = 1000, 1e-12


def _unseen_variance(fewer: Runs, more: Runs) -> float:
    """Return extra variance for a method with fewer seeds, which may miss rare outcomes: use the other's if larger."""
    assert fewer.strata is not None and more.strata is not None
    if fewer.strata[1] == more.strata[1]:
        return 0.0
    (encoders, seeds), theirs = fewer.strata, np.array(more.strata[1])
    excess = (more.variances - fewer.variances) / seeds
    return max(0.0, float(excess[theirs > seeds].sum())) / (encoders * len(seeds) ** 2)


def _trimming_bias(ours: Runs, theirs: Runs) -> float:
    """Return the difference in IQM that arises only because unequal run counts trim different fractions."""
    fewer, more = sorted((ours, theirs), key=lambda runs: runs.weights.runs)
    if fewer.weights.trim == more.weights.trim:
        return 0.0
    return more.iqm.value - float(trimmed_mean(more.scores, more.weights.shares, fewer.weights.trim))


class Difference:
    """Our IQM minus theirs, with Welch's test. Quantities that cannot be estimated from too few runs are NaN."""

    def __init__(self, ours: Runs, theirs: Runs) -> None:
        self.games = np.array(sorted(ours.played & theirs.played), int)
        self._both = ours.on(self.games), theirs.on(self.games)
        self.estimate = Estimate(math.nan)
        if len(self.games):
            one, other = (runs.iqm for runs in self._both)
            freedom = satterthwaite((each.variance, each.freedom) for each in (one, other))
            variance, of_seeds = one.variance + other.variance, one.of_seeds + other.of_seeds
            if not math.isnan(variance):
                unseen = _unseen_variance(*self._both) + _unseen_variance(*self._both[::-1])
                variance, of_seeds = variance + unseen + _trimming_bias(*self._both) ** 2, of_seeds + unseen
            self.estimate = Estimate(one.value - other.value, variance, of_seeds, freedom)

    @cached_property
    def p_value(self) -> float:
        from scipy.special import stdtr

        value, variance, _, freedom = self.estimate
        return float(np.maximum(2 * stdtr(freedom, -abs(value) / math.sqrt(variance)), _LEAST_P))

    def improvement(self) -> tuple[float, float, float]:
        """The probability of improvement, with Wilson's 95% interval.

        Each game counts as the number of trials that gives the Mann-Whitney variance. The total number of trials is
        then multiplied by (variance due to fine-tuning seeds) / (total variance of the difference).
        """
        finished = [
            [runs.scores[(runs.games == game) & ~np.isnan(runs.scores)] for runs in self._both] for game in self.games
        ]
        if not (pairs := [pair for pair in finished if all(map(len, pair))]):
            return math.nan, math.nan, math.nan
        chance = improvement([ours for ours, _ in pairs], [theirs for _, theirs in pairs])
        _, variance, of_seeds, _ = self.estimate
        if math.isnan(variance):
            return chance, math.nan, math.nan
        trials = len(pairs) ** 2 / sum((len(a) + len(b) + 1) / (3 * len(a) * len(b)) for a, b in pairs)
        weight = NORMAL**2 / max(1.0, trials * of_seeds / variance)
        centre, margin = chance + weight / 2, math.sqrt(weight * chance * (1 - chance) + weight**2 / 4)
        return chance, (centre - margin) / (1 + weight), (centre + margin) / (1 + weight)

    def seeds_needed(self) -> tuple[float, float]:
        """Return the (fine-tuning, pre-training) seeds per method for 80% power. Either number alone suffices.
        NaN means that more than `_MOST_SEEDS` would be needed, or that there is no variance estimate."""
        value, variance = self.estimate[:2]
        if math.isnan(variance):
            return math.nan, math.nan
        allowed = (value / (NORMAL + _FOR_POWER)) ** 2
        designs = [(runs.iqm, runs.strata[0], min(runs.strata[1])) for runs in self._both if runs.strata]

        def needed(of_one: float, budget: float, now: int) -> float:
            count = max(now + 1, math.ceil(of_one / budget)) if budget > 0 else math.inf
            return count if count <= _MOST_SEEDS else math.nan

        of_one_seed = sum(iqm.of_seeds * seeds for iqm, _, seeds in designs)
        of_one_encoder = sum(iqm.variance * encoders for iqm, encoders, _ in designs)
        return (
            needed(of_one_seed, allowed - (variance - self.estimate.of_seeds), min(each[2] for each in designs)),
            needed(of_one_encoder, allowed, min(each[1] for each in designs)),
        )


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Apply Holm's correction, which controls the family-wise error rate. NaNs are not counted as tests."""
    values = np.array(p_values, float)
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    values[order] = np.maximum.accumulate(values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return values
