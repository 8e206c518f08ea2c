"""The mean of a softplus or sigmoid over a short batch, pair by pair.

The classes' sizes are unknown when it compiles, yet n / 2 x n / 2 cells hold every pair. Sort the
smaller class first, so that it lies within the first half. Each of its rows then meets the second
half, and each other row of the first half meets the smaller class.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core.backend import IN_BOUNDS, dot, loop_on_cpu
from jaxclf._core.order import sort_by_key, take
from jaxclf.losses._batch import Batch
from jaxclf.losses._pair_sums import Kernel, first_order, two_sum


class _Rows(NamedTuple):
    """An even number of them, with the smaller class first."""

    scores: jax.Array
    shares: jax.Array
    positive: jax.Array
    in_smaller: jax.Array
    margin: jax.Array


class _Sums(NamedTuple):
    mean: jax.Array
    values: jax.Array
    """For each row, the kernel's mean over the other class; likewise its derivative's."""
    slopes: jax.Array


def is_short(batch: Batch) -> bool:
    """Whether the matrix beats a sort. With several devices the rows may be sharded, so never."""
    return len(batch.mass) <= 320 and jax.device_count() == 1


def matrix_mean(kernel: Kernel, batch: Batch, margin: jax.Array) -> jax.Array:
    """The mean of a smooth `kernel(margin - positive's score + negative's)`."""
    positives, negatives = batch._replace(mass=jnp.ones_like(batch.mass)).class_masses()
    to_even = 0, len(batch.mass) % 2
    in_larger = jnp.pad(batch.positive != (positives <= negatives), to_even, constant_values=True)
    sides, order = sort_by_key(in_larger.astype(np.int32))
    scores, shares, positive = (
        jnp.asarray(take(jnp.pad(values, to_even), order))
        for values in (batch.scores, batch.class_shares(), batch.positive)
    )
    return _mean(kernel, _Rows(scores, shares, positive, jnp.asarray(sides == 0), margin))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _mean(kernel: Kernel, rows: _Rows) -> jax.Array:
    return _sums(kernel, rows).mean


@functools.partial(_mean.defjvp, symbolic_zeros=True)
def _mean_jvp(kernel: Kernel, primals: tuple, tangents: tuple) -> tuple:
    (rows,), (moves,) = primals, tangents
    mean, values, slopes = _sums(kernel, rows)
    pulls = rows.shares * slopes
    gradients = jnp.where(rows.positive, -pulls, pulls), values, pulls.sum() / 2
    return mean, first_order(gradients, (moves.scores, moves.shares, moves.margin), mean)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _sums(kernel: Kernel, rows: _Rows) -> _Sums:
    """Under `vmap`, a CPU holds one matrix at a time. JAX cannot transpose that loop."""
    one = functools.partial(_enumerate, kernel)
    return loop_on_cpu(jax.custom_batching.sequential_vmap(one), one, rows)


@jax.jit(static_argnums=0)
def _enumerate(kernel: Kernel, rows: _Rows) -> _Sums:
    half, largest = len(rows.scores) // 2, jnp.finfo(rows.scores.dtype).max
    scores = jnp.clip(rows.scores, -largest, largest).reshape(2, half)
    shares, smaller = rows.shares.reshape(2, half), rows.in_smaller[:half]
    sign = jnp.where(rows.positive[:half], 1, -1).astype(scores.dtype)
    shifted, remainder = two_sum(scores[0], -sign * rows.margin)
    # Fused with what makes them, these would keep XLA from vectorising the matrix.
    scores, other_half, sign, shifted, remainder = lax.optimization_barrier(
        (scores, smaller.astype(np.int32), sign, shifted, remainder)
    )
    others = scores.at[other_half].get(**IN_BOUNDS)
    # The barrier may give `sign` a zero tangent, which an infinite gap would turn to NaN.
    gaps = lax.stop_gradient(sign)[:, None] * ((others - shifted[:, None]) - remainder[:, None])
    values, slopes = _at_gaps(kernel, jnp.minimum(gaps, largest / 4))

    of_smaller = jnp.where(smaller, shares[0], 0)
    # The shares of the rows that meet each half, and of the rows that they meet there.
    down = jnp.stack([shares[0] - of_smaller, of_smaller])
    across = jnp.stack([of_smaller, shares[1]])

    def by_row(matrix: jax.Array) -> jax.Array:
        first, second = dot(down, matrix)
        own = jnp.where(smaller, dot(matrix, across[1]) + first, dot(matrix, across[0]))
        return jnp.concatenate([own, second])

    mean = dot(dot(down, values).ravel(), across.ravel())
    return _Sums(jnp.asarray(mean), by_row(values), by_row(slopes))


_sums.defjvp(lambda kernel, *point: jax.jvp(functools.partial(_enumerate, kernel), *point))


def _at_gaps(kernel: Kernel, gaps: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The kernel and its derivative. Both sides of each `where` are right at 0, for autodiff."""
    decayed = jnp.exp(jnp.where(gaps > 0, -gaps, gaps))
    larger = 1 / (1 + decayed)
    sigmoid = jnp.where(gaps > 0, 1, decayed) * larger
    if kernel.power == 0:
        return sigmoid, decayed * larger * larger
    # This is `log1p`, as the series of artanh: XLA's own takes three times as long.
    ratio, terms = decayed / (2 + decayed), 2 * gaps.dtype.itemsize
    series = jnp.polyval(2 / np.arange(1, 2 * terms, 2, dtype=gaps.dtype)[::-1], ratio * ratio)
    return jnp.where(gaps > 0, gaps, 0) + ratio * series, sigmoid
