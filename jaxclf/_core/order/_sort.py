"""The one sort. Scores become integers, because both XLA and NumPy sort those fastest."""

import itertools
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core.backend import (
    IN_BOUNDS,
    as_float,
    hide_constants,
    is_float,
    loop_on_cpu,
    namespace,
    narrow_upwards,
)
from jaxclf._core.base import Array
from jaxclf._core.order._cpu_kernels import FEWEST_RADIX_ROWS, radix_sort
from jaxclf._core.order._host_sort import sort_on_host, take_on_host


def order_keys(scores: Array) -> Array:
    """Signed integers of the same width and order. -0.0 ties with 0.0; subnormals do not."""
    signed = np.iinfo(np.dtype(f"i{scores.dtype.itemsize}"))
    if isinstance(scores, jax.Array):
        scores = lax.stop_gradient(scores)
    bits = scores.view(signed.dtype)
    if not is_float(scores):
        return bits ^ signed.min if scores.dtype.kind == "u" else bits
    keys = bits >> (signed.bits - 1)
    keys &= signed.max  # In place for NumPy, where fresh memory costs more than the arithmetic.
    keys ^= bits
    keys += bits < 0 if isinstance(bits, np.ndarray) else (bits < 0).astype(bits.dtype)
    return keys


def exceeds(scores: Array, threshold: Array) -> Array:
    """`scores > threshold` in the order of `order_keys`, whatever the two dtypes."""
    xp = namespace(scores, threshold)
    if xp is jnp and isinstance(scores, np.ndarray):
        scores = narrow_upwards(scores)
    if not is_float(scores):
        return _integers_exceed(scores, threshold)
    if xp is np:
        return scores > threshold
    threshold = _widen(threshold)
    if isinstance(threshold, np.ndarray):
        threshold = -narrow_upwards(-threshold)
    return order_keys(jnp.asarray(_widen(scores))) > order_keys(threshold)


def _integers_exceed(scores: Array, threshold: Array) -> Array:
    if threshold.dtype == scores.dtype:
        return scores > threshold
    xp, limits = namespace(threshold), np.iinfo(scores.dtype)
    below, above = as_float(threshold) < float(limits.min), as_float(threshold) >= float(limits.max)
    whole = xp.floor(xp.where(below | above, 0, threshold)).astype(scores.dtype)
    return below | (~above & (scores > whole))


def take(values: Array, index: Array) -> Array:
    """Gather along the last axis, with indices known to be in range."""
    if isinstance(values, np.ndarray) and isinstance(index, np.ndarray):
        return take_on_host(values, index)
    if values.ndim == 1:
        picked = jnp.asarray(values).at[index]
        return picked.get(**IN_BOUNDS)
    return jnp.take_along_axis(values, index, axis=-1, mode="promise_in_bounds")


def unsort(values: Array, order: Array) -> Array:
    """Undo `take(values, order)`."""
    if namespace(values, order) is jnp:
        return jnp.put_along_axis(jnp.zeros_like(values), order, values, axis=-1, inplace=False)
    placed = np.empty_like(values)
    np.put_along_axis(placed, np.asarray(order), values, axis=-1)
    return placed


def sort_by_key(keys: Array, tags: Array | None = None) -> tuple[Array, Array]:
    """Sort the last axis by `keys`, carrying `tags`: 32 bits or fewer, by default the row numbers.

    Returns both, sorted. With 32-bit keys and the default tags, ties keep their order.
    """
    if isinstance(keys, np.ndarray) and not isinstance(tags, jax.Array):
        return sort_on_host(keys, tags)
    return _sort_in_jax(keys, _row_numbers(keys) if tags is None else tags, flagged=False)


def order_with_flags(keys: Array, first: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The rows in the order of `keys`, and their flags. In a tie, flagged rows come first."""
    rows = _row_numbers(keys)
    _, tags = _sort_in_jax(keys, jnp.where(first, ~rows, rows), flagged=True)
    return jnp.where(tags < 0, ~tags, tags), tags < 0


def _row_numbers(keys: Array) -> jax.Array:
    return lax.broadcasted_iota(jnp.int32, keys.shape, keys.ndim - 1)


def _sort_in_jax(keys: Array, tags: Array, *, flagged: bool) -> tuple[jax.Array, jax.Array]:
    """If `flagged`, negative tags lead their ties."""
    keys, tags = hide_constants((keys, tags.astype(jnp.int32)))
    if keys.dtype.itemsize == 8:
        both = lax.sort(
            (jnp.asarray(keys), jnp.asarray(tags)), is_stable=False, num_keys=1 + flagged
        )
        return both[0], both[1]
    if keys.shape[-1] < FEWEST_RADIX_ROWS:
        return _packed_sort(keys, tags)
    return loop_on_cpu(partial(radix_sort, flagged=flagged), _packed_sort, keys, tags)


def _packed_sort(keys: Array, tags: Array) -> tuple[jax.Array, jax.Array]:
    """One operand takes XLA's fast path, where two call a comparator."""
    sign = jnp.int32(-(2**31))
    with jax.enable_x64(True):
        low = jnp.asarray(tags ^ sign).view(jnp.uint32).astype(jnp.int64)
        packed = lax.sort(jnp.asarray(keys, jnp.int64) << 32 | low, is_stable=False)
        return (packed >> 32).astype(jnp.int32), packed.astype(jnp.int32) ^ sign


def parts_at_most(ours: Sequence[Array], theirs: Sequence[Array]) -> Array:
    """`ours <= theirs`, for `to_parts` of one dtype and shape. A missing part is 0."""
    xp = namespace(ours, theirs)
    verdict, zero = xp.asarray(True), xp.zeros_like(ours[0])
    for pair in reversed(list(itertools.zip_longest(ours, theirs, fillvalue=zero))):
        a, b = map(order_keys, pair)  # As floats, subnormal numbers would all compare equal.
        verdict = (a < b) | ((a == b) & verdict)
    return verdict


def _widen(values: Array) -> Array:
    """`as_float`, keeping subnormal float32, which XLA would flush to zero on the way."""
    wide = as_float(values)
    if not isinstance(values, jax.Array) or (values.dtype, wide.dtype) != (np.float32, np.float64):
        return wide
    steps = as_float(lax.stop_gradient(values).view(np.int32) & (2**31 - 1))
    return jnp.where(steps < 2**23, jnp.where(jnp.signbit(values), -steps, steps) * 2.0**-149, wide)
