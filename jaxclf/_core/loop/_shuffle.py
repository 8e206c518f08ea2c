"""Shuffled epochs that store no permutation: a batch costs the same however many rows there are."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import random_bits, to_device
from jaxclf._core.base import Array

_ROUNDS = 24


class Cursor(NamedTuple):
    """A place in an endless stream of epochs."""

    seed: Array
    """The current epoch's. It rises by one for each."""
    offset: Array

    @classmethod
    def first(cls, key: Array) -> "Cursor":
        return cls._make(to_device((random_bits(key, ()), np.int32(0))))

    def draw(self, count: Any, slots: Array, taken: Any) -> tuple[Array, "Cursor"]:
        """What lies `slots` ahead in shuffles of `range(count)`, and the cursor `taken` ahead."""
        count = jnp.maximum(count, 1).astype(jnp.int32)

        def ahead(places: Any) -> "Cursor":
            epochs, offset = jnp.divmod(self.offset + places, count)
            return Cursor(self.seed + epochs.astype(jnp.uint32), offset)

        return _shuffled(*ahead(slots), count), ahead(taken)


def _shuffled(seed: Array, index: Array, count: Array) -> Array:
    """Hoang, Morris and Rogaway's swap-or-not shuffle, a bijection for any count."""
    seed = hash_bits(seed)

    def swap(number: Array, index: Array) -> Array:
        key = hash_bits(seed + number.astype(jnp.uint32) * np.uint32(0x9E3779B9))
        uniform = (key >> 8).astype(jnp.float32) * 2.0**-24
        total = jnp.minimum((uniform * count.astype(jnp.float32)).astype(jnp.int32), count - 1)
        partner = total - index
        partner += jnp.where(partner < 0, count, 0)
        coin = hash_bits(key ^ jnp.maximum(index, partner).astype(jnp.uint32)) >> 31
        return jnp.where(coin == 1, partner, index)

    # Unrolled whole, it would be fused into the gather of rows, and run again for every cell.
    return jax.lax.fori_loop(0, _ROUNDS, swap, index, unroll=4)


def hash_bits(bits: Array) -> Array:
    """MurmurHash3's finaliser: each input bit flips about half of the output's."""
    bits = bits ^ bits >> 16
    for factor, shift in (0x85EBCA6B, 13), (0xC2B2AE35, 16):
        bits *= np.uint32(factor)  # In place for NumPy.
        bits ^= bits >> shift
    return bits
