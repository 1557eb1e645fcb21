"""Whether one method beats another, in the games that both have."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from atari_pb.statistics.aggregates import improvement
from atari_pb.statistics.estimates import Estimate, Runs, satterthwaite

LEVEL = 0.05
_NORMAL, _FOR_POWER = 1.959964, 0.841621  # the normal quantiles of 97.5% and of 80%
_MOST_SEEDS = 1000


class Difference:
    """Our IQM less theirs, by Welch's test. What cannot be said of so few runs is NaN."""

    def __init__(self, ours: Runs, theirs: Runs) -> None:
        self.games = np.intersect1d(ours.games, theirs.games)
        self._both = ours.on(self.games), theirs.on(self.games)
        self.estimate = Estimate(math.nan)
        if len(self.games):
            one, other = (runs.iqm for runs in self._both)
            freedom = satterthwaite((each.variance, each.freedom) for each in (one, other))
            variance, of_seeds = one.variance + other.variance, one.of_seeds + other.of_seeds
            self.estimate = Estimate(one.value - other.value, variance, of_seeds, freedom)

    @cached_property
    def p_value(self) -> float:
        from scipy.special import stdtr

        value, variance, _, freedom = self.estimate
        if variance < 1e-24:  # equal scores leave only rounding
            return float(abs(value) < 1e-9)
        return 2 * float(stdtr(freedom, -abs(value) / math.sqrt(variance)))

    def improvement(self) -> tuple[float, float, float]:
        """The probability of improvement, with Wilson's 95% interval.

        Each game counts as the trials that give Mann and Whitney's variance. The encoders' luck makes those fewer, by
        as much as it widens the difference.
        """
        finished = [
            [runs.scores[(runs.games == game) & ~np.isnan(runs.scores)] for runs in self._both] for game in self.games
        ]
        if not (pairs := [pair for pair in finished if all(map(len, pair))]):
            return math.nan, math.nan, math.nan
        chance, (_, variance, of_seeds, _) = improvement(*map(list, zip(*pairs, strict=True))), self.estimate
        if math.isnan(variance):
            return chance, math.nan, math.nan
        trials = len(pairs) ** 2 / sum((len(a) + len(b) + 1) / (3 * len(a) * len(b)) for a, b in pairs)
        weight = _NORMAL**2 / max(1.0, trials * (of_seeds / variance if variance else 1))
        centre, margin = chance + weight / 2, math.sqrt(weight * chance * (1 - chance) + weight**2 / 4)
        return chance, (centre - margin) / (1 + weight), (centre + margin) / (1 + weight)

    def seeds_needed(self) -> tuple[float, float]:
        """The seeds of fine-tuning, or else of pre-training, with which a true difference of this size would be found
        four times in five. Each method would need them. NaN means that no sensible number would do."""
        value, variance = self.estimate[:2]
        if math.isnan(variance):
            return math.nan, math.nan
        allowed = (value / (_NORMAL + _FOR_POWER)) ** 2
        designs = [(runs.iqm, runs.strata[0], min(runs.strata[1])) for runs in self._both if runs.strata]

        def needed(of_one: float, room: float, now: int) -> float:
            count = max(now + 1, math.ceil(of_one / room)) if room > 0 else math.inf
            return count if count <= _MOST_SEEDS else math.nan

        of_one_seed = sum(iqm.of_seeds * seeds for iqm, _, seeds in designs)
        of_one_encoder = sum(iqm.variance * encoders for iqm, encoders, _ in designs)
        return (
            needed(of_one_seed, allowed - (variance - self.estimate.of_seeds), min(each[2] for each in designs)),
            needed(of_one_encoder, allowed, min(each[1] for each in designs)),
        )


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Corrected so that, of all these tests together, any is wrongly significant at most as often as one would be."""
    values = np.array(p_values, float)
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    values[order] = np.maximum.accumulate(values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return values
