"""Maximising the marginal likelihood of items: L-BFGS, preconditioned by an EM step."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxclf._core.backend import (
    dot,
    hide_constants,
    indexed,
    namespace,
    program,
    scan,
    select,
    sum_last,
    while_loop,
)
from jaxclf._core.base import Array
from jaxclf._core.inputs import nan_unless
from jaxclf._core.loop import run_in_stages
from jaxclf._core.solver import solve_batch
from jaxclf.factorisation._item_response._quadrature import (
    Grid,
    Posterior,
    integrate,
    prior,
    sum_over_subgrids,
)
from jaxclf.factorisation._responses import Chunk, Groups

_STEEPEST = 50
"""An item past this slope is a step function, and the fit is on its way to infinity."""
_INTERCEPT_SPREAD = 3
_MEMORY = 10
_LOCAL_MOVE = 0.05
_LONGEST_MOVE = 0.9
"""Not 1, which could land the first step on slopes of 0, a stationary point."""


class ItemProblem(NamedTuple):
    """Items are `(columns, 2)`: an item scores ability t as `slope * t + intercept`."""

    by_row: Groups
    by_column: Groups
    l2: Array
    common_slope: Array

    def precision(self) -> Array:
        """The prior's, on a slope and on an intercept. A common slope is penalised once."""
        xp = namespace(self.l2)
        sharers = xp.where(self.common_slope, self.by_column.size, 1).astype(self.l2.dtype)
        return xp.stack([self.l2 / sharers, self.l2 / _INTERCEPT_SPREAD**2])

    def unbounded(self) -> Array:
        """Which items have answers of one kind only, and no prior to hold them."""
        return (self.l2 == 0) & ((self.by_column.mass(1) > 0) != (self.by_column.mass(-1) > 0))


class Point(NamedTuple):
    items: Array
    posterior: Posterior
    objective: Array
    gradient: Array
    blocks: Array
    """`(columns, 2, 2)`: roughly each item's own curvature."""


class Search(NamedTuple):
    point: Point
    move: Array
    """What to try next."""
    moves: Array
    changes: Array
    """The latest moves, newest first, and what each did to the gradient."""
    mirroring: Array
    """Whether `move` negates all slopes, which the likelihood cannot tell from leaving them."""
    steps: Array
    converged: Array

    def diverged(self) -> Array:
        xp = namespace(self.point.items)
        return ~(xp.abs(self.point.items[:, 0]).max() <= _STEEPEST)


def maximise(
    problem: ItemProblem,
    start: Array | None,
    valid: Any,
    *,
    tol: Any,
    steps: int,
    title: str | None,
    keep: Callable[[Search], None],
) -> Search:
    return run_in_stages(
        lambda state, stop: _advance(problem, state, stop, tol),
        _begin(problem, start, valid),
        steps=steps,
        inputs=(problem, tol),
        title=title,
        keep=keep,
    )


@program()
def _begin(problem: ItemProblem, start: Array | None, valid: Array) -> Search:
    xp = namespace(valid)
    right, wrong = problem.by_column.mass(1), problem.by_column.mass(-1)
    # Averaging over abilities flattens an item of slope 1 by this much.
    intercepts = 1.2 * xp.log((right + 1) / (wrong + 1))
    items = xp.stack([xp.full_like(right, xp.where(valid, 1, np.nan)), intercepts], axis=1)
    items = items if start is None else nan_unless(start, valid)
    zeros = xp.zeros_like(items)
    posterior = prior(problem.by_row.size, items)
    point = Point(items, posterior, np.inf + zeros[0, 0], zeros, xp.stack([zeros] * 2, axis=1))
    memory = xp.stack([zeros] * _MEMORY)
    return Search(point, zeros, memory, memory, xp.bool_(False), xp.int32(0), xp.bool_(False))


@program()
def _advance(problem: ItemProblem, state: Search, stop: Any, tol: Any) -> tuple[Search, Array]:
    problem = hide_constants(problem)
    unbounded = problem.unbounded()

    def done(state: Search) -> Array:
        return state.converged | state.diverged()

    state = while_loop(
        lambda state: (state.steps < stop) & ~done(state),
        lambda state: _step(problem, unbounded, state, tol),
        state,
    )
    return state, done(state)


def _step(problem: ItemProblem, unbounded: Array, state: Search, tol: Array) -> Search:
    xp = namespace(tol)
    old, move = state.point, state.move
    new = _evaluate(problem, old.items + move, old.posterior)
    before, after = xp.sum(old.gradient * move), xp.sum(new.gradient * move)
    # Near the optimum the objective is all rounding, but its slopes can still be trusted.
    rise, noise = new.objective - old.objective, 1e-5 * new.objective
    accepted = (rise < -noise) | ((rise <= noise) & (after <= -0.9 * before))
    accepted |= state.mirroring
    point = select(accepted, new, old)

    def remember(memory: Array, latest: Array) -> Array:
        # A long move tells of curvature elsewhere, and would mislead the steps to come.
        curved = (after > before) & (rise <= noise) & (xp.mean(move**2) < _LOCAL_MOVE**2)
        memory = xp.where(curved, xp.concatenate([latest[None], memory[:-1]]), memory)
        return xp.where(state.mirroring, 0, memory)

    moves = remember(state.moves, move)
    changes = remember(state.changes, new.gradient - old.gradient)
    onward = -_apply_inverse(problem, point, moves, changes)
    settled = accepted & xp.all((xp.abs(onward) <= tol) | unbounded[:, None])
    onward /= xp.maximum(xp.abs(onward).max() / _LONGEST_MOVE, 1)
    # Of the two mirror images, report the one in which ability helps.
    mirroring = settled & (point.items[:, 0].mean() < -tol)
    onward = xp.where(mirroring, -2 * indexed(point.items)[:, 1].set(0), onward)
    return Search(
        point=point,
        move=xp.where(accepted, onward, move / 4),
        moves=moves,
        changes=changes,
        mirroring=mirroring,
        steps=state.steps + 1,
        converged=settled & ~mirroring,
    )


def _evaluate(problem: ItemProblem, items: Array, guess: Posterior) -> Point:
    xp = namespace(items)
    posterior = integrate(problem.by_row, items, guess)

    def visit_subgrid(standard_nodes: Array, shares: Array) -> Array:
        visit = functools.partial(_derivatives, posterior.grid, standard_nodes, shares)
        return problem.by_column.sum(visit, items)

    sums = sum_over_subgrids(
        problem.by_row, items, posterior, visit_subgrid, xp.zeros((len(items), 5), items.dtype)
    )
    offset, precision = items - np.array([[1, 0]], items.dtype), problem.precision()
    return Point(
        items=items,
        posterior=posterior,
        objective=xp.sum(precision[None] * offset**2) / 2 - posterior.log_likelihood().sum(),
        gradient=sums[:, :2] + precision[None] * offset,
        blocks=xp.stack([sums[:, 2:4], sums[:, 3:]], axis=1) + xp.diag(precision + 1e-20)[None],
    )


def _derivatives(
    grid: Grid, standard_nodes: Array, shares: Array, chunk: Chunk, items: Array
) -> Array:
    """One subgrid's part of the gradient, exactly, and of the three entries of a block, roughly."""
    xp = namespace(items)
    centre, width = chunk.lookup(grid.centre), chunk.lookup(grid.width)
    slope, intercept = chunk.sign * items[:, :1], chunk.sign * items[:, 1:]
    margin = (slope * width)[..., None] * standard_nodes[None, None] + (slope * centre + intercept)[
        ..., None
    ]
    moments = dot(
        chunk.lookup(shares) / (1 + xp.exp(margin)),
        xp.stack([standard_nodes**0, standard_nodes], 1),
    )
    miss, tilt = chunk.weights * moments[..., 0], chunk.weights * moments[..., 1]
    curvature = miss * xp.maximum(1 - moments[..., 0] * grid.subgrids.astype(miss.dtype), 0.02)
    terms = [
        -chunk.sign * (miss * centre + tilt * width),
        -chunk.sign * miss,
        # The part of an ability that is unknown tells little about a slope.
        curvature * (centre**2 + width**2 / 10),
        curvature * centre,
        curvature,
    ]
    return xp.stack([sum_last(term) for term in terms], axis=1)


def _apply_inverse(problem: ItemProblem, point: Point, moves: Array, changes: Array) -> Array:
    """L-BFGS's estimate of the inverse Hessian, times the gradient."""
    xp = namespace(moves)
    curvatures = xp.sum(moves * changes, axis=(1, 2))
    memory = moves, changes, xp.where(curvatures > 0, 1 / curvatures, 0)

    def first_loop(vector: Array, pair: tuple) -> tuple[Array, Array]:
        move, change, inverse = pair
        amount = inverse * xp.sum(move * vector)
        return vector - amount * change, amount

    def second_loop(vector: Array, pair: tuple) -> tuple[Array, None]:
        move, change, inverse, amount = pair
        return vector + (amount - inverse * xp.sum(change * vector)) * move, None

    vector, amounts = scan(first_loop, point.gradient, memory)
    vector = _precondition(problem, point, vector)
    return scan(second_loop, vector, (*memory, amounts), reverse=True)[0]


def _precondition(problem: ItemProblem, point: Point, gradient: Array) -> Array:
    """An EM step, plus a shift and a stretch of the whole scale, along which EM alone crawls."""
    xp = namespace(gradient)
    blocks, slopes = point.blocks, point.items[:, 0]
    common = xp.full_like(slopes, gradient[:, 0].sum() / blocks[:, 0, 0].sum())
    tied = xp.stack([common, gradient[:, 1] / blocks[:, 1, 1]], axis=1)
    move = xp.where(problem.common_slope, tied, solve_batch(blocks, gradient))

    reliability = xp.maximum(1 - point.posterior.deviation**2, 0)
    curvature = xp.stack([2 * xp.sum(reliability**2), reliability.sum()])
    curvature += problem.precision() * xp.sum(slopes**2) + 1
    # The part of these two moves that EM has made already.
    missing = xp.sum(reliability**2) / (reliability.sum() + 1)
    answered = xp.where(problem.by_column.mass() > 0, slopes, 0)
    stretch = missing * dot(answered, gradient) / curvature
    along = xp.stack([xp.where(problem.common_slope, slopes, answered), answered], axis=1)
    return move + along * stretch[None]
