"""Running sums and maxima along sorted rows, and the places where ties start and end."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core.backend import is_float, loop_on_cpu, namespace, with_x64
from jaxclf._core.base import Array
from jaxclf._core.order._cpu_kernels import accumulate


def running_sum(values: Array) -> Array:
    """`cumsum` over the last axis, for values that need no gradient."""
    if isinstance(values, np.ndarray):
        return _running_sum_on_host(values)
    return _running_sum(values)


@jax.jit
def _running_sum(values: jax.Array) -> jax.Array:
    parallel = partial(jnp.cumsum, axis=-1, dtype=values.dtype)
    return loop_on_cpu(partial(accumulate, jnp.add), parallel, values)


def _running_sum_on_host(values: np.ndarray) -> np.ndarray:
    if values.strides[-1] < 256 * values.itemsize:
        return np.cumsum(values, axis=-1, dtype=values.dtype)
    # Along a strided axis `cumsum` adds one number at a time, where this adds whole vectors.
    sums = values.copy(order="K")
    for before, current in itertools.pairwise(np.moveaxis(sums, -1, 0)):
        current += before
    return sums


def running_total(values: Array) -> Array:
    """The n + 1 sums of the first 0, 1, ..., n values. Booleans sum to exact integers."""
    if isinstance(values, np.ndarray):
        shape = (*values.shape[:-1], values.shape[-1] + 1)
        totals = np.empty(shape, float if values.dtype.kind == "f" else np.int32)
        totals[..., 0] = 0
        np.cumsum(values, axis=-1, dtype=totals.dtype, out=totals[..., 1:])
        return totals
    values = _pad(values.astype(jnp.int32) if values.dtype == bool else values, 0, 1, 0)
    return _running_weight(values) if is_float(values) else running_sum(values)


@jax.custom_jvp
def _running_weight(weights: jax.Array) -> jax.Array:
    """A total that never falls, and rises only where something was added."""

    def in_a_tree(weights: jax.Array) -> jax.Array:
        rounded = jnp.cumsum(weights, axis=-1, dtype=weights.dtype)
        return lax.cummax(jnp.where(weights == 0, 0, rounded), axis=weights.ndim - 1)

    return loop_on_cpu(_one_by_one, in_a_tree, weights)


_running_weight.defjvps(lambda tangent, *_: jnp.cumsum(tangent, axis=-1, dtype=tangent.dtype))


@with_x64
def _one_by_one(weights: jax.Array) -> jax.Array:
    return accumulate(jnp.add, weights.astype(np.float64)).astype(weights.dtype)


def cuts(sorted_keys: Array) -> Array:
    """How many rows precede each of the n + 1 places where a threshold can fall.

    A place inside a tie repeats the last real one.
    """
    xp, real = namespace(sorted_keys), between_ties(sorted_keys)
    places = xp.broadcast_to(xp.arange(real.shape[-1], dtype=np.int32), real.shape)
    return running_max(xp.where(real, places, 0))


def tie_ends(sorted_keys: Array) -> tuple[Array, Array]:
    """For each row, the places where its tie starts and ends."""
    from_top = cuts(sorted_keys[..., ::-1])[..., :-1]
    return cuts(sorted_keys)[..., :-1], sorted_keys.shape[-1] - from_top[..., ::-1]


def between_ties(sorted_keys: Array) -> Array:
    """Which of the n + 1 places lie at an end, or between two distinct keys."""
    differs = sorted_keys[..., 1:] != sorted_keys[..., :-1]
    return _pad(differs, True, 1, min(sorted_keys.shape[-1], 1))


def running_max(values: Array) -> Array:
    if isinstance(values, np.ndarray):
        return np.maximum.accumulate(values, axis=-1)
    parallel = partial(lax.cummax, axis=values.ndim - 1)
    return loop_on_cpu(partial(accumulate, jnp.maximum), parallel, values)


def _pad(values: Array, fill: int, before: int, after: int) -> Array:
    widths = [(0, 0)] * (values.ndim - 1) + [(before, after)]
    return namespace(values).pad(values, widths, constant_values=fill)
