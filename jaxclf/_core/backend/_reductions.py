"""Sums by bin, and reductions that compile to one kernel.

On a CPU, XLA splits a reduction of over 32 entries into three kernels or more, each of which takes
some 20 ms to compile. It leaves a reduction of several operands whole.
"""

import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core.backend._arrays import is_float, namespace
from jaxclf._core.backend._mesh import by_shard, row_axes
from jaxclf._core.backend._platform import by_platform
from jaxclf._core.base import Array

_RUN = 1024
"""A float32 sum of more entries than this, taken one by one, would drift."""
_FEW_BINS = 128


def totals(*terms: Array) -> tuple[Array, ...]:
    """The sum of each of several vectors of one length."""

    def apart(terms: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(term.sum() for term in terms)

    if namespace(terms) is np:
        return apart(terms)
    if len(terms[0]) > _RUN and any(term.dtype == np.float32 for term in terms):
        return by_platform(apart, _totals, terms)  # Only a CPU adds one number after another.
    return _totals(terms)


@jax.custom_jvp
def _totals(terms: Sequence[Array]) -> tuple[Array, ...]:
    zeros = tuple(np.zeros((), term.dtype) for term in terms)
    return lax.reduce(tuple(terms), zeros, lambda a, b: tuple(map(operator.add, a, b)), (0,))


@_totals.defjvp
def _totals_jvp(primals: tuple, tangents: tuple) -> tuple:
    """JAX's own rule fails if only some terms have tangents."""
    sums = (t.sum() if is_float(t) else np.zeros((), t.dtype) for t in tangents[0])
    return _totals(*primals), tuple(sums)


def any_of(mask: Array) -> Any:
    """`mask.any(axis=-1)`."""
    return _any_of(mask) if isinstance(mask, jax.Array) and mask.size else mask.any(axis=-1)


def all_of(mask: Array) -> Any:
    """`mask.all(axis=-1)`."""
    return ~any_of(~mask) if isinstance(mask, jax.Array) else mask.all(axis=-1)


@jax.jit(inline=True)
def _any_of(mask: jax.Array) -> jax.Array:
    some, every = lax.reduce(
        (mask, mask), (False, True), lambda a, b: (a[0] | b[0], a[1] & b[1]), (mask.ndim - 1,)
    )
    return some | every  # An unused operand would be dropped.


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

    def by_scatter() -> Array:
        run = max(_RUN, size)
        runs = jnp.zeros((len(bins) // run + 1, size), values.dtype)
        return runs.at[jnp.arange(len(bins)) // run, bins].add(values).sum(axis=0)

    def by_comparing() -> Array:
        """A GPU's scatter adds floats in any order, and slowly where many meet."""
        return jnp.where(
            bins[None] == jnp.arange(size, dtype=bins.dtype)[:, None], values[None], 0
        ).sum(axis=1)

    return by_platform(by_scatter, by_comparing) if size <= _FEW_BINS else by_scatter()
