"""Random numbers as a hash of their place, the same on every engine, device and mesh."""

import numpy as np

from jaxclf._core.backend import namespace
from jaxclf._core.base import Array
from jaxclf._core.loop import hash_bits

FOLDS, HELD_OUT, ROWS, COLUMNS, CUTS = range(5)
"""What a stream of numbers is for."""


def uniform(seed: Array, use: int, tree: Array | int, count: int) -> Array:
    """`count` float32 from 0 to below 1. `seed` is one uint32."""
    xp = namespace(seed, tree)
    stream = hash_bits(seed[None] ^ hash_bits(xp.asarray(5 * tree + use).astype(np.uint32)[None]))
    bits = hash_bits(xp.arange(count, dtype=np.uint32) * np.uint32(0x9E3779B9) + stream)
    return (bits >> 8).astype(np.float32) * np.float32(2**-24)
