"""Maximising the marginal likelihood of items: L-BFGS, preconditioned by an EM step.

Items are `(columns, 2)` slopes and intercepts. With guessing, its log-odds are a third entry.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import numpy as np

from jaxclf._core.backend import cond, indexed, namespace, scan, totals
from jaxclf._core.base import Array
from jaxclf.factorisation._cell_model import solve_batch
from jaxclf.factorisation._item_response._likelihood import item_derivatives
from jaxclf.factorisation._item_response._quadrature import (
    Posterior,
    integrate,
    prior,
    sum_over_subgrids,
)
from jaxclf.factorisation._responses import Table

USUAL_GUESS = -1.4
"""The log-odds of a fitted guess have a normal prior here, near 0.2, with a deviation of 1."""
_INTERCEPT_SPREAD = 3
_STEEPEST = 50
"""An item past this slope is a step function, and the fit is on its way to infinity."""
_MEMORY = 10
_LOCAL_MOVE = 0.05
_LONGEST_MOVE = 0.9
"""Not 1, which could land the first step on slopes of 0, a stationary point."""
_SEARCHING, _MIRRORING, CONVERGED, DIVERGED = map(np.int32, range(4))
"""A mirroring move negates all slopes, which the likelihood cannot tell from leaving them."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class ItemProblem:
    by_row: Table
    by_column: Table
    """Its weights include the `row_weights`."""
    row_weights: Array
    masses: tuple[Array, Array]
    """The weight of each item's right answers, and of its wrong ones."""
    l2: Array
    tol: Array
    common_slope: bool = dataclasses.field(metadata={"static": True})
    fits_guess: bool = dataclasses.field(metadata={"static": True})

    def precision(self, size: int) -> Array:
        """The prior's, on the first `size` entries of an item. A common slope is penalised once."""
        sharers = self.by_column.size if self.common_slope else 1
        parts = [[1 / sharers, _INTERCEPT_SPREAD**-2, 0], [0, 0, self.fits_guess]]
        scaled, fixed = np.array(parts, self.l2.dtype)[:, :size]
        return self.l2 * scaled + fixed

    def prior_gradient(self, items: Array) -> Array:
        return self.precision(items.shape[1])[None] * _from_prior(items)

    def penalty(self, items: Array) -> Array:
        return (self.prior_gradient(items) * _from_prior(items)).sum() / 2

    def answered(self) -> Array:
        return self.masses[0] + self.masses[1] > 0

    def unbounded(self) -> Array:
        """Which items have answers of one kind only, and no prior to hold them."""
        return (self.l2 == 0) & ((self.masses[0] > 0) != (self.masses[1] > 0))


def _from_prior(items: Array) -> Array:
    return items - np.array([[1, 0, USUAL_GUESS][: items.shape[1]]], items.dtype)


class Point(NamedTuple):
    items: Array
    posterior: Posterior
    objective: Array
    gradient: Array


class Curvature(NamedTuple):
    """Roughly, for an EM step and for a change of the whole scale."""

    derivatives: Array
    """Each item's, as `item_derivatives` lays them out."""
    subgrids: Array
    """How many times those count the curvature."""
    reliability: Array
    squared_reliability: Array
    """Both summed over the students."""


class Search(NamedTuple):
    point: Point
    move: Array
    """What to try next."""
    memory: Array
    """`(10, 2, *items.shape)`: the latest moves, newest first, and what each did to the gradient.

    Each pair is scaled so that its product is 1.
    """
    steps: Array
    phase: Array

    @property
    def done(self) -> Array:
        return self.phase >= CONVERGED


def usual_items(problem: ItemProblem) -> Array:
    """Slopes of 1, and intercepts that match each item's share of right answers."""
    xp, (right, wrong) = namespace(problem.masses), problem.masses
    # Averaging over abilities flattens an item of slope 1 by this much.
    return xp.stack([xp.ones_like(right), 1.2 * xp.log((right + 1) / (wrong + 1))], axis=1)


def begin(problem: ItemProblem, items: Array, valid: Array) -> Search:
    """The first step evaluates `items`."""
    xp = namespace(items)
    zeros = xp.zeros_like(items)
    point = Point(items, prior(problem.by_row.size, items), xp.full((), np.inf, items.dtype), zeros)
    memory = xp.zeros((_MEMORY, 2, *items.shape), items.dtype)
    return Search(point, zeros, memory, xp.int32(0), xp.where(valid, _SEARCHING, DIVERGED))


def step(problem: ItemProblem, state: Search) -> Search:
    """Try the move. Go on from there if it helped, and otherwise shorten it."""
    xp = namespace(state.move)
    old, move, mirroring = state.point, state.move, state.phase == _MIRRORING
    new, rough = evaluate(problem, old.items + move, old.posterior)
    change = new.gradient - old.gradient
    before, curvature, length = totals(*((a * move).ravel() for a in (old.gradient, change, move)))
    # Near the optimum the objective is all rounding, but its slopes can still be trusted.
    rise, noise = new.objective - old.objective, 1e-5 * new.objective
    helped = (rise < -noise) | ((rise <= noise) & (curvature <= -1.9 * before))

    # A long move tells of curvature elsewhere, and would mislead the steps to come.
    curved = (curvature > 0) & (rise <= noise) & (length < move.size * _LOCAL_MOVE**2)
    latest = xp.stack([move, change]) / xp.sqrt(curvature)
    memory = xp.where(curved, xp.concatenate([latest[None], state.memory[:-1]]), state.memory)
    state = state._replace(memory=xp.where(mirroring, 0, memory), steps=state.steps + 1)
    return cond(
        helped | mirroring,
        lambda: _go_on(problem, state._replace(point=new), rough),
        lambda: state._replace(move=move / 4),
    )


def _go_on(problem: ItemProblem, state: Search, rough: Curvature) -> Search:
    xp, items = namespace(rough), state.point.items
    move = -_apply_inverse(problem, state.point, rough, state.memory)
    sizes, slopes = xp.abs(move).max(axis=1), items[:, 0]
    faults = ~((sizes <= problem.tol) | problem.unbounded()), ~(xp.abs(slopes) <= _STEEPEST)
    moving, steep, total = totals(*(fault.astype(slopes.dtype) for fault in faults), slopes)
    # Of the two mirror images, report the one in which ability helps.
    settled = xp.where(total < -problem.tol * len(slopes), _MIRRORING, CONVERGED)
    phase = xp.where(steep > 0, DIVERGED, xp.where(moving > 0, _SEARCHING, settled))
    move = move / xp.maximum(sizes.max() / _LONGEST_MOVE, 1)
    mirror = np.eye(1, items.shape[1], dtype=items.dtype) * -2 * items
    return state._replace(move=xp.where(phase == _MIRRORING, mirror, move), phase=phase)


def evaluate(problem: ItemProblem, items: Array, guess: Posterior) -> tuple[Point, Curvature]:
    """The E step."""
    xp = namespace(items)
    posterior = integrate(problem.by_row, items, guess)
    centre, width, subgrids = posterior.grid

    def visit(z: Array, shares: Array) -> Array:
        derivatives = functools.partial(item_derivatives, centre, width, z, shares.T)
        return problem.by_column.sum(derivatives, items)

    count, size = items.shape
    zeros = xp.zeros((count, size * (size + 3) // 2), items.dtype)
    sums = sum_over_subgrids(problem.by_row, items, posterior, visit, zeros)

    gradient = sums[:, :size] + problem.prior_gradient(items)
    if not problem.fits_guess:
        gradient = indexed(gradient)[:, 2:].set(0)
    reliability = xp.maximum(1 - posterior.deviation() ** 2, 0)
    reliabilities = totals(*(problem.row_weights * reliability**power for power in (1, 2)))
    likelihood = xp.sum(problem.row_weights * posterior.log_likelihood())
    point = Point(items, posterior, problem.penalty(items) - likelihood, gradient)
    return point, Curvature(sums, subgrids, *reliabilities)


def _apply_inverse(problem: ItemProblem, point: Point, rough: Curvature, memory: Array) -> Array:
    """L-BFGS's estimate of the inverse Hessian, times the gradient."""

    def first_loop(vector: Array, pair: Array) -> tuple[Array, Array]:
        move, change = pair
        amount = (move * vector).sum()
        return vector - amount * change, amount

    def second_loop(vector: Array, entry: tuple) -> tuple[Array, None]:
        (move, change), amount = entry
        return vector + (amount - (change * vector).sum()) * move, None

    vector, amounts = scan(first_loop, point.gradient, memory)
    vector = _precondition(problem, point.items[:, 0], rough, vector)
    return scan(second_loop, vector, (memory, amounts), reverse=True)[0]


def _precondition(problem: ItemProblem, slopes: Array, rough: Curvature, gradient: Array) -> Array:
    """An EM step, plus a stretch and a shift of the whole scale, along which EM alone crawls."""
    xp, size, (sums, subgrids, total, squares) = namespace(gradient), 2 + problem.fits_guess, rough
    places = [[2, 3], [3, 4]] if gradient.shape[1] == 2 else [[3, 4, 5], [4, 6, 7], [5, 7, 8]]
    blocks = sums[:, np.array(places)[:size, :size]] / subgrids.astype(sums.dtype)
    ridge = problem.precision(size) + 1e-20
    if problem.common_slope:
        common = xp.full_like(slopes, gradient[:, 0].sum() / (blocks[:, 0, 0] + ridge[0]).sum())
        others = solve_batch(blocks[:, 1:, 1:], ridge[1:], gradient[:, 1:size])
        move = xp.column_stack([common, others])
    else:
        move = solve_batch(blocks, ridge, gradient[:, :size])

    answered = xp.where(problem.answered(), slopes, 0)
    *pulls, length = totals(answered * gradient[:, 0], answered * gradient[:, 1], slopes**2)
    curvature = xp.stack([2 * squares, total]) + ridge[:2] * length + 1
    # EM has made the rest of these two moves already.
    amounts = squares * xp.stack(pulls) / (curvature * (total + 1))
    along = xp.stack([slopes if problem.common_slope else answered, answered], axis=1)
    return _widened(move, gradient) + _widened(along * amounts[None], gradient)


def _widened(part: Array, like: Array) -> Array:
    return namespace(part).pad(part, ((0, 0), (0, like.shape[1] - part.shape[1])))
