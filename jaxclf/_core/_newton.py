"""The Newton solver, for a smooth loss of linear scores plus an elastic-net penalty."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxclf._core._design import Block, Design
from jaxclf._core._quadratic import Curvature, Move, Quadratic, smooth_step, sparse_step
from jaxclf._core._sampling import evenly_spaced

_SKETCH_ROWS_PER_COLUMN = 192
_MAX_TRIALS = 40


class Status(enum.IntEnum):
    RUNNING = 0
    CONVERGED = 1
    UNBOUNDED = 2
    STALLED = 3
    INVALID = 4


class Expansion(NamedTuple):
    """A loss at some scores, with its derivative in each of them."""

    value: jax.Array
    slope: jax.Array


class Problem(NamedTuple):
    design: Design
    loss: Callable[[jax.Array], Expansion]
    curvature: Callable[[jax.Array], Curvature]
    l2: jax.Array
    l1: jax.Array | None
    unbounded: Callable[[jax.Array, Move], jax.Array] | None
    """Whether the objective falls for ever along a move from the given scores."""
    smoothing: jax.Array | None = None
    """The width of the loss's rounded kinks, if it has any."""

    def penalty(self, theta: jax.Array) -> jax.Array:
        ridge = jnp.sum(self.l2 * theta * theta) / 2
        return ridge if self.l1 is None else ridge + jnp.sum(self.l1 * jnp.abs(theta))

    def negligible(self, scores: jax.Array) -> jax.Array:
        """A last step this small leaves about its square as the error: 6e-5 in float32."""
        eps = float(jnp.finfo(scores.dtype).eps)
        width = 1 if self.smoothing is None else jnp.maximum(self.smoothing, 64 * eps**0.7)
        return eps**0.3 * width * (1 + jnp.abs(scores) / 10)


class Iterate(NamedTuple):
    theta: jax.Array
    scores: jax.Array
    loss: Expansion
    diagonal: jax.Array
    steps: jax.Array
    status: jax.Array


def minimise(
    problem: Problem, theta: jax.Array, scores: jax.Array, status: jax.Array, max_steps: jax.Array
) -> Iterate:
    """Take Newton steps from `theta` and its `scores`, while `status` is RUNNING.

    It has converged once a fully solved step hardly moves any score. The quadratic model is then
    exact, which a small gradient or a small gain would not show where the loss is flat.
    """
    start = Iterate(theta, scores, problem.loss(scores), 0 * theta, jnp.int32(0), status)
    end = lax.while_loop(
        lambda at: (at.status == Status.RUNNING) & (at.steps < max_steps),
        lambda at: _step(problem, at),
        start,
    )
    # The scores were updated step by step, so check them against the parameters.
    scores = problem.design.scores(end.theta)
    allowed = 4 * problem._replace(smoothing=None).negligible(scores)
    drifted = (end.status == Status.CONVERGED) & jnp.any(jnp.abs(scores - end.scores) > allowed)
    status = jnp.where(drifted, Status.STALLED, end.status)
    return end._replace(scores=scores, loss=problem.loss(scores), status=status)


def _step(problem: Problem, at: Iterate) -> Iterate:
    model = quadratic_model(problem, at)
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


def quadratic_model(problem: Problem, at: Iterate) -> Quadratic:
    design, curvature = problem.design, problem.curvature(at.scores)
    precision = jnp.where(at.diagonal > 0, 1 / at.diagonal, 0)

    def visit(block: Block, slope: jax.Array, curvature: jax.Array) -> tuple:
        squares = block.squared()
        totals = block.transposed_times(slope), squares.transposed_times(curvature)
        return totals, curvature * squares.times(precision)

    (gradient, diagonal), leverage = design.sweep(visit, at.loss.slope, curvature.diagonal)
    sketch = _sketch(design, curvature.diagonal, leverage) if design.is_narrow else None
    return Quadratic(
        design=design,
        value=at.loss.value + problem.penalty(at.theta),
        gradient=gradient + problem.l2 * at.theta,
        curvature=curvature,
        l2=problem.l2,
        diagonal=diagonal + problem.l2,
        sketch=None if sketch is None else sketch + jnp.diag(problem.l2),
        negligible=problem.negligible(at.scores),
        # Rounding keeps moving the rows far from a sharp kink, to no effect.
        least_gain=None if problem.smoothing is None else 1e-3 * problem.smoothing,
    )


def _sketch(design: Design, curvature: jax.Array, leverage: jax.Array) -> jax.Array:
    """The loss's Hessian from rows drawn by leverage, so rare columns and classes are in it."""
    count = max(4096, _SKETCH_ROWS_PER_COLUMN * design.width)

    def local(part: Design, curvature: jax.Array, mass: jax.Array) -> tuple[jax.Array, tuple]:
        own = -(-count * len(part.live) // len(design.live))
        if len(curvature) <= 2 * own:
            return part.gram(curvature), ()
        picked = evenly_spaced(mass, own)
        weights = jnp.where(mass[picked] > 0, curvature[picked] / mass[picked], 0)
        return part.rows(picked).gram(weights * (mass.sum() / own)), ()

    mass = curvature / curvature.sum() + leverage / design.width
    return design.by_device(local, curvature, mass)[0].sum(axis=0)


class _Bracket(NamedTuple):
    """The length to try, between one known to be too short and one too long."""

    length: jax.Array
    low: jax.Array
    low_slope: jax.Array
    high: jax.Array
    high_slope: jax.Array
    loss: Expansion
    done: Any
    trials: Any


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

    def trial(was: _Bracket) -> _Bracket:
        length = was.length
        loss = problem.loss(at.scores + length * move.scores)
        slope = slope_at(length, loss)
        fell = loss.value + problem.penalty(at.theta + length * move.theta) <= ceiling
        short = fell & (slope < 0)
        flat = jnp.abs(slope) <= -0.1 * first_slope
        done = trusted | (fell & flat) | (short & (length >= longest))
        low, low_slope = jnp.where(short, length, was.low), jnp.where(short, slope, was.low_slope)
        high, high_slope = (
            jnp.where(short, was.high, length),
            jnp.where(short, was.high_slope, slope),
        )

        share = jnp.nan_to_num(low_slope / (low_slope - high_slope))
        between = low + (high - low) * jnp.where(high_slope > 0, jnp.clip(share, 0.1, 0.9), 0.25)
        beyond = length * jnp.where(slope > first_slope, first_slope / (first_slope - slope), 4)
        guess = jnp.where(high < jnp.inf, between, jnp.clip(beyond, 1.25 * length, 4 * length))
        length = jnp.where(done, length, guess)
        return _Bracket(length, low, low_slope, high, high_slope, loss, done, was.trials + 1)

    start = _Bracket(zero + 1, zero, first_slope, zero + jnp.inf, zero, at.loss, False, 0)
    end = lax.while_loop(lambda now: ~now.done & (now.trials < _MAX_TRIALS), trial, start)
    return jnp.where(end.done, end.length, 0), end.loss
