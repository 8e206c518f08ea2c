"""Standard errors of a linear model, from the curvature of its objective."""

import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import (
    Tile,
    dot,
    fold_tiles,
    indexed,
    invert_upper,
    namespace,
    rsqrt,
    triangular_factor,
)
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
    xp = namespace(curvature)
    eps = float(jnp.finfo(curvature.dtype).eps)
    diagonal, _ = design.map_blocks(
        lambda block, h: (block.squared().transposed_times(h), ()), curvature
    )
    seen = fitted & (diagonal + l2 > 0)
    unit = xp.where(seen, rsqrt(diagonal + l2), 0)

    def local(part: NarrowDesign, curvature: Array) -> tuple[Array, tuple]:
        rows = len(curvature)
        size = min(rows, max(1024, 4 * design.width))

        def add_tile(tile: Tile, factor: Array) -> Array:
            index = tile.rows()
            root = xp.where(index < rows, xp.sqrt(curvature[index]), 0)
            weighted = part.rows(index).dense() * root[:, None] * unit[None]
            return triangular_factor(xp.concatenate([factor, weighted]))

        empty: Array = xp.zeros((design.width, design.width), unit.dtype)
        return fold_tiles(add_tile, empty, rows, size), ()

    # This ridge is above rounding, so collinear columns leave the errors of the others alone.
    ridge = 16 * eps
    penalty = xp.diag(xp.where(seen, xp.sqrt(l2 * unit * unit + ridge**2), 1))
    factor = triangular_factor(xp.concatenate([penalty, *design.by_device(local, curvature)[0]]))

    identity = xp.eye(design.width, dtype=unit.dtype)
    contrasts = indexed(identity)[-1, :-1].set(-centre) * unit[None]
    lengths = xp.abs(contrasts).max(axis=1)
    inverse = invert_upper(factor)
    spread = dot(contrasts / lengths[:, None], inverse)
    errors = xp.linalg.norm(spread, axis=1)
    from_ridge = ridge * xp.linalg.norm(dot(spread, inverse.T), axis=1) > errors / 4
    return xp.where(fitted, xp.where(seen & ~from_ridge, errors * lengths, np.inf), np.nan)
