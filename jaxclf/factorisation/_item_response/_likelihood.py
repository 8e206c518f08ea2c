"""The likelihood of each student's answers, and its derivatives.

Items are `(columns, 2)`: an item scores ability t as `slope * t + intercept`. With guessing, the
log-odds of its chance c are a third entry. A right answer then has the chance
`sigmoid(score) * (1 + c * exp(-score))`, and a wrong one `sigmoid(-score) * (1 - c)`.
"""

import numpy as np

from jaxclf._core.backend import dot, namespace, softplus, sum_last
from jaxclf._core.base import Array, sigmoid
from jaxclf.factorisation._cell_model import newton
from jaxclf.factorisation._responses import Cells, Table, at_nodes, moments


def guess_logs(items: Array) -> tuple[Array, Array]:
    """`log(c)` and `log(1 - c)`."""
    return -softplus(-items[:, 2]), -softplus(items[:, 2])


def log_joint(by_row: Table, items: Array, nodes: Array) -> Array:
    """The log of likelihood times prior at abilities `(students, nodes)`, less `log(2 pi) / 2`."""

    def visit(cells: Cells, nodes: Array) -> Array:
        slopes, intercepts = map(cells.lookup, items.T[:2])
        without_guessing = cells.log_likelihood(slopes, intercepts, nodes)
        if items.shape[1] == 2:
            return without_guessing
        scores = at_nodes(slopes, intercepts, nodes)
        log_guess, log_rest = map(cells.lookup, guess_logs(items))
        right = dot(cells.positive[:, None], softplus(log_guess[..., None] - scores))[:, 0]
        wrong = cells.total(cells.negative * log_rest)[:, None]
        return without_guessing + right + wrong

    return by_row.sum(visit, nodes, depth=nodes.shape[1]) - nodes**2 / 2


def ability_derivatives(
    by_row: Table, items: Array, abilities: Array, *, exact: bool
) -> tuple[Array, Array]:
    """The slope and the curvature of each student's negative log joint.

    Guessing adds a concave part, which the curvature leaves out unless it is `exact`.
    """
    xp, slopes = namespace(items), items[:, 0]
    powers = xp.stack([slopes, slopes**2], axis=1)

    def visit(cells: Cells, abilities: Array) -> tuple[Array, Array]:
        x = cells.design(powers, np.ones((), items.dtype))
        scores = cells.lookup(slopes) * abilities[:, None] + cells.lookup(items[:, 1])
        _, slope, curvature = cells.logistic(scores)
        if items.shape[1] == 3:
            luck = sigmoid(cells.lookup(guess_logs(items)[0]) - scores)
            lucky = cells.positive * luck
            slope = slope + lucky
            curvature = curvature - lucky * (1 - luck) if exact else curvature
        return x.transpose_times(slope)[:, 0], x.transpose_times(curvature)[:, 1]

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
    centre: Array,
    width: Array,
    z: Array,
    shares: Array,
    subgrids: Array,
    cells: Cells,
    items: Array,
) -> Array:
    """One subgrid's part of each item's gradient, exactly, and of its own curvature, roughly.

    The nodes are `centre + width * z`, and hold these `shares` of each student's posterior. Returns
    the gradient of the negative log-likelihood, then the curvature's upper triangle.
    """
    xp, subgrids = namespace(items), subgrids.astype(z.dtype)
    # The part of an ability that is unknown tells little about a slope.
    features = xp.stack([width, centre**2 + width**2 / 10, centre], axis=1)
    sums = cells.design(features, np.ones((), z.dtype)).transpose_times

    if items.shape[1] == 2:
        miss, tilt = cells.expected_slopes(items, centre, width, z, shares)
        # The weights of right and of wrong answers that the model expects.
        right, wrong = cells.positive + subgrids * miss, cells.negative - subgrids * miss
        curvature = right / xp.maximum(right + wrong, 1e-30) * wrong / subgrids
        curvature = xp.maximum(curvature, 0.02 * xp.abs(miss))
        miss, tilt, curvature = map(sums, (miss, tilt, curvature))
        return xp.column_stack([miss[:, 2] + tilt[:, 0], miss[:, 3], curvature[:, 1:]])

    centre, width, shares = map(cells.lookup, (centre, width, shares))
    middle, stretch = items[:, :1] * centre + items[:, 1:2], items[:, :1] * width
    log_guess, log_rest = (part[:, None] for part in guess_logs(items))
    guess, rest, right, wrong = xp.exp(log_guess), xp.exp(log_rest), cells.positive, cells.negative
    scores = at_nodes(stretch, middle, z[None])
    luck = sigmoid(log_guess[..., None] - scores)
    odds = xp.exp(xp.minimum(scores, 40))
    pull = (wrong[..., None] * odds - (right * rest)[..., None] * (1 - luck)) / (1 + odds)
    miss, tilt = map(sums, moments(pull * shares, z))
    on_guess = wrong * guess * sum_last(shares) - right * rest * sum_last(luck * shares)

    # Fisher's information at each student's centre.
    known = sigmoid(middle)
    scale = cells.weights * rest * sigmoid(-middle) / (guess + rest * known + 1e-20) / subgrids
    curvature, cross = sums(scale * known**2), sums(scale * known * guess)
    terms = [miss[:, 2] + tilt[:, 0], miss[:, 3], cells.total(on_guess)]
    terms += [curvature[:, 1:3], cross[:, 2], curvature[:, 3], cross[:, 3]]
    return xp.column_stack([*terms, cells.total(scale * guess**2)])
