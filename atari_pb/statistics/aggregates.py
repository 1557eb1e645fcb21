"""Normalised scores, and their aggregates over runs."""

import math
from typing import NamedTuple

import numpy as np


def normalise(score: float, random: float, reference: float) -> float:
    """Map the lower of `random` and `reference` to 0, and the higher to 1 (Appendix D). If equal, return 0 or 1."""
    low, high = sorted((random, reference))
    if math.isnan(score + random + reference):
        return math.nan
    return float(score > low) if high == low else (score - low) / (high - low)


def rliable_aggregates(scores: np.ndarray) -> np.ndarray:
    """Compute the reported IQM and optimality gap. rliable is imported here, since importing it takes a second."""
    from rliable import metrics

    return np.array([metrics.aggregate_iqm(scores), metrics.aggregate_optimality_gap(scores)])


class Weights(NamedTuple):
    """Each run's weight in an aggregate where all games count equally."""

    shares: np.ndarray
    runs: int
    """The effective number of runs: the number of games times the fewest runs in any game."""

    @classmethod
    def of(cls, games: np.ndarray) -> "Weights":
        """Compute the weights from each run's game number."""
        runs = np.bincount(games)
        present = runs[runs > 0]
        return cls(1 / (len(present) * runs[games]), len(present) * int(present.min()))

    @property
    def is_even(self) -> bool:
        return self.runs == len(self.shares)

    @property
    def trim(self) -> float:
        """The fraction that the IQM trims at each end. As in rliable, it is floor(runs / 4) / runs."""
        return self.runs // 4 / self.runs


def aggregates(scores: np.ndarray, weights: Weights | None = None) -> np.ndarray:
    """Compute the IQM and optimality gap of each row. Without `weights`, all games need equally many runs."""
    if weights is None or weights.is_even:
        count = scores.shape[-1]
        middle = np.sort(scores, axis=-1)[..., count // 4 : count - count // 4]
        return np.stack([middle.mean(-1), 1 - np.minimum(scores, 1).mean(-1)])
    return np.stack([trimmed_mean(scores, weights.shares, weights.trim), (1 - scores).clip(0) @ weights.shares])


def trimmed_mean(scores: np.ndarray, shares: np.ndarray, trim: float) -> np.ndarray:
    """Return each row's weighted mean without the fraction `trim` at each end. A run on a boundary counts in part."""
    order = np.argsort(scores, axis=-1)
    kept = np.diff(shares[order].cumsum(-1).clip(trim, 1 - trim), prepend=trim)
    return (np.take_along_axis(scores, order, -1) * kept).sum(-1) / (1 - 2 * trim)


def improvement(ours: list[np.ndarray], theirs: list[np.ndarray]) -> float:
    """The probability that one of our runs beats one of theirs in a random game. A tie counts half."""
    return float(np.mean([(np.sign(a[:, None] - b).mean() + 1) / 2 for a, b in zip(ours, theirs, strict=True)]))
