"""Newton steps for a batch of small logistic problems, such as the rows of a factorisation."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import Tile, fori_loop, namespace
from jaxclf._core.base import Array


def solve_batch(matrices: Array, vectors: Array) -> Array:
    """Solve positive definite systems `(batch, d, d)` for `(batch, d)`, by Gauss-Jordan.

    The batch goes last, so that each elimination is plain vector arithmetic on any device.
    """
    xp = namespace(vectors)
    size = vectors.shape[1]
    # A little more on the diagonal keeps pivots positive where rounding swamps the penalty.
    lift = 1 + 8 * float(jnp.finfo(vectors.dtype).eps) * xp.eye(size, dtype=vectors.dtype)
    matrices = matrices * lift[None]
    if size == 1:
        return vectors / matrices[:, 0]
    if size == 2:  # Written out, this is a few kernels and no loop.
        ratio = matrices[:, 0, 1] / matrices[:, 0, 0]
        last = (vectors[:, 1] - ratio * vectors[:, 0]) / (
            matrices[:, 1, 1] - ratio * matrices[:, 0, 1]
        )
        return xp.stack([vectors[:, 0] / matrices[:, 0, 0] - ratio * last, last], axis=1)
    system = xp.concatenate([matrices, vectors[..., None]], axis=2)

    def lines(system: Array, pivot: Any) -> tuple[Array, Array]:
        return system[pivot] / system[pivot, pivot][None], system[:, pivot]

    # With the pivot's row and column read a step ahead, XLA updates the system in place.
    def eliminate(pivot: Array, state: tuple) -> tuple:
        system, row, column = state
        system = Tile(pivot, 1).put(system - column[:, None] * row[None], row[None])
        return system, *lines(system, xp.minimum(pivot + 1, size - 1))

    system = system.transpose(1, 2, 0).copy()
    return fori_loop(0, size, eliminate, (system, *lines(system, 0)))[0][:, -1].T


def approach_batch(
    times: Callable[[Array], Array], diagonal: Array, vectors: Array, count: int
) -> Array:
    """`count` conjugate gradients towards `solve_batch`, for matrices known by their products.

    As at the solution, the quadratic is least along each result at length 1.
    """
    xp = namespace(vectors)

    def share(part: Array, whole: Array) -> Array:
        return part / xp.where(whole > 0, whole, np.inf)

    def iterate(_: Array, state: tuple) -> tuple:
        solution, residual, direction, last_size = state
        steepest = residual / diagonal
        size = xp.sum(residual * steepest, axis=1, keepdims=True)
        direction = steepest + share(size, last_size) * direction
        product = times(direction)
        length = share(size, xp.sum(direction * product, axis=1, keepdims=True))
        return solution + length * direction, residual - length * product, direction, size

    zeros = xp.zeros_like(vectors)
    return fori_loop(0, count, iterate, (zeros, vectors, zeros, zeros[:, :1]))[0]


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
