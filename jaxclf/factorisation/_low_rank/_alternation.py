"""Alternating logistic regression: all rows take a Newton step, then all columns."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import hide_constants, namespace, program, random_normal, while_loop
from jaxclf._core.base import Array
from jaxclf._core.loop import run_in_stages
from jaxclf._core.solver import Logistic, safe_length
from jaxclf.factorisation._cell_model import Regressions, WeakNegatives, ridge, weak_negatives
from jaxclf.factorisation._low_rank._balancing import Parameters, balance, centre_rows
from jaxclf.factorisation._responses import Groups

_START_SPREAD = 0.1


class LowRankProblem(NamedTuple):
    by_row: Groups
    by_column: Groups
    negatives: Array | None
    ones: Array
    """1, or 0 for a model without biases."""
    l2: Array
    bias_l2: Array
    tol: Array
    max_steps: Array

    def scaled(self, factor: Callable[[Array, Array], Array]) -> "LowRankProblem":
        """Multiply each response's weight by `factor(row, column)`."""
        by_column = self.by_column.scaled(lambda columns, rows: factor(rows, columns))
        return self._replace(by_row=self.by_row.scaled(factor), by_column=by_column)

    def sides(self) -> tuple["_Side", "_Side"]:
        weak = weak_negatives(self.by_row, self.by_column.size, self.negatives)
        rows = self.by_row.mass() > 0
        columns = (self.by_column.mass() > 0) | (weak is not None)
        return (
            _Side(self.by_row, weak, rows.astype(self.ones.dtype)),
            _Side(self.by_column, weak and weak.transposed(), columns.astype(self.ones.dtype)),
        )

    def regressions(self, side: "_Side", theta: Parameters) -> Regressions:
        """The problems of `theta.rows`, given `theta.columns`."""
        features, offsets = theta.columns[:, :-1], theta.columns[:, -1] + theta.intercept
        penalty = ridge(features.shape[1], self.l2, self.bias_l2)
        return Regressions(side.groups, features, offsets, self.ones, penalty, side.weak_negatives)

    def loss(self, theta: Parameters) -> Logistic:
        return self.regressions(self.sides()[0], theta).loss(theta.rows)


class _Side(NamedTuple):
    groups: Groups
    weak_negatives: WeakNegatives | None
    active: Array
    """1 for each group that the loss depends on. The others stay at 0."""


class Descent(NamedTuple):
    theta: Parameters
    loss: Logistic
    objective: Array
    history: Array
    steps: Array
    converged: Array


@program("rank", "history")
def begin(key: chex.PRNGKey, problem: LowRankProblem, *, rank: int, history: int) -> Descent:
    """Small random factors for the columns, and room to record `history` sweeps."""
    xp = namespace(problem)
    zero, active = xp.zeros_like(problem.l2), problem.sides()[1].active
    factors = _START_SPREAD * random_normal(key, (len(active), rank), zero.dtype)
    positives, negatives = (xp.maximum(sign * problem.by_row.signed, 0).sum() for sign in (1, -1))
    prior = xp.log((positives + 1) / (negatives + 1))
    theta = Parameters(
        rows=xp.zeros((problem.by_row.size, rank + 1), zero.dtype),
        columns=xp.pad(factors * active[:, None], ((0, 0), (0, 1))),
        intercept=problem.ones * (prior if problem.negatives is None else -2),
    )
    return Descent(
        theta=theta,
        loss=Logistic(zero, zero, zero + 1),
        objective=zero + np.inf,
        history=xp.zeros(history, zero.dtype),
        steps=xp.int32(0),
        converged=xp.bool_(False),
    )


@program()
def resume(fresh: Descent, problem: LowRankProblem, theta: Parameters) -> Descent:
    """Start from `theta`. Its dead factors would stay at 0, so they get their `fresh` values."""
    xp = namespace(fresh)
    strengths, (rows, columns) = theta.strengths(), problem.sides()
    alive = xp.append(strengths > 1e-6 * strengths.sum() + 1e-6, problem.ones > 0)[None]
    theta = Parameters(
        rows=xp.where(alive, theta.rows * rows.active[:, None], 0),
        columns=xp.where(alive, theta.columns * columns.active[:, None], fresh.theta.columns),
        intercept=problem.ones * theta.intercept,
    )
    return fresh._replace(theta=theta)


def descend(
    problem: LowRankProblem,
    start: Descent,
    *,
    steps: int,
    title: str | None,
    keep: Callable[[LowRankProblem, Descent], None],
) -> Descent:
    return run_in_stages(
        lambda state, stop: _advance(problem, state, stop),
        start,
        steps=steps,
        inputs=problem,
        title=title,
        keep=functools.partial(keep, problem),
    )


@program()
def _advance(problem: LowRankProblem, state: Descent, stop: Any) -> tuple[Descent, Array]:
    xp = namespace(state)
    problem = hide_constants(problem)
    sides = problem.sides()

    def done(state: Descent) -> Array:
        return state.converged | (state.steps >= problem.max_steps) | xp.isnan(state.objective)

    state = while_loop(
        lambda state: (state.steps < stop) & ~done(state),
        lambda state: _sweep(problem, sides, state),
        state,
    )
    return state, done(state)


def _sweep(problem: LowRankProblem, sides: tuple[_Side, _Side], state: Descent) -> Descent:
    xp = namespace(state)
    theta, dtype = state.theta, state.objective.dtype
    penalty = ridge(theta.rows.shape[1] - 1, problem.l2, problem.bias_l2)
    # The longer a fit lasts, the slower the directions that are left, and the more overshoot pays.
    relaxation = xp.minimum(2 - 4 / (state.steps.astype(dtype) + 4), 1.9)

    move = -problem.ones * state.loss.slope / state.loss.curvature
    theta = theta._replace(intercept=theta.intercept + safe_length(xp.abs(move)) * move)
    gain = -state.loss.slope * move / 2
    for side in sides:
        step = problem.regressions(side, theta).rough_step(theta.rows, relaxation)
        theta = centre_rows(theta._replace(rows=step.theta), side.active, penalty, problem.ones)
        theta, gain = theta.transposed(), gain + step.gain.sum()
    theta = balance(theta)

    loss = problem.regressions(sides[0], theta).loss(theta.rows)
    objective = loss.value + sum(xp.sum(side**2 * penalty[None]) for side in theta[:2]) / 2
    drop, rounding = state.objective - objective, 16 * jnp.finfo(dtype).eps * objective
    objective = xp.where((drop < 0) & (drop > -rounding), state.objective, objective)
    # Zero factors are a saddle. A faint one that is growing away from it hardly shows in the drop.
    strengths = theta.strengths()
    growing = strengths > 1.02 * state.theta.strengths() + 1e-10 * strengths.sum() + 1e-20
    return Descent(
        theta=theta,
        loss=loss,
        objective=objective,
        history=xp.where(
            xp.arange(len(state.history), dtype=np.int32) < state.steps, state.history, objective
        ),
        steps=state.steps + 1,
        converged=(xp.maximum(drop - rounding, gain) <= problem.tol * objective) & ~growing.any(),
    )
