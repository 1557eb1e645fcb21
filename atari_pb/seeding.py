"""Random streams seeded by name, so that no stream depends on earlier draws."""

import hashlib

import numpy as np


def derive_seed(*names: object) -> int:
    """Hash the names to a 63-bit seed. Unlike with `seed + index`, neighbouring runs never share a seed."""
    digest = hashlib.blake2b("\0".join(map(str, names)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def stream(*names: object) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*names))
