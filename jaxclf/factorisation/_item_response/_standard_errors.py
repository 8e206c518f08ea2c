"""Standard errors of items, from the observed information of the marginal likelihood.

By Louis's identity, that is the information were abilities known, less the posterior covariance of
each student's gradient.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_factor, cho_solve

from jaxclf._core.backend import Tile, TileCells, dot, fold_tiles, lapack
from jaxclf.factorisation._item_response._marginal import ItemProblem, Point
from jaxclf.factorisation._item_response._quadrature import SUBGRID_NODES

_MAX_COLUMNS, _MAX_WORK = 2000, 10**11


def check_affordable(shape: tuple[int, int]) -> None:
    if shape[1] > _MAX_COLUMNS or shape[0] * shape[1] ** 2 > _MAX_WORK:
        raise ValueError(
            f"`standard_errors` takes at most {_MAX_COLUMNS:,} columns, and rows x columns^2 up to "
            f"{_MAX_WORK:.0e}, but the shape is {shape}. They involve all pairs of items."
        )


@jax.jit(static_argnums=2)
def item_errors(
    problem: ItemProblem, point: Point, common_slope: bool
) -> tuple[jax.Array, jax.Array]:
    """Those of discriminations and difficulties. Infinite where nothing bears on a parameter."""
    slopes, intercepts = point.items.T
    count = len(slopes)
    information = _information(problem, point) + jnp.diag(jnp.repeat(problem.precision(), count))
    if common_slope:
        for _ in range(2):
            information = jnp.vstack([information[:count].sum(axis=0), information[count:]]).T
    slope = jnp.arange(count) * int(not common_slope)
    intercept = jnp.arange(count) + len(information) - count

    unknown = jnp.diag(information) == 0
    scale = lax.rsqrt(jnp.where(unknown, 1, jnp.diag(information)))
    identity = jnp.eye(len(scale), dtype=scale.dtype)
    scaled = jnp.where(identity == 1, 1, information * jnp.outer(scale, scale))
    covariance = lapack(lambda a, b: cho_solve(cho_factor(a), b))(scaled, identity)
    covariance *= jnp.outer(scale, scale)

    difficulty = -intercepts / slopes
    variance = covariance[intercept, intercept] + difficulty**2 * covariance[slope, slope]
    variance += 2 * difficulty * covariance[slope, intercept]
    return (
        jnp.where(unknown[slope], jnp.inf, jnp.sqrt(covariance[slope, slope])),
        jnp.where(unknown[intercept], jnp.inf, jnp.sqrt(variance) / jnp.abs(slopes)),
    )


def _information(problem: ItemProblem, point: Point) -> jax.Array:
    """Over all slopes, then all intercepts. Students go through in small dense tiles."""
    students, count, dtype = problem.by_row.size, len(point.items), point.items.dtype
    size = min(students, max(64, TileCells.ITEM_INFORMATION // (SUBGRID_NODES * count)))
    slopes, intercepts = point.items.T[:, None, None]

    def add_tile(tile: Tile, totals: tuple) -> tuple:
        rows = tile.rows()
        posterior = jax.tree.map(lambda a: a[rows] if a.ndim else a, point.posterior)
        empty = jnp.zeros((size, count), dtype)
        right = problem.by_row.add_to(empty, rows, lambda signed: jnp.maximum(signed, 0))[:, None]
        wrong = problem.by_row.add_to(empty, rows, lambda signed: jnp.maximum(-signed, 0))[:, None]

        def expand(nodes: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
            scores = slopes * nodes[..., None] + intercepts
            p, q = jax.nn.sigmoid(scores), jax.nn.sigmoid(-scores)
            loss = right * jax.nn.softplus(-scores) + wrong * jax.nn.softplus(scores)
            residual = right * q - wrong * p
            gradient = jnp.concatenate([residual * nodes[..., None], residual], axis=2)
            return -loss.sum(axis=2) - nodes**2 / 2, gradient, (right + wrong) * p * q

        # Measured from here, the covariance is no small difference of two large moments.
        typical = expand(posterior.mean[:, None])[1]

        def add_subgrid(subgrid: jax.Array, state: tuple) -> tuple:
            known, second, first = state
            nodes = posterior.grid.nodes(subgrid)
            joint, gradient, curvature = expand(nodes)
            shares = jnp.where(rows[:, None] < students, posterior.shares(joint), 0)
            powers = jnp.stack([shares * nodes**2, shares * nodes, shares]).reshape(3, -1)
            spread = ((gradient - typical) * jnp.sqrt(shares)[..., None]).reshape(-1, 2 * count)
            return (
                known + dot(powers, curvature.reshape(-1, count)),
                second + dot(spread.T, spread),
                first + dot(shares[:, None], gradient - typical)[:, 0],
            )

        start = *totals, jnp.zeros_like(typical[:, 0])
        known, second, first = lax.fori_loop(
            jnp.int32(0), posterior.grid.subgrids, add_subgrid, start
        )
        return known, second - dot(first.T, first)

    start = jnp.zeros((3, count), dtype), jnp.zeros((2 * count, 2 * count), dtype)
    known, missing = fold_tiles(add_tile, start, students, size)
    slope, both, intercept = map(jnp.diag, known)
    return jnp.block([[slope, both], [both, intercept]]) - missing
