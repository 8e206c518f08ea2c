"""Standard errors of items, from the observed information of the marginal likelihood.

By Louis's identity, that is the information were abilities known, less the posterior covariance of
each student's gradient.
"""

import jax
import numpy as np

from jaxclf._core.backend import (
    Tile,
    TileCells,
    dot,
    fold_tiles,
    fori_loop,
    inverse_cholesky,
    namespace,
    program,
    rsqrt,
    softplus,
)
from jaxclf._core.base import Array, sigmoid
from jaxclf.factorisation._item_response._marginal import ItemProblem, Point
from jaxclf.factorisation._item_response._quadrature import SUBGRID_NODES

_MAX_COLUMNS, _MAX_WORK = 2000, 10**11


def check_affordable(shape: tuple[int, int]) -> None:
    if shape[1] > _MAX_COLUMNS or shape[0] * shape[1] ** 2 > _MAX_WORK:
        raise ValueError(
            f"`standard_errors` takes at most {_MAX_COLUMNS:,} columns, and rows x columns^2 up to "
            f"{_MAX_WORK:.0e}, but the shape is {shape}. They involve all pairs of items."
        )


@program("common_slope")
def item_errors(problem: ItemProblem, point: Point, *, common_slope: bool) -> tuple[Array, Array]:
    """Those of discriminations and difficulties. Infinite where nothing bears on a parameter."""
    xp = namespace(point)
    slopes, intercepts = point.items.T
    count = len(slopes)
    information = _information(problem, point) + xp.diag(xp.repeat(problem.precision(), count))
    if common_slope:
        for _ in range(2):
            information = xp.vstack([information[:count].sum(axis=0), information[count:]]).T
    slope = xp.arange(count) * int(not common_slope)
    intercept = xp.arange(count) + len(information) - count

    unknown = xp.diag(information) == 0
    scale = rsqrt(xp.where(unknown, 1, xp.diag(information)))
    identity = xp.eye(len(scale), dtype=scale.dtype)
    scaled = xp.where(identity == 1, 1, information * xp.outer(scale, scale))
    root = inverse_cholesky(scaled)
    covariance = dot(root.T, root) * xp.outer(scale, scale)

    difficulty = -intercepts / slopes
    variance = covariance[intercept, intercept] + difficulty**2 * covariance[slope, slope]
    variance += 2 * difficulty * covariance[slope, intercept]
    return (
        xp.where(unknown[slope], np.inf, xp.sqrt(covariance[slope, slope])),
        xp.where(unknown[intercept], np.inf, xp.sqrt(variance) / xp.abs(slopes)),
    )


def _information(problem: ItemProblem, point: Point) -> Array:
    """Over all slopes, then all intercepts. Students go through in small dense tiles."""
    xp = namespace(point)
    students, count, dtype = problem.by_row.size, len(point.items), point.items.dtype
    slopes, intercepts = point.items.T[:, None, None]

    def add_tile(tile: Tile, totals: tuple) -> tuple:
        rows = tile.rows()
        posterior = jax.tree.map(lambda a: a[rows] if a.ndim else a, point.posterior)
        empty = xp.zeros((tile.size, count), dtype)
        right = problem.by_row.add_to(empty, rows, lambda signed: xp.maximum(signed, 0))[:, None]
        wrong = problem.by_row.add_to(empty, rows, lambda signed: xp.maximum(-signed, 0))[:, None]

        def expand(nodes: Array) -> tuple[Array, Array, Array]:
            scores = slopes * nodes[..., None] + intercepts
            p, q = sigmoid(scores), sigmoid(-scores)
            loss = right * softplus(-scores) + wrong * softplus(scores)
            residual = right * q - wrong * p
            gradient = xp.concatenate([residual * nodes[..., None], residual], axis=2)
            return -loss.sum(axis=2) - nodes**2 / 2, gradient, (right + wrong) * p * q

        # Measured from here, the covariance is no small difference of two large moments.
        typical = expand(posterior.mean[:, None])[1]

        def add_subgrid(subgrid: Array, state: tuple) -> tuple:
            known, second, first = state
            nodes = posterior.grid.nodes(subgrid)
            joint, gradient, curvature = expand(nodes)
            shares = xp.where(rows[:, None] < students, posterior.shares(joint), 0)
            powers = xp.stack([shares * nodes**2, shares * nodes, shares]).reshape(3, -1)
            spread = ((gradient - typical) * xp.sqrt(shares)[..., None]).reshape(-1, 2 * count)
            return (
                known + dot(powers, curvature.reshape(-1, count)),
                second + dot(spread.T, spread),
                first + dot(shares[:, None], gradient - typical)[:, 0],
            )

        start = *totals, xp.zeros_like(typical[:, 0])
        known, second, first = fori_loop(np.int32(0), posterior.grid.subgrids, add_subgrid, start)
        return known, second - dot(first.T, first)

    start = xp.zeros((3, count), dtype), xp.zeros((2 * count, 2 * count), dtype)
    known, missing = TileCells.ITEM_INFORMATION.tile(
        lambda cells: min(students, max(64, cells // (SUBGRID_NODES * count))),
        lambda size: fold_tiles(add_tile, start, students, size),
        xp,
    )
    slope, both, intercept = map(xp.diag, known)
    return xp.block([[slope, both], [both, intercept]]) - missing
