"""Standard errors of items, from the observed information of the marginal likelihood.

By Louis's identity, that is the information were abilities known, less the posterior covariance of
each student's gradient.
"""

import jax
import numpy as np

from jaxclf._core.backend import (
    Tile,
    TileCells,
    cholesky,
    dot,
    fold_tiles,
    invert_upper,
    namespace,
    program,
    softplus,
)
from jaxclf._core.base import Array, sigmoid
from jaxclf.factorisation._item_response._likelihood import guess_logs
from jaxclf.factorisation._item_response._marginal import ItemProblem, Point
from jaxclf.factorisation._item_response._quadrature import SUBGRID_NODES
from jaxclf.factorisation._responses import people_per_weight

_MAX_COLUMNS, _MAX_WORK = 2000, 10**11


def check_affordable(shape: tuple[int, int]) -> None:
    if shape[1] > _MAX_COLUMNS or shape[0] * shape[1] ** 2 > _MAX_WORK:
        raise ValueError(
            f"`standard_errors` takes at most {_MAX_COLUMNS:,} columns, and rows x columns^2 up to "
            f"{_MAX_WORK:.0e}, but the shape is {shape}. They involve all pairs of items."
        )


@program()
def item_errors(problem: ItemProblem, point: Point) -> list[Array]:
    """Those of discriminations, difficulties and fitted guesses; inf where nothing bears."""
    xp, common_slope, fits_guess = namespace(point), problem.common_slope, problem.fits_guess
    slopes, intercepts = point.items.T[:2]
    count, size = len(slopes), 2 + fits_guess
    prior = xp.diag(xp.repeat(problem.precision(size), count))
    information = _information(problem, point, size) + prior
    if common_slope:
        for _ in range(2):
            information = xp.vstack([information[:count].sum(axis=0), information[count:]]).T
    slope = xp.arange(count) * int(not common_slope)
    intercept = xp.arange(count) + (1 if common_slope else count)

    unknown = xp.diag(information) == 0
    scale = 1 / xp.sqrt(xp.where(unknown, 1, xp.diag(information)))
    identity = xp.eye(len(scale), dtype=scale.dtype)
    scaled = xp.where(identity == 1, 1, information * xp.outer(scale, scale))
    root = invert_upper(cholesky(scaled).T).T
    covariance = dot(root.T, root) * xp.outer(scale, scale) / people_per_weight(problem.row_weights)

    difficulty = -intercepts / slopes
    variance = covariance[intercept, intercept] + difficulty**2 * covariance[slope, slope]
    variance += 2 * difficulty * covariance[slope, intercept]
    errors = [
        xp.where(unknown[slope], np.inf, xp.sqrt(covariance[slope, slope])),
        xp.where(unknown[intercept], np.inf, xp.sqrt(variance) / xp.abs(slopes)),
    ]
    if fits_guess:
        guess = sigmoid(point.items[:, 2])
        errors.append(guess * (1 - guess) * xp.sqrt(xp.diagonal(covariance)[-count:]))
    return errors


def _information(problem: ItemProblem, point: Point, size: int) -> Array:
    """Over all slopes, then intercepts, then with `size` 3 guesses. Students go in tiles."""
    xp = namespace(point)
    students, count, dtype = problem.by_row.size, len(point.items), point.items.dtype
    slopes, intercepts = point.items.T[:2, None, None]
    first_of, second_of = np.triu_indices(size)

    def add_tile(tile: Tile, totals: tuple) -> tuple:
        rows = tile.rows()
        posterior = jax.tree.map(lambda a: a[..., rows] if a.ndim else a, point.posterior)
        right, wrong = (part[:, None] for part in problem.by_row.dense(rows, count))

        def expand(nodes: Array) -> tuple[Array, Array, Array]:
            """The log joint, its gradient, and the upper triangle of each item's curvature."""
            nodes = nodes[..., None]
            scores = slopes * nodes + intercepts
            p, q = sigmoid(scores), sigmoid(-scores)
            loss = right * softplus(-scores) + wrong * softplus(scores)
            residual, curvature = right * q - wrong * p, (right + wrong) * p * q
            if point.items.shape[1] == 3:
                log_guess, log_rest = (part[None, None] for part in guess_logs(point.items))
                luck, guess, rest = sigmoid(log_guess - scores), xp.exp(log_guess), xp.exp(log_rest)
                loss -= right * softplus(log_guess - scores) + wrong * log_rest
                doubt = right * luck * (1 - luck)
                residual, curvature = residual - right * luck, curvature - doubt
            gradient = [residual * nodes, residual]
            block = [curvature * nodes**2, curvature * nodes, curvature]
            if size == 3:
                gradient.append(right * luck * rest - wrong * guess)
                on_guess = (right * luck + wrong) * guess * rest - doubt * rest**2
                block = [*block[:2], doubt * rest * nodes, curvature, doubt * rest, on_guess]
            joint = -loss.sum(axis=2) - nodes[..., 0] ** 2 / 2
            return joint, xp.concatenate(gradient, axis=2), xp.concatenate(block, axis=2)

        # Measured from here, the covariance is no small difference of two large moments.
        typical = expand(posterior.mean()[:, None])[1]
        weights = xp.where(rows < students, problem.row_weights[rows], 0)[:, None]

        def add_subgrid(subgrid: Array, state: tuple) -> tuple:
            known, second, first = state
            joint, gradient, block = expand(posterior.grid.nodes(subgrid).T)
            shares = xp.where(rows[:, None] < students, posterior.shares(joint.T).T, 0)
            spread = (gradient - typical) * xp.sqrt(shares * weights)[..., None]
            spread = spread.reshape(-1, size * count)
            return (
                known + dot((shares * weights).ravel(), block.reshape(-1, len(known))),
                second + dot(spread.T, spread),
                first + dot(shares[:, None], gradient - typical)[:, 0],
            )

        start = *totals, xp.zeros_like(typical[:, 0])
        known, second, first = posterior.grid.fold(add_subgrid, start)
        return known, second - dot(first.T, first * weights)

    start = xp.zeros(len(first_of) * count, dtype), xp.zeros((size * count, size * count), dtype)
    known, missing = TileCells.ITEM_INFORMATION.tile(
        lambda cells: min(students, max(64, cells // (SUBGRID_NODES * count))),
        lambda size: fold_tiles(add_tile, start, students, size),
        xp,
    )
    pairs = zip(first_of.tolist(), second_of.tolist(), strict=True)
    parts = dict(zip(pairs, known.reshape(-1, count), strict=True))
    blocks = [[xp.diag(parts[min(i, j), max(i, j)]) for j in range(size)] for i in range(size)]
    return xp.block(blocks) - missing
