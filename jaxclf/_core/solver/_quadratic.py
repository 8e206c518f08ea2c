"""One Newton step: minimise a quadratic model of the loss, plus the exact penalty.

Conjugate gradients multiply by the rows themselves, so the step is as accurate as the data allow.
A Hessian from a sample of rows only speeds them up, and wide problems do without it.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import (
    all_of,
    any_of,
    cholesky,
    dot,
    invert_upper,
    namespace,
    select,
    totals,
    while_loop,
)
from jaxclf._core.base import Array
from jaxclf._core.design import Block, Design
from jaxclf._core.order import order_keys, sort_by_key
from jaxclf._core.solver._problem import Curvature

_FORCING = 1e-2
"""Far from the optimum, the squared residual need only fall by this factor."""
_COHERENT_ROWS = 2048
"""Over about this many rows a sum's rounding errors may add up; over more they average out."""
_MAX_PRODUCTS = 250
_MAX_FACES = 30
_FEWEST_ENTRANTS = 16


class Move(NamedTuple):
    """A change of the parameters, with what it does to the scores and to the model's gradient."""

    theta: Array
    scores: Array
    gradient: Array

    def plus(self, size: Array | float, other: "Move") -> "Move":
        return jax.tree.map(lambda a, b: a + size * b, self, other)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Quadratic:
    """The smooth part of the objective, to second order. Its Hessian is `Z.T h Z + diag(l2)`."""

    design: Design
    value: Array
    gradient: Array
    curvature: Curvature
    l2: Array
    diagonal: Array
    sketch: Array | None
    """An estimate of the Hessian."""
    negligible: Array | float
    """A step that moves no score by more than this may be the last, and is solved in full."""
    least_gain: Array | None
    """So may a step that gains less than this."""

    def move(self, theta: Array) -> Move:
        def visit(block: Block, curvature: Array) -> tuple[Array, Array]:
            scores = block.times(theta)
            return block.transposed_times(curvature * scores), scores

        if self.curvature.times is None:
            gradient, scores = self.design.map_blocks(visit, self.curvature.diagonal)
        else:
            scores = self.design.scores(theta)
            gradient = self.design.transposed_times(self.curvature.times(scores))
        return Move(theta, scores, gradient + self.l2 * theta)

    def curvature_along(self, move: Move) -> Array:
        """The second derivative along a move; if possible, as a sum in which nothing cancels."""
        xp = namespace(move.theta)
        if self.curvature.times is not None:
            return xp.sum(move.theta * move.gradient)
        ridge = xp.sum(self.l2 * move.theta * move.theta)
        return xp.sum(self.curvature.diagonal * move.scores**2) + ridge

    def no_move(self) -> Move:
        xp = namespace(self.gradient)
        return jax.tree.map(
            xp.zeros_like, Move(self.gradient, self.curvature.diagonal, self.gradient)
        )

    def is_negligible(self, move: Move) -> Array:
        xp = namespace(move.theta)
        small = all_of(xp.abs(move.scores) <= self.negligible)
        return (
            small
            if self.least_gain is None
            else small | (self.curvature_along(move) < self.least_gain)
        )


class _Search(NamedTuple):
    """The state of conjugate gradients. Sizes are squared, preconditioned residuals."""

    gradient: Array
    step: Move
    direction: Array
    size: Array
    first_size: Array
    fresh: Array | bool
    products: Array | int


def smooth_step(
    model: Quadratic,
    gradient: Array,
    free: Array,
    allowed: Callable[[Move], Array | bool] = lambda step: True,
) -> tuple[Move, Array]:
    """Solve `H step = -gradient` for the free parameters, stopping early if it is not `allowed`.

    Also says whether nothing but rounding error is left.
    """
    xp = namespace(gradient)
    free = free & (model.diagonal > 0)
    unit = xp.where(free, 1 / xp.sqrt(model.diagonal), 0)
    eps = jnp.finfo(unit.dtype).eps
    root = None if model.sketch is None else _inverse_root(model.sketch, unit, free)
    # Chasing the gradient's rounding errors would send the step far along collinear columns.
    amplification = free.sum(dtype=unit.dtype) if root is None else xp.sum(root**2)
    noise = eps**2 * model.value * amplification * min(1, _COHERENT_ROWS / len(model.design.live))

    root = None if root is None else root * unit[None]

    def precondition(residual: Array) -> tuple[Array, Array]:
        whitened = unit * residual if root is None else dot(root, residual)
        return unit * whitened if root is None else dot(whitened, root), xp.sum(whitened**2)

    def unfinished(at: _Search) -> Array:
        wanted = (at.size > _FORCING * at.first_size) | model.is_negligible(at.step)
        wanted &= allowed(at.step) & (at.size > noise)
        return (wanted | at.fresh) & (at.products < _MAX_PRODUCTS)

    def iterate(at: _Search) -> _Search:
        move = model.move(at.direction)
        curvature = model.curvature_along(move)
        length = xp.where(curvature > 0, at.size / curvature, 0)
        step = at.step.plus(xp.minimum(length, xp.where(at.size > noise, 1 / eps, 1)), move)

        # Sums over sorted or repeated rows round worse than `noise` allows for. If that has led
        # along a direction which no row can see, take it out of the gradient and start again.
        pull = model.diagonal * at.direction
        norm, slope = totals(pull * at.direction, at.gradient * at.direction)
        unseen = (xp.abs(curvature) < (16 * eps) ** 2 * norm) & (
            slope**2 < (1e3 * eps) ** 2 * model.value * norm
        )
        again = unseen & (at.size > noise)
        gradient, step = select(
            again, (at.gradient - slope / norm * pull, model.no_move()), (at.gradient, step)
        )
        steepest, size = precondition(-gradient - step.gradient)
        direction, first_size = select(
            again, (steepest, size), (steepest + size / at.size * at.direction, at.first_size)
        )
        onward = _Search(gradient, step, direction, size, first_size, again, at.products + 1)
        if model.curvature.times is None:
            return onward

        # Where the loss is flat or concave the model has no minimum, and the line search decides.
        downhill = at.step.plus(xp.where(at.fresh, 1, 0).astype(curvature.dtype), move)
        return select(
            (curvature > 0) | unseen, onward, at._replace(step=downhill, products=_MAX_PRODUCTS)
        )

    direction, size = precondition(-gradient)
    start = _Search(gradient, model.no_move(), direction, size, size, True, 0)
    end = while_loop(unfinished, iterate, start)
    return end.step, end.size <= noise


def _inverse_root(hessian: Array, unit: Array, free: Array) -> Array:
    """The inverse Cholesky factor of the free part, scaled to a unit diagonal and damped."""
    xp = namespace(unit)
    scaled, on_diagonal = hessian * unit[:, None] * unit[None], xp.eye(len(unit), dtype=bool)
    # A column that the sample missed gets its share of the true diagonal.
    padded = xp.where(
        on_diagonal, xp.maximum(scaled, 0.5) + 64 * float(jnp.finfo(unit.dtype).eps), scaled
    )
    root = xp.where(free[None], invert_upper(cholesky(padded).T).T, 0)
    return xp.where(
        xp.isfinite(xp.sum(root**2)), root, (on_diagonal & free[None]).astype(root.dtype)
    )


class _Face(NamedTuple):
    """The step so far, and the parameters that it has left free to move."""

    total: Move
    free: Array
    solved: Any
    changed: Any
    number: Any


def l1_step(model: Quadratic, theta: Array, l1: Array) -> tuple[Move, Array]:
    """`smooth_step` under an L1 penalty, by active sets: a parameter that reaches 0 stays there."""
    xp = namespace(theta)

    def excess(gradient: Array) -> Array:
        """What freeing each parameter from 0 would gain, on its own."""
        pull = xp.maximum(xp.abs(gradient) - l1, 0)
        return xp.where(model.diagonal > 0, pull**2 / model.diagonal, 0)

    # At most doubling the support keeps each system small and regular, however wide the data.
    held = (theta == 0) & (l1 > 0)
    gain = xp.where(held, excess(model.gradient), 0)
    entrants = xp.clip(xp.sum(~held), _FEWEST_ENTRANTS, len(theta))
    cutoff = sort_by_key(order_keys(gain))[0][-entrants]
    free = ~held | ((gain > 0) & (order_keys(gain) >= cutoff))
    sign = xp.where(l1 > 0, xp.sign(xp.where(held, -model.gradient, theta)), 0)

    def solve_face(face: _Face) -> _Face:
        total, free = face.total, face.free
        gradient = model.gradient + total.gradient + l1 * sign
        at = theta + total.theta
        step, solved = smooth_step(
            model, gradient, free, lambda s: all_of(sign * (at + s.theta) >= 0)
        )
        step, stopped = _stop_at_zero(model, gradient, step, at, sign)
        total = total.plus(1, step)
        total = total._replace(theta=xp.where(stopped, -theta, total.theta))
        return _Face(total, free & ~stopped, solved, any_of(stopped), face.number + 1)

    start = _Face(model.no_move(), free, np.False_, np.True_, 0)
    total, free, solved, changed, _ = while_loop(
        lambda face: face.changed & (face.number < _MAX_FACES), solve_face, start
    )
    missed = xp.where(free, 0, excess(model.gradient + total.gradient))
    tolerance = 1e3 * float(jnp.finfo(theta.dtype).eps) ** 2 * model.value
    return total, solved & ~changed & all_of(missed <= tolerance)


def _stop_at_zero(
    model: Quadratic, gradient: Array, step: Move, theta: Array, sign: Array
) -> tuple[Move, Array]:
    """Shorten or project `step` so that no parameter changes sign. Also says which stop at 0."""
    xp = namespace(theta)
    reach = xp.where(sign * step.theta < 0, xp.maximum(-theta / step.theta, 0), np.inf)
    first = xp.minimum(reach.min(), 1)
    straight = model.no_move().plus(first, step)

    def change(move: Move) -> Array:
        return xp.sum(move.theta * (gradient + move.gradient / 2))

    def project(state: tuple) -> tuple:
        length = state[0] / 4
        return length, model.move(xp.where(reach <= length, -theta, length * step.theta))

    def worse(state: tuple) -> Array:
        return (state[0] / 4 > xp.maximum(first, 1e-2)) & ~(change(state[1]) < change(straight))

    length, projected = while_loop(worse, project, (xp.full_like(first, 4), straight))
    better = (length <= 1) & (change(projected) < change(straight))
    move = select(better, projected, straight)
    return move, reach <= xp.where(better, length, first)
