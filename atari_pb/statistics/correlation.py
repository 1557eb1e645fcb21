"""Correlations between two lists of scores."""

import math

import numpy as np


def pearson(first: np.ndarray, second: np.ndarray) -> tuple[float, float, float]:
    """The correlation with Fisher's 95% interval. NaN where there are too few points, or no spread."""
    if len(first) < 3 or not np.ptp(first) or not np.ptp(second):
        return math.nan, math.nan, math.nan
    r = float(np.corrcoef(first, second)[0, 1])
    if len(first) == 3:
        return r, math.nan, math.nan
    centre, margin = math.atanh(min(max(r, -1 + 1e-12), 1 - 1e-12)), 1.959964 / math.sqrt(len(first) - 3)
    return r, math.tanh(centre - margin), math.tanh(centre + margin)


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Spearman's correlation, with ties at their mean rank."""

    def ranks(values: np.ndarray) -> np.ndarray:
        return np.sign(values[:, None] - values).sum(1)

    return pearson(ranks(first), ranks(second))[0]
