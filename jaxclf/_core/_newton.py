"""The Newton solver, for a convex loss of linear scores plus an elastic-net penalty."""

import dataclasses
import enum
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxclf._core._design import Block, Design, evenly_spaced
from jaxclf._core._quadratic import Move, Quadratic, smooth_step, sparse_step

_MAX_SKETCH_WIDTH = 1024
_SKETCH_ROWS_PER_COLUMN = 192
_MAX_TRIALS = 40
_PROBES = 3


class Status(enum.IntEnum):
    RUNNING = 0
    CONVERGED = 1
    UNBOUNDED = 2
    STALLED = 3
    INVALID = 4


class Expansion(NamedTuple):
    """A loss at some scores, with its first and second derivative in each of them."""

    value: jax.Array
    slope: jax.Array
    curvature: jax.Array


class Problem(NamedTuple):
    design: Design
    loss: Callable[[jax.Array], Expansion]
    l2: jax.Array
    l1: jax.Array | None
    unbounded: Callable[[jax.Array, Move], jax.Array] | None
    """Whether the objective falls for ever along a move from the given scores."""

    def penalty(self, theta: jax.Array) -> jax.Array:
        ridge = jnp.sum(self.l2 * theta * theta) / 2
        return ridge if self.l1 is None else ridge + jnp.sum(self.l1 * jnp.abs(theta))


class Iterate(NamedTuple):
    theta: jax.Array
    scores: jax.Array
    loss: Expansion
    diagonal: jax.Array
    steps: jax.Array
    status: jax.Array


def minimise(
    problem: Problem, theta: jax.Array, status: jax.Array, max_steps: jax.Array
) -> Iterate:
    """Take Newton steps from `theta`, which may hold only an intercept, while `status` is RUNNING.

    It has converged once a fully solved step hardly moves any score. The quadratic model is then
    exact, which a small gradient or a small gain would not show where the loss is flat.
    """
    design = problem.design
    scores = jnp.where(design.live, design.ones * theta[-1], 0)
    start = Iterate(theta, scores, problem.loss(scores), 0 * theta, jnp.int32(0), status)
    end = lax.while_loop(
        lambda at: (at.status == Status.RUNNING) & (at.steps < max_steps),
        lambda at: _step(problem, at),
        start,
    )
    # The scores were updated step by step, so check them against the parameters.
    scores = design.scores(end.theta)
    drifted = jnp.any(jnp.abs(scores - end.scores) > 4 * _negligible(scores))
    status = jnp.where((end.status == Status.CONVERGED) & drifted, Status.STALLED, end.status)
    if problem.unbounded is not None:
        status = jnp.where(_hides_unbounded_move(problem, end), Status.UNBOUNDED, status)
    return end._replace(scores=scores, loss=problem.loss(scores), status=status)


def _hides_unbounded_move(problem: Problem, at: Iterate) -> jax.Array:
    """Look along the flattest directions, whose gradient may have sunk below rounding error.

    This is inverse iteration: push on the rows that moved most, and solve for how the model yields.
    """
    assert problem.unbounded is not None
    # Curvatures many orders of magnitude apart would be beyond the solver's floats.
    tempered = at._replace(loss=problem.loss(jnp.clip(at.scores, -16, 16)))
    model, unbounded = _quadratic(problem, tempered), problem.unbounded
    downhill = -jnp.sign(at.loss.slope)

    def probe(state: tuple) -> tuple:
        push, _, count = state
        gradient, _ = problem.design.sweep(
            lambda block, push: (block.transposed_times(-push), ()), downhill * push
        )
        pushed = dataclasses.replace(model, value=jnp.sum(push), negligible=jnp.inf)
        move, _ = smooth_step(pushed, gradient, jnp.ones_like(at.theta, bool))
        gain = jnp.maximum(downhill * move.scores, 0)
        return (gain / gain.max()) ** 2, unbounded(at.scores, move), count + 1

    worth_it = (at.status != Status.INVALID) & (at.status != Status.UNBOUNDED)
    worth_it &= problem.penalty(jnp.ones_like(at.theta)) == 0
    start = ((downhill * at.scores > 3).astype(downhill.dtype), jnp.array(False), 0)
    end = lax.while_loop(lambda state: worth_it & ~state[1] & (state[2] < _PROBES), probe, start)
    return end[1]


def _negligible(scores: jax.Array) -> jax.Array:
    return float(jnp.finfo(scores.dtype).eps) ** 0.3 * (1 + jnp.abs(scores) / 10)


def _step(problem: Problem, at: Iterate) -> Iterate:
    model = _quadratic(problem, at)
    if problem.l1 is None:
        move, solved = smooth_step(model, model.gradient, jnp.ones_like(at.theta, bool))
    else:
        move, solved = sparse_step(model, at.theta, problem.l1)
    last = model.is_negligible(move)
    length, loss = _line_search(problem, at, move, model.value, trusted=last & solved)
    status = jnp.where(length > 0, Status.RUNNING, Status.STALLED)
    if problem.unbounded is not None:
        status = jnp.where(problem.unbounded(at.scores, move), Status.UNBOUNDED, status)
    return Iterate(
        theta=at.theta + jnp.where(length > 0, length * move.theta, 0),
        scores=at.scores + jnp.where(length > 0, length * move.scores, 0),
        loss=loss,
        diagonal=model.diagonal,
        steps=at.steps + 1,
        status=jnp.where(last & solved, Status.CONVERGED, status).astype(at.status.dtype),
    )


def _quadratic(problem: Problem, at: Iterate) -> Quadratic:
    design, curvature = problem.design, at.loss.curvature
    precision = jnp.where(at.diagonal > 0, 1 / at.diagonal, 0)

    def visit(block: Block, slope: jax.Array, curvature: jax.Array) -> tuple:
        squares = block.squared()
        totals = block.transposed_times(slope), squares.transposed_times(curvature)
        return totals, curvature * squares.times(precision)

    (gradient, diagonal), leverage = design.sweep(visit, at.loss.slope, curvature)
    sketch = _sketch(design, curvature, leverage) if design.width <= _MAX_SKETCH_WIDTH else None
    return Quadratic(
        design=design,
        value=at.loss.value + problem.penalty(at.theta),
        gradient=gradient + problem.l2 * at.theta,
        curvature=curvature,
        l2=problem.l2,
        diagonal=diagonal + problem.l2,
        sketch=None if sketch is None else sketch + jnp.diag(problem.l2),
        negligible=_negligible(at.scores),
    )


def _sketch(design: Design, curvature: jax.Array, leverage: jax.Array) -> jax.Array:
    """The loss's Hessian from rows drawn by leverage, so rare columns and classes are in it."""
    count = max(4096, _SKETCH_ROWS_PER_COLUMN * design.width)
    if len(curvature) <= 2 * count:
        return design.gram(curvature)
    mass = curvature / curvature.sum() + leverage / design.width
    picked = evenly_spaced(mass, count)
    weights = jnp.where(mass[picked] > 0, curvature[picked] / mass[picked], 0)
    return design.rows(picked).gram(weights * (mass.sum() / count))


def _line_search(
    problem: Problem, at: Iterate, move: Move, value: jax.Array, trusted: jax.Array
) -> tuple[jax.Array, Expansion]:
    """Bracket a length at which the slope is nearly flat, or take 1 if the move is `trusted`.

    Slopes steer it, because float32 values stop showing a gain long before the optimum.
    """
    # The move keeps every sign up to length 1, so the L1 penalty is linear that far.
    longest = jnp.inf if problem.l1 is None else 1.0
    pull = 0 if problem.l1 is None else problem.l1 * jnp.sign(at.theta + move.theta / 2)
    ceiling = value * (1 + 16 * jnp.finfo(value.dtype).eps)

    def slope_at(length: jax.Array, loss: Expansion) -> jax.Array:
        penalty = problem.l2 * (at.theta + length * move.theta) + pull
        return jnp.sum(loss.slope * move.scores) + jnp.sum(penalty * move.theta)

    zero = jnp.zeros_like(value)
    first_slope = slope_at(zero, at.loss)

    def trial(state: tuple) -> tuple:
        length, low, high, *_, count = state
        loss = problem.loss(at.scores + length * move.scores)
        slope = slope_at(length, loss)
        fell = loss.value + problem.penalty(at.theta + length * move.theta) <= ceiling
        short = fell & (slope < 0)
        flat = jnp.abs(slope) <= -0.1 * first_slope
        done = trusted | (fell & flat) | (short & (length >= longest))
        low, high = jnp.where(short, length, low), jnp.where(short, high, length)
        bend = jnp.sum(loss.curvature * move.scores**2) + jnp.sum(problem.l2 * move.theta**2)
        guess = jnp.where(fell, jnp.nan_to_num(length - slope / bend), low)
        margin = jnp.where(high < jnp.inf, (high - low) / 10, 0)
        guess = jnp.clip(guess, low + margin, jnp.minimum(high - margin, 4 * length))
        return jnp.where(done, length, guess), low, high, loss, done, count + 1

    start = (zero + 1, zero, zero + jnp.inf, at.loss, False, 0)
    length, _, _, loss, done, _ = lax.while_loop(
        lambda state: ~state[4] & (state[5] < _MAX_TRIALS), trial, start
    )
    return jnp.where(done, length, 0), loss
