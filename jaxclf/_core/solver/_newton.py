"""Newton's method, with the Hessian written out: for a ridge regression on few enough columns.

It minimises `sum(loss(x @ theta)) + sum(l2 * theta**2) / 2`. Logistic regression is

    newton(lambda scores: logistic_terms(scores, sign, weights), x, l2, zeros)

and any other link is another `loss`. Run it in float64 unless the columns are far from collinear,
because the Hessian squares their condition number.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxclf._core.backend import dot, eigh, namespace, select, while_loop
from jaxclf._core.base import Array, Reason

Terms = tuple[Array, Array, Array]
"""Each row's loss, and its first two derivatives in the row's score."""

RUNNING = Reason.MAX_STEPS
"""The status of an unfinished solve is the reason that it would give, were it cut off."""

COLLINEAR = 6
"""Columns that differ by less than this many roundings are the same."""

PATIENCE = 100
"""After this many points in a row that are no better, rounding has stopped the solve."""


class Hessian(NamedTuple):
    """It is `diag(sizes)` in the basis of the columns of `directions`."""

    directions: Array
    sizes: Array
    """Eigenvalues at a unit diagonal. They are 0 where rounding hides a direction."""


class State(NamedTuple):
    """The best point so far, and the next to try, which is `theta + move`."""

    theta: Array
    move: Array
    objective: Any
    hessian: Hessian
    """It and the objective do not include a last move, which is too small to need trying."""
    steps: Any
    status: Any
    idle: Any
    """How many points were tried since the objective last fell."""


def newton(
    loss: Callable[[Array], Terms],
    x: Array,
    l2: Array,
    theta: Array,
    *,
    offset: Any = 0,
    max_steps: Any = 100,
    status: Any = RUNNING,
    eps: float = 2.0**-23,
    unbounded: Callable[[Array, Array], Any] = lambda scores, move: False,
) -> State:
    """Step from `theta` while `status` is RUNNING. `x` was rounded to the precision `eps`.

    `unbounded(scores, move)` may say that the objective falls for ever along a move of `theta`.
    """
    xp, rounding = namespace(x, theta), float(np.finfo(x.dtype).eps)
    noise = max(16, len(x) ** 0.5) * rounding

    def step(was: State) -> State:
        theta = was.theta + was.move
        scores = dot(x, theta) + offset
        values, slope, curvature = loss(scores)
        objective = values.sum() + dot(l2 * theta, theta) / 2

        gradient = dot(slope, x) + l2 * theta
        hessian = factorise(x, curvature, l2, eps)
        move = -solve(hessian, gradient)
        shift = dot(x, move)

        # A small gradient or a small gain would also be seen on the way to infinity.
        converged = (abs(shift) - rounding**0.5 * abs(scores)).max() <= eps**0.3
        status = xp.where(unbounded(scores, move), Reason.SEPARATION, RUNNING)
        slack = noise * xp.minimum(abs(objective), abs(was.objective))
        idle = xp.where(objective < was.objective - slack, 0, was.idle + 1)
        onward = State(
            theta=xp.where(converged, theta + move, theta),
            move=move / overreach(scores, slope, shift),
            objective=objective,
            hessian=hessian,
            steps=was.steps + 1,
            status=xp.where(converged, Reason.CONVERGED, status).astype(np.int32),
            idle=idle,
        )
        halved = was._replace(move=was.move / 2, idle=idle)
        return select(objective <= was.objective + slack, onward, halved)

    def unfinished(now: State) -> Any:
        return (now.status == RUNNING) & (now.steps <= max_steps) & (now.idle < PATIENCE)

    zeros = xp.zeros_like(theta)
    blank, unknown = Hessian(xp.diag(zeros), zeros + 1), xp.asarray(np.inf, x.dtype)
    start = State(theta, zeros, unknown, blank, xp.int32(0), xp.int32(status), xp.int32(0))
    end = while_loop(unfinished, step, start)
    stuck = (end.status == RUNNING) & (end.idle == PATIENCE)
    return end._replace(
        steps=xp.minimum(end.steps, max_steps),  # The last move was only planned.
        status=xp.where(stuck, np.int32(Reason.ROUNDING), end.status),
    )


def factorise(x: Array, curvature: Array, l2: Array, eps: float) -> Hessian:
    xp = namespace(x, curvature)
    rows, identity = x * xp.sqrt(curvature)[:, None], np.eye(len(l2), dtype=x.dtype)
    hessian = dot(rows.T, rows) + identity * l2[None]
    diagonal = (identity * hessian).sum(axis=0)
    unit = xp.where(diagonal > 0, 1 / xp.sqrt(diagonal), 0)
    sizes, vectors = eigh(xp.where(identity > 0, 1, unit[:, None] * hessian * unit[None]))
    hidden = max((COLLINEAR * eps) ** 2, len(sizes) * float(np.finfo(x.dtype).eps))
    return Hessian(unit[:, None] * vectors, xp.where(sizes < hidden, 0, sizes))


def solve(hessian: Hessian, vector: Array) -> Array:
    """By the pseudo-inverse, so that collinear columns share their coefficient."""
    directions, sizes = hessian
    along = namespace(sizes).where(sizes == 0, 0, dot(vector, directions) / sizes)
    return dot(directions, along)


def overreach(scores: Array, slope: Array, shift: Array) -> Array:
    """What to divide a step by.

    A few rows could be thrown far out, where they have no curvature to come back by, while the
    gain of all others hides it. So no score moves by much more than its size, unless it is far out
    already and its loss falls.
    """
    xp = namespace(shift)
    free = (xp.abs(scores) > 16) & (slope * shift <= 0)
    return xp.where(free, 0, xp.abs(shift) / (10 + xp.abs(scores))).max(initial=1)
