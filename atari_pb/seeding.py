"""Random streams named by what they are for, so that none depends on what was drawn before."""

import hashlib

import numpy as np


def derive_seed(*names: object) -> int:
    """A 63-bit seed. Unlike `seed + index`, neighbouring runs share none."""
    digest = hashlib.blake2b("\0".join(map(str, names)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def stream(*names: object) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*names))
