"""Sums of a ramp or softplus over all pairs of points on a line, at the cost of a sort.

Only the gaps between neighbours enter, so no sum cancels however far from zero the points lie.
Derivatives are given by rule, as sums of the same kind: autodiff would go wrong at ties.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxclf._core.order import Segments, by_group, order_keys, order_with_flags, take
from jaxclf.losses._series import tails_ahead


class Kernel(NamedTuple):
    """`max(x, 0) ** power / power!`, or if `smooth`, the softplus or derivative that rounds it."""

    power: int
    smooth: bool

    def derivative(self) -> "Kernel":
        return Kernel(self.power - 1, self.smooth)


class SortedPoints(NamedTuple):
    """Rows in rising order of their positions."""

    order: jax.Array
    positive: jax.Array
    gaps: jax.Array
    """n + 1 distances between neighbours, with 0 at both ends.

    Autodiff goes through these beyond the second derivative, and where JAX 0.10 drops a rule,
    as it does for the second derivative of a `scan`.
    """
    positions: jax.Array
    """These only carry derivatives into the rules. Values come from the more exact `gaps`."""
    segments: Segments | None = None
    """If there are groups, each has its own line, and pairs across them do not count."""

    def sorted(self, values: jax.Array) -> jax.Array:
        return jnp.asarray(take(values, self.order))

    def mirrored(self) -> "SortedPoints":
        return SortedPoints(
            self.order[::-1],
            self.positive[::-1],
            self.gaps[::-1],
            -self.positions[::-1],
            None if self.segments is None else self.segments.mirrored(),
        )


def two_sum(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The rounded sum, and its exact remainder."""
    rounded = a + b
    moved = rounded - a
    return rounded, lax.stop_gradient((a - (rounded - moved)) + (b - moved))


def sort_points(
    scores: jax.Array,
    positive: jax.Array,
    margin: Any = 0,
    unit: Any = 1,
    groups: jax.Array | None = None,
) -> SortedPoints:
    """Put negatives at `score / unit`, and positives at `(score - margin) / unit`."""
    largest = jnp.finfo(scores.dtype).max

    def shifted(scores: jax.Array, positive: jax.Array) -> tuple[jax.Array, jax.Array]:
        scores = jnp.clip(scores, -largest, largest)
        shift = jnp.where(positive, -margin, 0).astype(scores.dtype)
        return two_sum(scores, shift)

    # A positive comes before just those negatives that lie strictly above it.
    rounded, remainder = shifted(scores, positive)
    keys = order_keys(lax.stop_gradient(rounded))
    keys += (positive & (remainder >= 0)).astype(keys.dtype)
    order, positive = order_with_flags(keys, positive)
    segments = None
    if groups is not None:
        places, segments = by_group(order, groups)
        order, positive = order[places], positive[places]
    scores = jnp.asarray(take(scores, order))
    rounded, remainder = shifted(scores, positive)
    gaps = (jnp.diff(rounded) + jnp.diff(remainder)) / unit
    positions = _finite(
        (_finite(scores) - jnp.where(positive, margin, 0).astype(scores.dtype)) / unit
    )
    if segments is not None:
        gaps = jnp.where(segments.first[1:], np.inf, gaps)
    gaps = jnp.pad(jnp.minimum(gaps, largest / 4), 1)
    return SortedPoints(order, positive, gaps, positions, segments)


@jax.custom_jvp
def _finite(scores: jax.Array) -> jax.Array:
    return jnp.nan_to_num(scores)


_finite.defjvps(lambda tangent, _, scores: tangent)


def _sums(
    kernels: tuple[Kernel, ...],
    gaps: jax.Array,
    mass: jax.Array,
    segments: Segments | None,
    *,
    transposable: bool = False,
) -> list[jax.Array]:
    def from_the_top(values: jax.Array) -> jax.Array:
        if segments is None:
            return lax.cumsum(values, reverse=True)
        return jnp.asarray(segments.mirrored().running(values[::-1])[::-1])

    def of_next(values: jax.Array) -> jax.Array:
        values = values if segments is None else jnp.where(segments.first, 0, values)
        return jnp.pad(values[1:], (0, 1))

    onward = gaps[1:]
    count = from_the_top(of_next(mass))
    distance = from_the_top(onward * count)
    half_square = from_the_top(onward * (of_next(distance) + onward * count / 2))
    ramps = [count, distance, half_square]
    sums = [ramps[k.power] if k.power >= 0 else jnp.zeros_like(mass) for k in kernels]
    if not kernels[0].smooth:
        return sums

    orders = tuple(1 - kernel.power for kernel in kernels)
    above = tails_ahead(onward, mass, orders, transposable=transposable)
    below = tails_ahead(gaps[-2::-1], mass[::-1], orders, transposable=transposable)[:, ::-1]
    return [
        ramp + above[i] + (-1) ** order * below[i]
        for i, (ramp, order) in enumerate(zip(sums, orders, strict=True))
    ]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def pair_sums(
    kernels: tuple[Kernel, ...], points: SortedPoints, mass: jax.Array
) -> list[jax.Array]:
    """For each kernel and row i, the sum over other rows j of `mass[j] * kernel(x[j] - x[i])`."""
    return _sums(kernels, points.gaps, mass, points.segments)


@functools.partial(pair_sums.defjvp, symbolic_zeros=True)
def _pair_sums_jvp(kernels: tuple[Kernel, ...], primals: tuple, tangents: tuple) -> tuple:
    (points, mass), moves, extra_mass = primals, tangents[0].positions, tangents[1]
    derivatives = tuple(kernel.derivative() for kernel in kernels)
    wanted = tuple(dict.fromkeys(kernels + derivatives))
    sums = dict(zip(wanted, pair_sums(wanted, points, mass), strict=True))
    linear = functools.partial(_sums, gaps=points.gaps, segments=points.segments, transposable=True)
    changes = [jnp.zeros_like(mass) for _ in kernels]
    if not isinstance(moves, SymbolicZero):
        others = linear(derivatives, mass=mass * moves)
        changes = [o - moves * sums[k] for o, k in zip(others, derivatives, strict=True)]
    if not isinstance(extra_mass, SymbolicZero):
        changes = [a + b for a, b in zip(changes, linear(kernels, mass=extra_mass), strict=True)]
    return [sums[kernel] for kernel in kernels], changes


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def summarise(
    summary: Callable[..., jax.Array], kernel: Kernel, points: SortedPoints, masses: list, rows: Any
) -> jax.Array:
    """The number `summary(sums, rows)`, of the `pair_sums` of each of `masses`.

    Its gradient is made of more such sums, and so is as exact, and can be differentiated again.
    """
    return summary([pair_sums((kernel,), points, mass)[0] for mass in masses], rows)


@functools.partial(summarise.defjvp, symbolic_zeros=True)
def _summarise_jvp(
    summary: Callable[..., jax.Array], kernel: Kernel, primals: tuple, tangents: tuple
) -> tuple:
    (points, masses, rows), both = primals, (kernel, kernel.derivative())
    sums, slopes = zip(*(pair_sums(both, points, mass) for mass in masses), strict=True)
    value, (pulls, by_rows) = jax.value_and_grad(summary, (0, 1))(list(sums), rows)
    by_position, by_mass = jnp.zeros_like(points.positions), []
    for mass, slope, pull in zip(masses, slopes, pulls, strict=True):
        felt, felt_slope = (sums[::-1] for sums in pair_sums(both, points.mirrored(), pull[::-1]))
        by_position += mass * felt_slope - pull * slope
        by_mass.append(felt)
    changes = tangents[0].positions, *tangents[1:]
    return value, first_order((by_position, by_mass, by_rows), changes, value)


def first_order(gradients: Any, changes: Any, value: jax.Array) -> jax.Array:
    """How a `value` with these gradients moves with the changes of its inputs."""
    pairs = zip(jax.tree.leaves(gradients), jax.tree.leaves(changes), strict=True)
    terms = (jnp.sum(g * c) for g, c in pairs if not isinstance(c, SymbolicZero))
    return sum(terms, jnp.zeros_like(value))
