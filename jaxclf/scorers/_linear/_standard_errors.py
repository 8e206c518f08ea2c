"""Standard errors of a linear model, from the curvature of its objective."""

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular

from jaxclf._core.backend import Tile, dot, fold_tiles, lapack, triangular_factor
from jaxclf._core.base import Array
from jaxclf._core.solver import NarrowDesign

MAX_COLUMNS = 2000


def standard_errors_of(
    design: NarrowDesign, curvature: Array, l2: Array, fitted: Array, centre: Array
) -> Array:
    """Those of `theta[:-1]` and, last, of the intercept `theta[-1] - centre @ theta[:-1]`.

    A QR factorisation of the rows keeps twice the digits that inverting the Hessian would.
    Parameters that are not `fitted` get NaN, and those that the data cannot tell apart get inf.
    """
    eps = float(jnp.finfo(curvature.dtype).eps)
    diagonal, _ = design.map_blocks(
        lambda block, h: (block.squared().transposed_times(h), ()), curvature
    )
    seen = fitted & (diagonal + l2 > 0)
    unit = jnp.where(seen, lax.rsqrt(diagonal + l2), 0)

    def local(part: NarrowDesign, curvature: Array) -> tuple[Array, tuple]:
        rows = len(curvature)
        size = min(rows, max(1024, 4 * design.width))

        def add_tile(tile: Tile, factor: Array) -> Array:
            index = tile.rows()
            root = jnp.where(index < rows, jnp.sqrt(curvature[index]), 0)
            weighted = part.rows(index).dense() * root[:, None] * unit[None]
            return triangular_factor(jnp.concatenate([factor, weighted]))

        empty: Array = jnp.zeros((design.width, design.width), unit.dtype)
        return fold_tiles(add_tile, empty, rows, size), ()

    # This ridge is above rounding, so collinear columns leave the errors of the others alone.
    ridge = 16 * eps
    penalty = jnp.diag(jnp.where(seen, jnp.sqrt(l2 * unit * unit + ridge**2), 1))
    factor = triangular_factor(jnp.concatenate([penalty, *design.by_device(local, curvature)[0]]))

    identity = jnp.eye(design.width, dtype=unit.dtype)
    contrasts = identity.at[-1, :-1].set(-centre) * unit[None]
    lengths = jnp.abs(contrasts).max(axis=1)
    inverse = lapack(solve_triangular)(factor, identity)
    spread = dot(contrasts / lengths[:, None], inverse)
    errors = jnp.linalg.norm(spread, axis=1)
    from_ridge = ridge * jnp.linalg.norm(dot(spread, inverse.T), axis=1) > errors / 4
    return jnp.where(fitted, jnp.where(seen & ~from_ridge, errors * lengths, jnp.inf), jnp.nan)
