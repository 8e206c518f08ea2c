"""The likelihood of each student's answers, and its derivatives.

Items are `(columns, 2)`: an item scores ability t as `slope * t + intercept`. With guessing, the
log-odds of its chance c are a third entry. A right answer then has the chance
`sigmoid(score) * (1 + c * exp(-score))`, and a wrong one `sigmoid(-score) * (1 - c)`.
"""

import functools

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from jaxclf._core.backend import dot, namespace, softplus, sum_last
from jaxclf._core.base import Array, sigmoid
from jaxclf.factorisation._cell_model import newton
from jaxclf.factorisation._responses import Cells, Table

_LOG1P_OVER_X = Chebyshev.interpolate(lambda x: np.log1p(x) / x, 8, [0, 1]).convert(kind=Polynomial)


def guess_logs(items: Array) -> tuple[Array, Array]:
    """`log(c)` and `log(1 - c)`."""
    return -softplus(-items[:, 2]), -softplus(items[:, 2])


def log_joint(by_row: Table, items: Array, nodes: Array) -> Array:
    """The log of likelihood times prior at abilities `(nodes, students)`, less `log(2 pi) / 2`."""
    xp = namespace(nodes)

    def visit(cells: Cells, nodes: Array) -> Array:
        slopes, intercepts = (cells.lookup(part)[..., None] for part in items.T[:2])
        scores, at_nodes = (
            slopes * nodes[:, None] + intercepts,
            Cells(cells.positive[..., None], cells.negative[..., None]),
        )
        losses = at_nodes.losses(scores, _log1p(xp.exp(-xp.abs(scores))))
        if items.shape[1] == 3:
            log_guess, log_rest = (cells.lookup(part)[..., None] for part in guess_logs(items))
            losses -= (
                at_nodes.positive * softplus(log_guess - scores) + at_nodes.negative * log_rest
            )
        return dot(xp.ones_like(cells.positive)[:, None], losses)[:, 0]

    return -by_row.sum(visit, nodes.T).T - nodes**2 / 2


def ability_derivatives(
    by_row: Table, items: Array, abilities: Array, *, exact: bool
) -> tuple[Array, Array]:
    """The slope and the curvature of each student's negative log joint.

    Guessing adds a concave part, which the curvature leaves out unless it is `exact`.
    """
    xp, slopes = namespace(items), items[:, 0]
    powers = xp.stack([slopes, slopes**2], axis=1)

    def visit(cells: Cells, abilities: Array) -> tuple[Array, Array]:
        x, abilities = cells.design(powers, np.ones((), items.dtype)), abilities[:, None]
        # With a short last axis, the kernels of a full table take four times as long to compile.
        turn = xp.transpose if cells.partners is None else xp.asarray
        scores = turn(cells.lookup(slopes)) * turn(abilities) + turn(cells.lookup(items[:, 1]))
        right, wrong = turn(cells.positive), turn(cells.negative)
        _, slope, curvature = Cells(right, wrong).logistic(scores)
        if items.shape[1] == 3:
            luck = sigmoid(turn(cells.lookup(guess_logs(items)[0])) - scores)
            slope = slope + right * luck
            curvature = curvature - right * luck * (1 - luck) if exact else curvature
        return x.transpose_times(turn(slope))[:, 0], x.transpose_times(turn(curvature))[:, 1]

    slope, curvature = by_row.sum(visit, abilities)
    return slope + abilities, curvature + 1


def modes(by_row: Table, items: Array, start: Array) -> Array:
    """Each student's likeliest ability near `start`, or NaN where it was not reached."""
    steepest = namespace(items).abs(items[:, 0]).max()

    def newton_move(abilities: Array) -> tuple[Array, Array]:
        slope, curvature = ability_derivatives(by_row, items, abilities[:, 0], exact=False)
        move = -slope / curvature
        return move[:, None], steepest * abs(move)

    return newton(newton_move, start[:, None], exact=items.shape[1] == 2)[:, 0]


def item_derivatives(
    centre: Array, width: Array, z: Array, shares: Array, cells: Cells, items: Array
) -> Array:
    """One subgrid's part of each item's gradient, exactly; and its own curvature, roughly.

    The nodes are `centre + width * z`, and hold these `shares` of each student's posterior. Returns
    the gradient of the negative log-likelihood, then the curvature's upper triangle.
    """
    xp, full = namespace(items), cells.partners is None
    # The part of an ability that is unknown tells little about a slope.
    features = xp.stack([width, centre**2 + width**2 / 10, centre], axis=1)
    sums = cells.design(features, np.ones((), z.dtype)).transpose_times
    centre, width, shares = map(cells.lookup, (centre, width, shares))
    middle, stretch = items[:, :1] * centre + items[:, 1:2], items[:, :1] * width

    # A full line is long, and goes fastest as the last axis. Listed cells gather whole posteriors.
    axis = 1 if full else 2
    at_nodes, shares = functools.partial(xp.expand_dims, axis=axis), xp.moveaxis(shares, 2, axis)
    scores = at_nodes(stretch) * xp.moveaxis(z[None, None], 2, axis) + at_nodes(middle)
    right, wrong = at_nodes(cells.positive), at_nodes(cells.negative)

    if items.shape[1] == 2:
        # Averaged over a student's posterior, an item's curve is flatter.
        _, slope, curvature = cells.logistic(middle / xp.sqrt(1 + np.pi / 8 * stretch**2))
        others = [sums(xp.maximum(curvature, 0.02 * xp.abs(slope)))[:, 1:]]
    else:
        log_guess, log_rest = (part[:, None] for part in guess_logs(items))
        guess, rest, known = xp.exp(log_guess), xp.exp(log_rest), sigmoid(middle)
        luck, right = sigmoid(at_nodes(log_guess) - scores), right * at_nodes(rest)
        on_guess = sum_last(sum_last((wrong * at_nodes(guess) - right * luck) * shares))
        right = right * (1 - luck)
        # Fisher's information at each student's centre.
        scale = rest * sigmoid(-middle) / (guess + rest * known + 1e-20)
        scale *= cells.positive + cells.negative
        own, cross, last = (sums(scale * both) for both in (known**2, known * guess, guess**2))
        others = [on_guess, own[:, 1:3], cross[:, 2], own[:, 3], cross[:, 3], last[:, 3]]

    odds = xp.exp(xp.minimum(scores, 40))
    pulls = (wrong * odds - right) / (1 + odds) * shares
    if full:
        pulls = sums(pulls)
        by_width, by_centre, total = pulls[..., 0], pulls[..., 2], pulls[..., 3]
    else:
        pulls = dot(xp.stack([width, centre, xp.ones_like(width)], axis=1), pulls)
        by_width, by_centre, total = pulls[:, 0], pulls[:, 1], pulls[:, 2]
    on_slope = (by_width * z[None] + by_centre).sum(axis=1)
    return xp.column_stack([on_slope, total.sum(axis=1), *others])


def _log1p(x: Array) -> Array:
    """For x from 0 to 1. A polynomial is as good as float32, and takes half the time."""
    if x.dtype != np.float32:
        return namespace(x).log1p(x)
    coefficients = _LOG1P_OVER_X.coef.tolist()[::-1]
    return functools.reduce(lambda tail, c: (tail + c) * x, coefficients[1:], coefficients[0] * x)
