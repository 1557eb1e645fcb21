"""Normalised scores, their aggregates and their intervals."""

import math
from collections.abc import Iterator

import numpy as np

from atari_pb.seeding import stream

FEWEST_SEEDS = 3
_CURVE_POINTS = 20
_DRAWS_AT_ONCE, _SCORES_IN_CACHE = 1 << 22, 1 << 15


def normalise(score: float, random: float, reference: float) -> float:
    """Appendix D: 0 at the lower of the two scores and 1 at the higher. Where they are equal, 1 for any score above."""
    low, high = sorted((random, reference))
    if math.isnan(score + random + reference):
        return math.nan
    return float(score > low) if high == low else (score - low) / (high - low)


def aggregates(scores: np.ndarray) -> np.ndarray:
    """The IQM and the optimality gap over the last axis, as rliable defines them; importing it takes seconds."""
    count = scores.shape[-1]
    middle = np.sort(scores, axis=-1)[..., count // 4 : count - count // 4]
    return np.stack([middle.mean(-1), 1 - np.minimum(scores, 1).mean(-1)])


def _resamples(encoders: int, seeds: tuple[int, ...], reps: int) -> Iterator[np.ndarray]:
    """Blocks of bootstrap samples, a sample a row, as places among runs that are ordered by encoder, game and seed."""
    counts, runs = np.array(seeds), sum(seeds)
    starts = counts.cumsum() - counts
    if counts.min() == counts.max():
        high, starts = counts[0], np.tile(starts, counts[0])
    else:
        high, starts = counts.repeat(counts), starts.repeat(counts)
    # Seeded with 0, rliable draws these very numbers from NumPy's global generator.
    as_rliable, rng = np.random.RandomState(0), stream("bootstrap")
    drawn_encoders = rng.integers(encoders, size=(reps, encoders, 1))
    block = max(1, _DRAWS_AT_ONCE // (encoders * runs))
    for first in range(0, reps, block):
        size = (min(block, reps - first), encoders, runs)
        if encoders == 1:
            drawn = as_rliable.randint(high, size=size, dtype=np.int32)
        else:
            drawn = rng.integers(high, size=size, dtype=np.int16 if counts.max() < 2**15 else np.int32)
        yield (drawn + starts + drawn_encoders[first : first + block] * runs).reshape(size[0], -1)


def stratified_intervals(cells: np.ndarray, encoders: int, seeds: tuple[int, ...], reps: int) -> np.ndarray:
    """`intervals` of each row of `cells`, whose runs are ordered by encoder, game and seed. `seeds` counts each game's.

    The rows share their draws, which cost more than the aggregates do, and each gets what it would get alone.
    """
    found, done = np.empty((len(cells), 2, reps)), 0
    in_cache = max(1, _SCORES_IN_CACHE // cells.shape[1])
    for block in _resamples(encoders, seeds, reps):
        for drawn in np.split(block, range(in_cache, len(block), in_cache)):
            for scores, values in zip(cells, found, strict=True):
                values[:, done : done + len(drawn)] = aggregates(scores.take(drawn))
            done += len(drawn)
    return np.percentile(found, [2.5, 97.5], axis=2).swapaxes(0, 1)


def intervals(scores: np.ndarray, reps: int) -> np.ndarray | None:
    """95% intervals of `aggregates`, as [[lows], [highs]], from scores of shape (encoders, seeds, games).

    With one encoder, each game's seeds are resampled: rliable's stratified bootstrap. With several, the
    encoders are resampled first, for all games together.
    """
    encoders, seeds, games = scores.shape
    if max(encoders, seeds) < FEWEST_SEEDS:
        return None
    return stratified_intervals(scores.swapaxes(1, 2).reshape(1, -1), encoders, (seeds,) * games, reps)[0]


def mean_interval(scores: np.ndarray, reps: int = 2000) -> np.ndarray:
    """The 95% bootstrap interval of the mean over the last axis, as [lows, highs]."""
    count = scores.shape[-1]
    means = scores[..., stream("bootstrap").integers(count, size=(reps, count))].mean(-1)
    return np.percentile(means, [2.5, 97.5], axis=-1)


def sampled_curves(curves: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """From each run's [steps, values], common steps and a (steps, runs) array of the values just before each.

    The steps start once every run has a value, so that a line is always over the same runs.
    """
    if not all(curve.size for curve in curves):
        return np.empty(0), np.empty((0, len(curves)))
    first, last = max(curve[0, 0] for curve in curves), max(curve[0, -1] for curve in curves)

    def recent(steps: np.ndarray, values: np.ndarray, at: float) -> float:
        start, stop = np.searchsorted(steps, [at - last / _CURVE_POINTS, at], side="right")
        return float(values[min(start, stop - 1) : stop].mean())

    grid = np.unique(np.linspace(first, last, _CURVE_POINTS))
    if all(curve.shape[1] <= _CURVE_POINTS and np.array_equal(curve[0], curves[0][0]) for curve in curves):
        grid = curves[0][0]  # a finer one would draw stairs
    return grid, np.array([[recent(curve[0], curve[1], at) for curve in curves] for at in grid])


def improvement(ours: list[np.ndarray], theirs: list[np.ndarray]) -> float:
    """The chance that one of our runs beats one of theirs in a game picked at random. A tie counts half."""
    return float(np.mean([(np.sign(a[:, None] - b).mean() + 1) / 2 for a, b in zip(ours, theirs, strict=True)]))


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
    """Spearman's, with ties at their mean rank."""

    def ranks(values: np.ndarray) -> np.ndarray:
        return np.sign(values[:, None] - values).sum(1)

    return pearson(ranks(first), ranks(second))[0]
