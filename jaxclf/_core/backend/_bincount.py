"""Sums by bin."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core.backend._arrays import is_float, namespace
from jaxclf._core.backend._mesh import by_shard, row_axes
from jaxclf._core.base import Array

_RUN = 1024


def bincount(bins: Array, values: Array, size: int) -> Array:
    """`(..., size)`: the sum of the `values` in each bin of the last axis. Booleans are counted."""
    xp = namespace(bins, values)

    def one(bins: Array, values: Array) -> Array:
        if xp is np:
            sums = np.bincount(bins, values, size)
            return sums if is_float(values) else sums.astype(int)
        axes = row_axes(len(bins))
        return by_shard(lambda *own: (lax.psum(_add_up(size, *own), axes), ()), axes, bins, values)[
            0
        ]

    return xp.vectorize(one, signature="(n),(n)->(k)")(*xp.broadcast_arrays(bins, values))


def _add_up(size: int, bins: Array, values: Array) -> Array:
    if not is_float(values):
        return jnp.zeros(size, jnp.int32).at[bins].add(values.astype(jnp.int32))
    # One long float32 sum would drift, so short runs of rows are summed apart.
    run = max(_RUN, size)
    runs = jnp.zeros((len(bins) // run + 1, size), values.dtype)
    return runs.at[jnp.arange(len(bins)) // run, bins].add(values).sum(axis=0)
