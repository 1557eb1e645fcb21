"""Bootstrap intervals: the paper's stratified bootstrap, and the bootstrap of a mean."""

from collections.abc import Iterator

import numpy as np

from atari_pb.seeding import stream
from atari_pb.statistics.aggregates import Weights, aggregates

FEWEST_SEEDS = 3


_DRAWS_AT_ONCE, _SCORES_IN_CACHE = 1 << 22, 1 << 15


def _resamples(encoders: int, seeds: tuple[int, ...], reps: int) -> Iterator[np.ndarray]:
    """Yield blocks of bootstrap samples. Each row holds indices into runs ordered by encoder, game and seed."""
    counts, runs = np.array(seeds), sum(seeds)
    starts = counts.cumsum() - counts
    if counts.min() == counts.max():
        high, starts = counts[0], np.tile(starts, counts[0])
    else:
        high, starts = counts.repeat(counts), starts.repeat(counts)
    # With seed 0, rliable draws the same numbers from NumPy's global generator, so our intervals match its own.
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
    """Compute `intervals` for each row of `cells`, ordered by encoder, game and seed. `seeds` is the count per game.

    All rows share the random draws, which cost more than the aggregates. This does not change any row's result.
    """
    found, done = np.empty((len(cells), 2, reps)), 0
    weights = Weights.of(np.tile(np.arange(len(seeds)).repeat(seeds), encoders))
    in_cache = max(1, _SCORES_IN_CACHE // cells.shape[1])
    for block in _resamples(encoders, seeds, reps):
        for drawn in np.split(block, range(in_cache, len(block), in_cache)):
            for scores, values in zip(cells, found, strict=True):
                values[:, done : done + len(drawn)] = aggregates(scores.take(drawn), weights)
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
