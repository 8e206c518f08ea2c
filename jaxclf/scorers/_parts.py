"""Features held exactly, as a sum of the floats that JAX has.

With x64 off, float32 would merge close timestamps. So a value becomes *parts*: its nearest float,
then the nearest float to what that left over, and so on. Three hold any int64, and any float64 in
float32's range. Parts compare in dictionary order as their values do.
"""

from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core import Array, is_float, namespace

Parts: TypeAlias = tuple[jax.Array, ...]

_CACHED_CELLS = 2**15


def to_parts(x: Array) -> Parts:
    """Split `(n, d)` values. Parts of host data are copies, and those all zero are dropped."""
    narrow = is_float(x) and x.dtype.itemsize <= 4
    dtype = np.dtype(np.float32) if narrow else jnp.result_type(float)
    exact = x.dtype.itemsize < dtype.itemsize or x.dtype == dtype
    count = 1 if exact else 1 + x.dtype.itemsize // dtype.itemsize
    if isinstance(x, jax.Array):
        return tuple(jnp.asarray(part) for part in _split(x, dtype, count))
    parts = [_aligned_zeros(x.shape, dtype) for _ in range(count)]
    used, step = 1, max(1, _CACHED_CELLS // x.shape[1])
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, len(x), step):
            for index, part in enumerate(_split(x[start : start + step], dtype, count)):
                if index == 0 or part.any():
                    parts[index][start : start + step], used = part, max(used, index + 1)
    return tuple(jax.device_put(part) for part in parts[:used])


def _split(x: Array, dtype: np.dtype, count: int) -> list[Array]:
    if count == 1:
        return [x.astype(dtype)]
    if is_float(x):
        parts = [x.astype(dtype)]
        rest = np.where(np.isfinite(parts[0]), x - parts[0], 0)
    else:
        # No float holds a whole integer of its own width, but each of these two pieces fits.
        low = x & (4**x.dtype.itemsize - 1)
        high, low = (x - low).astype(float), low.astype(float)
        parts = [(high + low).astype(dtype)]
        rest = (high - parts[0]) + low
    while len(parts) < count:
        parts.append(rest.astype(dtype))
        rest = namespace(rest).subtract(rest, parts[-1])
    return parts


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Memory that XLA takes as it is, without a slow copy."""
    size = int(np.prod(shape)) * dtype.itemsize
    buffer = np.zeros(size + 64, np.uint8)
    return buffer[-buffer.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
