"""The order of training samples, as a pure function of the seed and the step."""

from functools import lru_cache

import numpy as np

from atari_pb.seeding import stream

_BLOCK = 8192


def shuffled(positions: np.ndarray, size: int, seed: int, epoch: int) -> np.ndarray:
    """Return entries of a random permutation of range(size). Building it would take 800 MB for 100 million entries.

    A Feistel network permutes the numbers below a power of four. Applying it again to whatever lands
    outside range(size) leaves a permutation of that range.
    """
    half = np.uint64(max(1, ((size - 1).bit_length() + 1) // 2))
    mask = (np.uint64(1) << half) - np.uint64(1)
    keys = stream("order", seed, epoch).integers(1 << 63, size=6, dtype=np.uint64)
    values = positions.astype(np.uint64)
    outside = np.ones(len(values), bool)
    while outside.any():
        left, right = values[outside] >> half, values[outside] & mask
        for key in keys:
            mixed = (right + key) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
            left, right = right, left ^ ((mixed >> np.uint64(32)) & mask)
        values[outside] = (left << half) | right
        outside = values >= size
    return values.astype(np.int64)


@lru_cache(512)  # two blocks for each of the runs that train in one process
def _block(number: int, size: int, seed: int, epoch: int) -> np.ndarray:
    """Return one block of the permutation. Permuting a block costs little more than a few positions."""
    return shuffled(np.arange(number * _BLOCK, min(size, (number + 1) * _BLOCK)), size, seed, epoch)


def batch_numbers(step: int, batch_size: int, size: int, seed: int) -> np.ndarray:
    """Return the sample indices of one step. A batch may span two epochs, so every batch is full."""
    parts, first, stop = [], step * batch_size, (step + 1) * batch_size
    while first < stop:
        epoch, position = divmod(first, size)
        parts.append(_block(position // _BLOCK, size, seed, epoch)[position % _BLOCK :][: stop - first])
        first += len(parts[-1])
    return np.concatenate(parts)
