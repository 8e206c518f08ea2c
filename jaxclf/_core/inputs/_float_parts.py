"""Features held exactly, as a sum of the floats that JAX has.

With x64 off, float32 would merge close timestamps. So a value becomes *parts*: its nearest float,
then the nearest float to what that left over, and so on. Three hold any int64, and any float64 in
float32's range. Parts compare in dictionary order as their values do.
"""

from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxclf._core.backend import aligned_zeros, host_tiles, is_float, namespace
from jaxclf._core.base import Array

Parts: TypeAlias = tuple[Array, ...]

MOST_PARTS = 3


def to_parts(x: Array, dtype: DTypeLike, most: int = MOST_PARTS) -> Parts:
    """Split `(n, d)` values. Parts of host data are copies, and those all zero are dropped."""
    dtype = np.dtype(dtype)
    exact = x.dtype.itemsize < dtype.itemsize or x.dtype == dtype
    count = 1 if exact else min(most, 1 + x.dtype.itemsize // dtype.itemsize)
    if isinstance(x, jax.Array):
        return tuple(jnp.asarray(part) for part in _split(x, dtype, count))
    parts = [aligned_zeros(x.shape, dtype) for _ in range(count)]
    used = 1
    with np.errstate(over="ignore", invalid="ignore"):
        for tile in host_tiles(*x.shape):
            for index, part in enumerate(_split(x[tile], dtype, count)):
                if index == 0 or part.any():
                    parts[index][tile], used = part, max(used, index + 1)
    return tuple(parts[:used])


def _split(x: Array, dtype: np.dtype, count: int) -> list[Array]:
    if count == 1:
        return [x.astype(dtype)]
    xp = namespace(x)
    if is_float(x):
        parts = [x.astype(dtype)]
        rest = xp.where(xp.isfinite(parts[0]), x - parts[0].astype(x.dtype), 0)
    else:
        # No float holds a whole integer of its own width, but each of these two pieces fits.
        low = x & (4**x.dtype.itemsize - 1)
        high, low = (x - low).astype(float), low.astype(float)
        parts = [(high + low).astype(dtype)]
        rest = (high - parts[0].astype(float)) + low
    while len(parts) < count:
        parts.append(rest.astype(dtype))
        rest = rest - parts[-1].astype(rest.dtype)
    return parts
