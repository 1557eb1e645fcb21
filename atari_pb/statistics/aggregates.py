"""Normalised scores, and their aggregates over runs."""

import math

import numpy as np


def normalise(score: float, random: float, reference: float) -> float:
    """Appendix D: 0 at the lower of the two scores and 1 at the higher. Where they are equal, 1 for any score above."""
    low, high = sorted((random, reference))
    if math.isnan(score + random + reference):
        return math.nan
    return float(score > low) if high == low else (score - low) / (high - low)


def rliable_aggregates(scores: np.ndarray) -> np.ndarray:
    """The IQM and the optimality gap that reports print. Importing rliable takes a second, which a job can spare."""
    from rliable import metrics

    return np.array([metrics.aggregate_iqm(scores), metrics.aggregate_optimality_gap(scores)])


def aggregates(scores: np.ndarray) -> np.ndarray:
    """`rliable_aggregates` of every row at once, for resamples and for commands that must answer quickly."""
    count = scores.shape[-1]
    middle = np.sort(scores, axis=-1)[..., count // 4 : count - count // 4]
    return np.stack([middle.mean(-1), 1 - np.minimum(scores, 1).mean(-1)])


def improvement(ours: list[np.ndarray], theirs: list[np.ndarray]) -> float:
    """The chance that one of our runs beats one of theirs in a game picked at random. A tie counts half."""
    return float(np.mean([(np.sign(a[:, None] - b).mean() + 1) / 2 for a, b in zip(ours, theirs, strict=True)]))
