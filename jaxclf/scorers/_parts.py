"""Features held exactly, as a sum of the floats that JAX has.

With x64 off, float32 would merge close timestamps. So a value becomes *parts*: its nearest float,
then the nearest float to what that left over, and so on. Three hold any int64, and any float64 in
float32's range. Parts compare in dictionary order as their values do.
"""

import itertools
from collections.abc import Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxclf._core import Array, aligned_zeros, is_float, namespace, order_keys

Parts: TypeAlias = tuple[jax.Array, ...]

MOST_PARTS = 3
_CACHED_CELLS = 2**15


def to_parts(x: Array, dtype: DTypeLike, most: int = MOST_PARTS) -> Parts:
    """Split `(n, d)` values. Parts of host data are copies, and those all zero are dropped."""
    dtype = np.dtype(dtype)
    exact = x.dtype.itemsize < dtype.itemsize or x.dtype == dtype
    count = 1 if exact else min(most, 1 + x.dtype.itemsize // dtype.itemsize)
    if isinstance(x, jax.Array):
        return tuple(jnp.asarray(part) for part in _split(x, dtype, count))
    parts = [aligned_zeros(x.shape, dtype) for _ in range(count)]
    used, step = 1, max(1, _CACHED_CELLS // x.shape[1])
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, len(x), step):
            for index, part in enumerate(_split(x[start : start + step], dtype, count)):
                if index == 0 or part.any():
                    parts[index][start : start + step], used = part, max(used, index + 1)
    return tuple(jax.device_put(part) for part in parts[:used])


def at_most(ours: Sequence[jax.Array], theirs: Sequence[jax.Array]) -> jax.Array:
    """`ours <= theirs`, for parts of one dtype and shape. A missing part is 0."""
    verdict, zero = jnp.asarray(True), jnp.zeros_like(ours[0])
    for a, b in reversed(list(itertools.zip_longest(ours, theirs, fillvalue=zero))):
        # As floats, subnormal numbers would all compare equal.
        verdict = jnp.where(order_keys(a) == order_keys(b), verdict, order_keys(a) < order_keys(b))
    return verdict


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
