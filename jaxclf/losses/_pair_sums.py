"""Sums of a ramp or softplus over all pairs of points on a line, at the cost of a sort.

Only the gaps between neighbours enter, so no sum cancels however far from zero the points lie.
Derivatives are given by rule, as sums of the same kind: autodiff would go wrong at ties.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxclf._core import order_keys, order_with_flags, take
from jaxclf.losses._series import tails_ahead


class Kernel(NamedTuple):
    """`max(x, 0) ** power / power!`, or if `smooth`, the softplus or derivative that rounds it."""

    power: int
    smooth: bool

    def derivative(self) -> "Kernel":
        return Kernel(self.power - 1, self.smooth)


class Line(NamedTuple):
    """Rows in rising order of their positions."""

    order: jax.Array
    positive: jax.Array
    gaps: jax.Array
    """n + 1 distances between neighbours, with 0 at both ends."""
    positions: jax.Array
    """These only carry derivatives. Values come from `gaps`, which are more exact."""

    def mirrored(self) -> "Line":
        return Line(self.order[::-1], self.positive[::-1], self.gaps[::-1], -self.positions[::-1])


def line_up(scores: jax.Array, positive: jax.Array, margin: Any = 0, unit: Any = 1) -> Line:
    """Put negatives at `score / unit`, and positives at `(score - margin) / unit`."""
    largest = jnp.finfo(scores.dtype).max

    def shifted(scores: jax.Array, positive: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The position as a rounded sum and its exact remainder."""
        scores = jnp.clip(scores, -largest, largest)
        shift = jnp.where(positive, -margin, 0).astype(scores.dtype)
        rounded = scores + shift
        moved = rounded - scores
        return lax.stop_gradient((rounded, (scores - (rounded - moved)) + (shift - moved)))

    # A positive comes before just those negatives that lie strictly above it.
    rounded, remainder = shifted(scores, positive)
    keys = order_keys(rounded)
    keys += (positive & (remainder >= 0)).astype(keys.dtype)
    order, positive = order_with_flags(keys, positive)
    scores = take(scores, order)
    rounded, remainder = shifted(scores, positive)
    gaps = (jnp.diff(rounded) + jnp.diff(remainder)) / lax.stop_gradient(unit)
    positions = (_finite(scores) - jnp.where(positive, margin, 0).astype(scores.dtype)) / unit
    return Line(order, positive, jnp.pad(jnp.minimum(gaps, largest), 1), positions)


@jax.custom_jvp
def _finite(scores: jax.Array) -> jax.Array:
    return jnp.nan_to_num(scores)


_finite.defjvps(lambda tangent, _, scores: tangent)


def _sums(
    kernels: tuple[Kernel, ...], gaps: jax.Array, mass: jax.Array, *, transposable: bool = False
) -> list[jax.Array]:
    def from_the_top(values: jax.Array) -> jax.Array:
        return lax.cumsum(values, reverse=True)

    def of_next(values: jax.Array) -> jax.Array:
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
def pair_sums(kernels: tuple[Kernel, ...], line: Line, mass: jax.Array) -> list[jax.Array]:
    """For each kernel and row i, the sum over other rows j of `mass[j] * kernel(x[j] - x[i])`."""
    return _sums(kernels, line.gaps, mass)


@functools.partial(pair_sums.defjvp, symbolic_zeros=True)
def _pair_sums_jvp(kernels: tuple[Kernel, ...], primals: tuple, tangents: tuple) -> tuple:
    (line, mass), moves, extra_mass = primals, tangents[0].positions, tangents[1]
    derivatives = tuple(kernel.derivative() for kernel in kernels)
    wanted = tuple(dict.fromkeys(kernels + derivatives))
    sums = dict(zip(wanted, pair_sums(wanted, line, mass), strict=True))
    linear = functools.partial(_sums, gaps=lax.stop_gradient(line.gaps), transposable=True)
    changes = [jnp.zeros_like(mass) for _ in kernels]
    if not isinstance(moves, SymbolicZero):
        others = linear(derivatives, mass=mass * moves)
        changes = [o - moves * sums[k] for o, k in zip(others, derivatives, strict=True)]
    if not isinstance(extra_mass, SymbolicZero):
        changes = [a + b for a, b in zip(changes, linear(kernels, mass=extra_mass), strict=True)]
    return [sums[kernel] for kernel in kernels], changes


def _against_other_class(kernels: tuple[Kernel, ...], line: Line, mass: jax.Array) -> list:
    """Each row's sums of `kernel(negative - positive)` over the other class."""
    positives = pair_sums(kernels, line, jnp.where(line.positive, 0, mass))
    negatives = pair_sums(kernels, line.mirrored(), jnp.where(line.positive, mass, 0)[::-1])
    return [jnp.where(line.positive, p, n[::-1]) for p, n in zip(positives, negatives, strict=True)]


def _over_positives(line: Line, mass: jax.Array, sums: jax.Array) -> jax.Array:
    return jnp.sum(jnp.where(line.positive, sums, 0) * mass)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def pair_total(kernel: Kernel, line: Line, mass: jax.Array) -> jax.Array:
    """The sum over all (positive, negative) pairs of both masses times the kernel."""
    return _over_positives(
        line, mass, *pair_sums((kernel,), line, jnp.where(line.positive, 0, mass))
    )


@functools.partial(pair_total.defjvp, symbolic_zeros=True)
def _pair_total_jvp(kernel: Kernel, primals: tuple, tangents: tuple) -> tuple:
    (line, mass), moves, extra_mass = primals, tangents[0].positions, tangents[1]
    values, slopes = _against_other_class((kernel, kernel.derivative()), line, mass)
    change = jnp.zeros((), mass.dtype)
    if not isinstance(moves, SymbolicZero):
        change += jnp.sum(jnp.where(line.positive, -mass, mass) * slopes * moves)
    if not isinstance(extra_mass, SymbolicZero):
        change += jnp.sum(values * extra_mass)
    return _over_positives(line, mass, values), change
