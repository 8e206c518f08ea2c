"""Alternating logistic regression: all rows take a Newton step, then all columns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import default_float, namespace, program, totals
from jaxclf._core.base import Array
from jaxclf._core.loop import hash_bits
from jaxclf._core.solver import Logistic
from jaxclf.factorisation._cell_model import newton, safe_length
from jaxclf.factorisation._low_rank._balancing import Parameters, balance, centre
from jaxclf.factorisation._low_rank._regressions import (
    Regressions,
    WeakNegatives,
    ridge,
    row_discounts,
    weak_negatives,
)
from jaxclf.factorisation._responses import Table, class_masses

_START_WIDTH = 0.35


class Side(NamedTuple):
    """The responses by row, or by column."""

    table: Table
    weak_negatives: WeakNegatives | None
    active: Array
    """1 for each group that the loss depends on. The others stay at 0."""


def _both_sides(by_row: Table, by_column: Table, negatives: Array | None) -> tuple[Side, Side]:
    weak, mass = weak_negatives(by_row, by_column.size, negatives), by_row.total()
    columns = (by_column.total() > 0) | (weak is not None)
    return (
        Side(by_row, weak, (mass > 0).astype(mass.dtype)),
        Side(by_column, weak and WeakNegatives(weak.other, weak.own), columns.astype(mass.dtype)),
    )


class LowRankProblem(NamedTuple):
    rows: Side
    columns: Side
    negatives: Array | None
    ones: Array
    """1, or 0 for a model without biases."""
    intercept: Array
    """The one to start from."""
    l2: Array
    bias_l2: Array
    bounded: Array
    """Whether an optimum exists."""
    tol: Array
    max_steps: Array

    def scaled(self, factor: Callable[[Array, Array], Array]) -> "LowRankProblem":
        """Multiply each response's weight by `factor(row, column)`."""
        by_column = self.columns.table.scaled(lambda columns, rows: factor(rows, columns))
        rows, columns = _both_sides(self.rows.table.scaled(factor), by_column, self.negatives)
        return self._replace(rows=rows, columns=columns)

    def regressions(self, side: Side, theta: Parameters) -> Regressions:
        """The problems of `theta.rows`, given `theta.columns`."""
        features, offsets = theta.columns[:, :-1], theta.columns[:, -1] + theta.intercept
        penalty = ridge(features.shape[1], self.l2, self.bias_l2)
        return Regressions(side.table, features, offsets, self.ones, penalty, side.weak_negatives)

    def loss(self, theta: Parameters) -> Logistic:
        return self.regressions(self.rows, theta).loss(theta.rows)


@program()
def pose(
    by_row: Table,
    by_column: Table,
    settings: dict[str, Any],
    biases: Array,
    valid: Array,
    tol: Any = 0.0,
    max_steps: Any = 1,
) -> LowRankProblem:
    """`settings` are the two penalties and `negatives`. A hopeless problem gets a single sweep."""
    xp = namespace(biases)
    settings = jax.tree.map(lambda setting: xp.where(valid, setting, 1), settings)
    weak, ones = settings["negatives"], biases.astype(settings["l2"].dtype)
    positives, negatives = totals(*class_masses(by_column))
    bounded = ((positives > 0) & (negatives > 0)) | ~biases | (weak is not None)
    if weak is not None:
        discounts = row_discounts(by_row)
        by_row = by_row.scaled(lambda rows, _: discounts[rows])
        by_column = by_column.scaled(lambda _, rows: discounts[rows])
    return LowRankProblem(
        *_both_sides(by_row, by_column, weak),
        ones=ones,
        intercept=ones * (xp.log((positives + 1) / (negatives + 1)) if weak is None else -2),
        bounded=bounded,
        tol=tol,
        max_steps=xp.where(valid & bounded, max_steps, 1).astype(np.int32),
        **settings,
    )


def solve_half(problem: LowRankProblem, side: Side, theta: Parameters) -> Parameters:
    """The best `theta.rows` and intercept, given `theta.columns`; or NaN if not reached."""
    xp = namespace(theta)

    def unpacked(point: Array) -> Parameters:
        return theta._replace(rows=point[0, :-1].reshape(theta.rows.shape), intercept=point[0, -1])

    def newton_move(point: Array) -> tuple[Array, Array]:
        regressions = problem.regressions(side, now := unpacked(point))
        move, shift = regressions.joint_move(now.rows)
        reach = regressions.reach(xp.column_stack([move[:, :-1], move[:, -1] + shift]))
        return xp.append(move, shift)[None], reach.max(keepdims=True)

    return unpacked(newton(newton_move, xp.append(theta.rows, theta.intercept)[None]))


class Descent(NamedTuple):
    theta: Parameters
    squares: Array
    """Those of `theta`; infinite until it is first balanced."""
    loss: Logistic
    objective: Array
    history: Array
    steps: Array
    converged: Array
    done: Array


def draw(key: Array, rows: Array, columns: Array) -> Array:
    """A uniform number from 0 to 1 for each cell, by hashing it with the words of a key.

    JAX's generator would take a sixth of a small fit's time to compile.
    """
    salt = hash_bits(hash_bits(key[:1]) + key[-1:]).reshape(())
    bits = hash_bits(hash_bits(rows.astype(np.uint32) ^ salt) + columns.astype(np.uint32))
    return (bits >> 8).astype(default_float()) / 2**24


@program("rank", "history")
def begin(key: Array, problem: LowRankProblem, *, rank: int, history: int) -> Descent:
    """Small random factors for the columns, and room to record `history` sweeps."""
    xp = namespace(problem)
    zero, active = xp.zeros_like(problem.l2), problem.columns.active
    factors = _START_WIDTH * (
        draw(~key, xp.arange(len(active))[:, None], xp.arange(rank)[None]) - 0.5
    )
    theta = Parameters(
        rows=xp.zeros((problem.rows.table.size, rank + 1), zero.dtype),
        columns=xp.pad(factors * active[:, None], ((0, 0), (0, 1))),
        intercept=problem.intercept,
    )
    return Descent(
        theta=theta,
        squares=xp.full(rank + 1, np.inf, zero.dtype),
        loss=Logistic(zero, zero, zero + 1),
        objective=zero + np.inf,
        history=xp.zeros(history, zero.dtype),
        steps=xp.int32(0),
        converged=xp.bool_(False),
        done=xp.bool_(False),
    )


@program()
def resume(fresh: Descent, problem: LowRankProblem, theta: Parameters) -> Descent:
    """Start from `theta`. Its dead factors would stay at 0, so they get their `fresh` values."""
    xp = namespace(fresh)
    strengths, rows, columns = theta.squares()[:-1], problem.rows, problem.columns
    alive = xp.append(strengths > 1e-6 * strengths.sum() + 1e-6, problem.ones > 0)[None]
    theta = Parameters(
        rows=xp.where(alive, theta.rows * rows.active[:, None], 0),
        columns=xp.where(alive, theta.columns * columns.active[:, None], fresh.theta.columns),
        intercept=problem.ones * theta.intercept,
    )
    return fresh._replace(theta=theta)


def sweep(problem: LowRankProblem, state: Descent) -> Descent:
    """Improve the intercept, every row and every column, and balance the factors."""
    xp, dtype = namespace(state.objective), state.objective.dtype
    penalty = ridge(len(state.squares) - 1, problem.l2, problem.bias_l2)
    active = problem.rows.active, problem.columns.active
    # The longer a fit lasts, the slower the directions that are left, and the more overshoot pays.
    relaxation = xp.minimum(2 - 4 / (state.steps.astype(dtype) + 4), 1.9)

    theta = centre(state.theta, state.squares[:-1] / 2, active, penalty, problem.ones)
    move = (
        -problem.ones * state.loss.slope / xp.maximum(state.loss.curvature, jnp.finfo(dtype).tiny)
    )
    theta = theta._replace(intercept=theta.intercept + safe_length(xp.abs(move)) * move)
    gains: list[Array] = []
    for side in problem.rows, problem.columns:
        rows, gain = problem.regressions(side, theta).step(theta.rows, relaxation)
        theta, gains = theta._replace(rows=rows).transposed(), [*gains, gain]
    theta = balance(theta)

    loss, squares = problem.loss(theta), theta.squares()
    gain = xp.concatenate(gains).sum() - state.loss.slope * move / 2
    objective = loss.value + xp.sum(penalty * squares) / 2
    drop, rounding = state.objective - objective, 16 * float(jnp.finfo(dtype).eps) * objective
    objective = xp.where((drop < 0) & (drop > -rounding), state.objective, objective)
    # Zero factors are a saddle. A faint one that is growing away from it hardly shows in the drop.
    growing = squares[:-1] > 1.02 * state.squares[:-1] + 1e-10 * squares[:-1].sum() + 1e-20
    converged = (xp.maximum(drop - rounding, gain) <= problem.tol * objective) & ~growing.any()
    past = xp.arange(len(state.history), dtype=np.int32) < state.steps
    return Descent(
        theta=theta,
        squares=squares,
        loss=loss,
        objective=objective,
        history=xp.where(past, state.history, objective),
        steps=state.steps + 1,
        converged=converged,
        done=converged | (state.steps + 1 >= problem.max_steps) | xp.isnan(objective),
    )
