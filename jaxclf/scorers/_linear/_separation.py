"""The limit of a fit on separated data.

Rows that some direction predicts perfectly drop out of the likelihood as the fit runs along it.
What is left has an optimum, which gives the other terms their estimates and standard errors.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxclf._core.backend import namespace, select, while_loop
from jaxclf._core.base import Array, Reason
from jaxclf._core.solver import RUNNING, Iterate, separating_move
from jaxclf.scorers._linear._objective import Objective, solve

_MOST_ROUNDS = 50
_CERTAIN = 16
"""A row this far on its own side adds 1e-7 to the loss."""


class Limit(NamedTuple):
    at: Iterate
    left: Array
    """The rows that are not separated."""
    going: Any
    rounds: Any


def fit_the_rest(
    objective: Objective, end: Iterate, max_steps: Array
) -> tuple[Iterate, Array, Any]:
    """The new end, the rows that are left, and whether it is their optimum.

    A fit that had no separation, or that leaves no such optimum, stays as it was.
    """
    xp, data = namespace(end.theta), objective.data

    def of_rows(left: Array) -> Objective:
        return objective._replace(data=data._replace(weights=xp.where(left, data.weights, 0)))

    def set_aside(was: Limit) -> Limit:
        problem = of_rows(was.left).problem(penalised=False)
        move, found = separating_move(problem, was.at)
        direction = xp.where(problem.is_free(), move, 0)
        gain = xp.where(was.left, data.sign * data.design.scores(direction), 0)
        parted = found & (gain > gain.max() / 100)
        needed = xp.where(parted, (_CERTAIN - data.sign * was.at.scores) / gain, 0).max()
        length = xp.clip(needed, 0, 2 * _CERTAIN / gain.max())
        theta, left = was.at.theta + xp.where(found, length * direction, 0), was.left & ~parted
        rest, hopeful = of_rows(left), parted.any() & left.any()
        status = xp.where(hopeful, np.int32(RUNNING), np.int32(Reason.SEPARATION))
        problem = rest.problem(penalised=False)
        at = solve(problem, theta, problem.scores(theta), status, max_steps)
        at = at._replace(steps=was.at.steps + at.steps)
        going = hopeful & (at.status == Reason.SEPARATION) & (was.rounds < _MOST_ROUNDS)
        return Limit(at, left, going, was.rounds + 1)

    live, separated = data.weights > 0, end.status == Reason.SEPARATION
    limit = while_loop(lambda now: now.going, set_aside, Limit(end, live, separated, 0))
    whole = objective.as_given()
    loss = whole.loss.terms(limit.at.scores)
    slack = 1e-4 * end.loss.value + whole.penalty(end.theta)
    settled = (
        separated & (limit.at.status == Reason.CONVERGED) & (loss.value <= end.loss.value + slack)
    )
    at = limit.at._replace(status=end.status, loss=loss)
    return select(settled, at, end), xp.where(settled, limit.left, live), settled
