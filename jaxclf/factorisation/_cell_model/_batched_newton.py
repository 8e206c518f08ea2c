"""Newton steps for a batch of small logistic problems, such as the rows of a factorisation."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import Tile, any_of, namespace, scan, stop_gradient, while_loop
from jaxclf._core.base import Array

_MAX_STEPS = 1000
_WRITTEN_OUT = 4


def newton(
    newton_move: Callable[[Array], tuple[Array, Array]], start: Array, *, exact: bool = True
) -> Array:
    """The optimum of a logistic problem for each row of `start`, or NaN where it was not reached.

    `newton_move` gives each row's move, and the most that this could change any log-odds. It is not
    `exact` if it uses a bound on the curvature, so that a step only shrinks the error.
    """
    xp = namespace(start)
    # An exact step squares the error, so what is left after one this short is rounding.
    tolerance = float(jnp.finfo(start.dtype).eps) ** (0.35 if exact else 0.7)

    def step(state: tuple) -> tuple:
        theta, _, steps = state
        move, reach = newton_move(theta)
        return theta + safe_length(stop_gradient(reach))[:, None] * move, reach, steps + 1

    theta, reach, _ = while_loop(
        lambda state: any_of(state[1] > tolerance) & (state[2] < _MAX_STEPS),
        step,
        (start, xp.ones_like(start[:, 0]), 0),
    )
    return theta * xp.where(reach <= tolerance, 1, xp.nan).astype(theta.dtype)[:, None]


def solve_batch(matrices: Array, ridge: Array, vectors: Array) -> Array:
    """Solve `matrices + diag(ridge)`, positive definite `(batch, d, d)`, for `(batch, d)`.

    The batch goes last, so that each elimination is plain vector arithmetic on any device.
    """
    xp, size = namespace(vectors), vectors.shape[1]
    # A little more on the diagonal keeps pivots positive where rounding swamps the ridge.
    lift = 1 + 8 * float(jnp.finfo(vectors.dtype).eps)
    if size <= _WRITTEN_OUT:
        rows = [[*(matrices[:, i, j] for j in range(size)), vectors[:, i]] for i in range(size)]
        for i, row in enumerate(rows):
            row[i] = lift * row[i] + ridge[i]
        return xp.stack(_substitute(rows), axis=1)
    matrices = xp.where(
        np.eye(size, dtype=bool)[None], lift * matrices + ridge[None, None], matrices
    )
    system = xp.concatenate([matrices, vectors[..., None]], axis=2)

    def lines(system: Array, pivot: Any) -> tuple[Array, Array]:
        return system[pivot] / system[pivot, pivot][None], system[:, pivot]

    # With the pivot's row and column read a step ahead, XLA updates the system in place.
    def eliminate(state: tuple, pivot: Array) -> tuple:
        system, row, column = state
        system = Tile(pivot, 1).put(system - column[:, None] * row[None], row[None])
        return (system, *lines(system, xp.minimum(pivot + 1, size - 1))), None

    system = system.transpose(1, 2, 0).copy()
    return scan(eliminate, (system, *lines(system, 0)), xp.arange(size))[0][0][:, -1].T


def _substitute(equations: list[list[Array]]) -> list[Array]:
    """Elimination entry by entry, which for a few unknowns compiles sooner than a loop."""
    if not equations:
        return []
    (pivot, *first), *others = equations
    inverse = 1 / pivot
    rest = _substitute(
        [[b - lead * inverse * a for a, b in zip(first, row, strict=True)] for lead, *row in others]
    )
    return [(first[-1] - sum(a * x for a, x in zip(first, rest, strict=False))) * inverse, *rest]


def approach_batch(
    times: Callable[[Array], Array], diagonal: Array, vectors: Array, count: int
) -> Array:
    """`count` conjugate gradients towards `solve_batch`, for matrices known by their products.

    As at the solution, the quadratic is least along each result at length 1.
    """
    xp = namespace(vectors)

    def share(part: Array, whole: Array) -> Array:
        return part / xp.where(whole > 0, whole, np.inf)

    def iterate(state: tuple, _: Array) -> tuple:
        solution, residual, direction, last_size = state
        steepest = residual / diagonal
        size = xp.sum(residual * steepest, axis=1, keepdims=True)
        direction = steepest + share(size, last_size) * direction
        product = times(direction)
        length = share(size, xp.sum(direction * product, axis=1, keepdims=True))
        return (solution + length * direction, residual - length * product, direction, size), None

    zeros = xp.zeros_like(vectors)
    return scan(iterate, (zeros, vectors, zeros, zeros[:, :1]), xp.arange(count))[0][0]


def safe_length(reach: Array, relaxation: Any = 1) -> Array:
    """How much of a Newton step to take if, taken whole, it moves no log-odds more than `reach`.

    The logistic loss's third derivative is no larger than its second, so at length t the
    curvature has grown at most `exp(t * reach)`-fold. Integrating that twice shows that this length
    lowers the objective for any `relaxation` up to 2. No line search is needed, and no comparison
    of two rounded sums. Near the optimum the length tends to `relaxation`.
    """
    xp = namespace(reach)
    reach = xp.maximum(reach, 1e-6)
    return xp.log1p(relaxation * reach) / reach
