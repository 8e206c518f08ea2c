"""Maximising the marginal likelihood of items: L-BFGS, preconditioned by an EM step."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxclf._core.backend import (
    all_of,
    dot,
    hide_constants,
    indexed,
    namespace,
    program,
    scan,
    select,
    sum_last,
    totals,
    while_loop,
)
from jaxclf._core.base import Array, sigmoid
from jaxclf._core.inputs import nan_unless
from jaxclf._core.loop import run_in_stages
from jaxclf._core.solver import solve_batch
from jaxclf.factorisation._item_response._quadrature import (
    Grid,
    Posterior,
    guess_logs,
    integrate,
    prior,
    sum_over_subgrids,
)
from jaxclf.factorisation._responses import Chunk, Groups

_STEEPEST = 50
"""An item past this slope is a step function, and the fit is on its way to infinity."""
_INTERCEPT_SPREAD = 3
_USUAL_GUESS = -1.4
"""The log-odds of a fitted guess have a normal prior here, near 0.2, with a deviation of 1."""
_MEMORY = 10
_LOCAL_MOVE = 0.05
_LONGEST_MOVE = 0.9
"""Not 1, which could land the first step on slopes of 0, a stationary point."""


class ItemProblem(NamedTuple):
    """Items are `(columns, 2)`: an item scores ability t as `slope * t + intercept`.

    With guessing, its log-odds are a third entry.
    """

    by_row: Groups
    by_column: Groups
    """Its weights include the `row_weights`."""
    l2: Array
    common_slope: Array
    row_weights: Array
    guess: Array | None
    """`(columns,)` log-odds: the fixed ones, or those to start from."""
    fits_guess: Array

    @classmethod
    def usual_guess(cls, count: int) -> np.ndarray:
        return np.full(count, _USUAL_GUESS)

    def from_prior(self, items: Array) -> Array:
        return items - np.array([[1, 0, _USUAL_GUESS][: items.shape[1]]], items.dtype)

    def penalty(self, items: Array) -> Array:
        return namespace(items).sum(self.precision()[None] * self.from_prior(items) ** 2) / 2

    def precision(self) -> Array:
        """The prior's, on each entry of an item. A common slope is penalised once."""
        xp = namespace(self.l2)
        sharers = xp.where(self.common_slope, self.by_column.size, 1).astype(self.l2.dtype)
        on_guess = [] if self.guess is None else [self.fits_guess.astype(self.l2.dtype)]
        return xp.stack([self.l2 / sharers, self.l2 / _INTERCEPT_SPREAD**2, *on_guess])

    def unbounded(self) -> Array:
        """Which items have answers of one kind only, and no prior to hold them."""
        return (self.l2 == 0) & ((self.by_column.mass(1) > 0) != (self.by_column.mass(-1) > 0))


class Point(NamedTuple):
    items: Array
    posterior: Posterior
    objective: Array
    gradient: Array
    blocks: Array
    """`(columns, entries, entries)`: roughly each item's own curvature."""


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
    if problem.guess is not None:
        items = xp.column_stack([items, problem.guess])
    zeros = xp.zeros_like(items)
    posterior = prior(problem.by_row.size, items)
    point = Point(
        items, posterior, np.inf + zeros[0, 0], zeros, xp.stack([zeros] * items.shape[1], axis=1)
    )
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
    before, after = totals(*((point.gradient * move).ravel() for point in (old, new)))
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
    settled = accepted & all_of(((xp.abs(onward) <= tol) | unbounded[:, None]).ravel())
    onward /= xp.maximum(xp.abs(onward).max() / _LONGEST_MOVE, 1)
    # Of the two mirror images, report the one in which ability helps.
    mirroring = settled & (point.items[:, 0].mean() < -tol)
    onward = xp.where(mirroring, -2 * indexed(point.items)[:, 1:].set(0), onward)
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
        derivatives = _derivatives if size == 2 else _derivatives_with_guessing
        visit = functools.partial(derivatives, posterior.grid, standard_nodes, shares)
        return problem.by_column.sum(visit, items)

    count, size = items.shape
    first, second = np.triu_indices(size)
    places = np.zeros((size, size), int)
    places[first, second] = places[second, first] = size + np.arange(len(first))
    zeros = xp.zeros((count, size + len(first)), items.dtype)
    sums = sum_over_subgrids(problem.by_row, items, posterior, visit_subgrid, zeros)
    precision = problem.precision()
    gradient = sums[:, :size] + precision[None] * problem.from_prior(items)
    blocks = sums[:, places] + xp.diag(precision + 1e-20)[None]
    if size == 3:
        free = (np.arange(3) < 2) | problem.fits_guess
        gradient = xp.where(free[None], gradient, 0)
        blocks = xp.where(
            (free[:, None] & free[None])[None], blocks, xp.eye(3, dtype=items.dtype)[None]
        )
    return Point(
        items=items,
        posterior=posterior,
        objective=problem.penalty(items) - xp.sum(problem.row_weights * posterior.log_likelihood()),
        gradient=gradient,
        blocks=blocks,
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


def _derivatives_with_guessing(
    grid: Grid, standard_nodes: Array, shares: Array, chunk: Chunk, items: Array
) -> Array:
    """The same with six entries of a block: Fisher's information at each student's centre."""
    xp = namespace(items)
    centre, width = chunk.lookup(grid.centre), chunk.lookup(grid.width)
    log_guess, log_rest = (part[:, None] for part in guess_logs(items))
    guess, rest, right = xp.exp(log_guess), xp.exp(log_rest), chunk.sign > 0
    middle = items[:, :1] * centre + items[:, 1:2]
    scores = (items[:, :1] * width)[..., None] * standard_nodes[None, None] + middle[..., None]
    shares = chunk.lookup(shares) * chunk.weights[..., None]
    luck = sigmoid(log_guess[..., None] - scores)
    pull = xp.where(right[..., None], (luck - 1) * rest[..., None], 1) * shares
    pull *= sigmoid(-chunk.sign[..., None] * scores)
    miss, tilt = sum_last(pull), dot(pull, standard_nodes)
    on_guess = xp.where(right, -rest * sum_last(luck * shares), guess * sum_last(shares))

    known = sigmoid(middle)
    scale = chunk.weights * rest * sigmoid(-middle) / (guess + rest * known + 1e-20)
    scale /= grid.subgrids.astype(scale.dtype)
    curvature, cross = scale * known**2, scale * known * guess
    terms = [miss * centre + tilt * width, miss, on_guess]
    terms += [curvature * (centre**2 + width**2 / 10), curvature * centre, cross * centre]
    terms += [curvature, cross, scale * guess**2]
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
    tied = xp.column_stack([common, solve_batch(blocks[:, 1:, 1:], gradient[:, 1:])])
    move = xp.where(problem.common_slope, tied, solve_batch(blocks, gradient))

    reliability = xp.maximum(1 - point.posterior.deviation**2, 0)
    total, squares = totals(*(problem.row_weights * reliability**power for power in (1, 2)))
    curvature = xp.stack([2 * squares, total]) + problem.precision()[:2] * xp.sum(slopes**2) + 1
    # The part of these two moves that EM has made already.
    missing = squares / (total + 1)
    answered = xp.where(problem.by_column.mass() > 0, slopes, 0)
    stretch = missing * dot(answered, gradient[:, :2]) / curvature
    along = xp.stack([xp.where(problem.common_slope, slopes, answered), answered], axis=1)
    return move + xp.pad(along * stretch[None], ((0, 0), (0, move.shape[1] - 2)))
