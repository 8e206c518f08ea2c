"""Truncated Newton, for a smooth loss of linear scores plus an elastic-net penalty.

It needs only products with the design, so it serves large, wide and sparse ones, and any loss.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import any_of, namespace, program, totals, while_loop
from jaxclf._core.base import Array, Reason
from jaxclf._core.design import Block, Design, NarrowDesign
from jaxclf._core.order import evenly_spaced
from jaxclf._core.solver._newton import RUNNING
from jaxclf._core.solver._quadratic import Curvature, Move, Quadratic, l1_step, smooth_step

_SKETCH_ROWS_PER_COLUMN = 192
_MAX_TRIALS = 40
_SMALL_MOVE = 0.5


class Expansion(NamedTuple):
    """A loss at some scores, with its derivative in each of them."""

    value: Array
    slope: Array


class Problem(NamedTuple):
    design: Design
    loss: Callable[[Array], Expansion]
    curvature: Callable[[Array], Curvature]
    l2: Array
    l1: Array | None
    unbounded: Callable[[Array, Move], Array] | None
    """Whether the objective falls for ever along a move from the given scores."""
    smoothing: Array | None = None
    """The width of the loss's rounded kinks, if it has any."""
    offset: Array | None = None

    def scores(self, theta: Array) -> Array:
        scores = self.design.scores(theta)
        return scores if self.offset is None else scores + self.offset

    def is_free(self) -> Array:
        """Which parameters have no penalty."""
        return (self.l2 == 0) if self.l1 is None else (self.l2 == 0) & (self.l1 == 0)

    def penalty(self, theta: Array) -> Array:
        xp = namespace(theta)
        ridge = xp.sum(self.l2 * theta * theta) / 2
        return ridge if self.l1 is None else ridge + xp.sum(self.l1 * xp.abs(theta))

    def negligible(self, scores: Array) -> Array:
        """A last step this small leaves about its square as the error: 6e-5 in float32."""
        xp = namespace(scores)
        eps = float(jnp.finfo(scores.dtype).eps)
        width = 1 if self.smoothing is None else xp.maximum(self.smoothing, 64 * eps**0.7)
        return eps**0.3 * width * (1 + xp.abs(scores) / 10)


class Iterate(NamedTuple):
    theta: Array
    scores: Array
    loss: Expansion
    diagonal: Array
    steps: Array
    status: Array
    sketch: Array | None = None
    """The last step's, if it is still good. Only NumPy keeps it: a traced loop cannot drop it."""


def minimise(
    problem: Problem, theta: Array, scores: Array, status: Array, max_steps: Array
) -> Iterate:
    """Take Newton steps from `theta` and its `scores`, while `status` is RUNNING.

    It has converged once a fully solved step hardly moves any score. The quadratic model is then
    exact, which a small gradient or a small gain would not show where the loss is flat.
    """
    xp = namespace(theta)
    chex.assert_shape([theta, problem.l2], (problem.design.width,))
    chex.assert_equal_shape([scores, problem.design.live])
    problem = problem._replace(loss=program()(problem.loss))  # It is then traced once.
    start = Iterate(theta, scores, problem.loss(scores), 0 * theta, xp.int32(0), status)
    end = while_loop(
        lambda at: (at.status == RUNNING) & (at.steps < max_steps),
        lambda at: _step(problem, at),
        start,
    )
    # The scores were updated step by step, so check them against the parameters.
    scores = problem.scores(end.theta)
    status = xp.where(has_drifted(problem, end, scores), Reason.ROUNDING, end.status)
    return end._replace(scores=scores, loss=problem.loss(scores), status=status, sketch=None)


def has_drifted(problem: Problem, end: Iterate, scores: Array) -> Array:
    """Whether the `scores` that the parameters give are not those on which a solve converged."""
    allowed = 4 * problem._replace(smoothing=None).negligible(scores)
    return (end.status == Reason.CONVERGED) & any_of(abs(scores - end.scores) > allowed)


def _step(problem: Problem, at: Iterate) -> Iterate:
    xp = namespace(at.theta)
    model, move, solved = newton_move(problem, at)
    last = model.is_negligible(move)
    length, loss = _line_search(problem, at, move, trusted=last & solved)
    status = xp.where(length > 0, RUNNING, Reason.ROUNDING)
    if problem.unbounded is not None:
        status = xp.where(problem.unbounded(at.scores, move), Reason.SEPARATION, status)
    # The logistic loss's curvature changes by at most exp(how far a score moves).
    same_curvature = (
        xp is np
        and model.curvature.times is None
        and length * xp.abs(move.scores).max() < _SMALL_MOVE
    )
    return Iterate(
        sketch=model.sketch if same_curvature else None,
        theta=at.theta + xp.where(length > 0, length * move.theta, 0),
        scores=at.scores + xp.where(length > 0, length * move.scores, 0),
        loss=loss,
        diagonal=model.diagonal,
        steps=at.steps + 1,
        status=xp.where(last & solved, Reason.CONVERGED, status).astype(at.status.dtype),
    )


def newton_move(problem: Problem, at: Iterate) -> tuple[Quadratic, Move, Array]:
    """The quadratic model, the move to its minimum, and whether that was solved in full."""
    model = quadratic_model(problem, at)
    if problem.l1 is not None:
        return model, *l1_step(model, at.theta, problem.l1)
    return model, *smooth_step(model, model.gradient, namespace(at.theta).ones_like(at.theta, bool))


def quadratic_model(problem: Problem, at: Iterate) -> Quadratic:
    xp = namespace(at.theta)
    design, curvature = problem.design, problem.curvature(at.scores)
    precision = xp.where(at.diagonal > 0, 1 / at.diagonal, 0)

    def visit(block: Block, slope: Array, curvature: Array) -> tuple:
        squares = block.squared()
        totals = block.transposed_times(slope), squares.transposed_times(curvature)
        return totals, curvature * squares.times(precision)

    (gradient, diagonal), leverage = design.map_blocks(visit, at.loss.slope, curvature.diagonal)
    sketch = at.sketch
    if sketch is None and (narrow := design.narrow()) is not None:
        sketch = _sketch(narrow, curvature.diagonal, leverage) + xp.diag(problem.l2)
    return Quadratic(
        design=design,
        value=at.loss.value + problem.penalty(at.theta),
        gradient=gradient + problem.l2 * at.theta,
        curvature=curvature,
        l2=problem.l2,
        diagonal=diagonal + problem.l2,
        sketch=sketch,
        negligible=problem.negligible(at.scores),
        # Rounding keeps moving the rows far from a sharp kink, to no effect.
        least_gain=None if problem.smoothing is None else 1e-3 * problem.smoothing,
    )


def _sketch(design: NarrowDesign, curvature: Array, leverage: Array) -> Array:
    """The loss's Hessian from rows drawn by leverage, so rare columns and classes are in it."""
    xp = namespace(curvature)
    count = max(4096, _SKETCH_ROWS_PER_COLUMN * design.width)

    def local(part: NarrowDesign, curvature: Array, mass: Array) -> tuple[Array, tuple]:
        own = -(-count * len(part.live) // len(design.live))
        if len(curvature) <= 2 * own:
            return part.gram(curvature), ()
        picked = evenly_spaced(mass, own)
        weights = xp.where(mass[picked] > 0, curvature[picked] / mass[picked], 0)
        return part.rows(picked).gram(weights * (mass.sum() / own)), ()

    mass = curvature / curvature.sum() + leverage / design.width
    return design.by_device(local, curvature, mass)[0].sum(axis=0)


class _Bracket(NamedTuple):
    """The length to try, between one known to be too short and one too long."""

    length: Array
    low: Array
    low_slope: Array
    high: Array
    high_slope: Array
    loss: Expansion
    done: Any
    trials: Any


def _line_search(
    problem: Problem, at: Iterate, move: Move, trusted: Array
) -> tuple[Array, Expansion]:
    """Bracket a length at which the slope is nearly flat, or take 1 if the move is `trusted`.

    Slopes steer it, because float32 values stop showing a gain long before the optimum.
    """
    xp = namespace(at.theta)
    # The move keeps every sign up to length 1, so the penalty is a parabola that far.
    longest = np.inf if problem.l1 is None else 1.0
    pull = 0 if problem.l1 is None else problem.l1 * xp.sign(at.theta + move.theta / 2)
    penalty_slope, penalty_curvature = totals(
        (problem.l2 * at.theta + pull) * move.theta, problem.l2 * move.theta * move.theta
    )
    # Under `vmap` XLA may add the rows one by one, so a sum's error grows with their number.
    rounding = max(16, at.scores.size**0.5) * jnp.finfo(penalty_slope.dtype).eps
    ceiling = at.loss.value + rounding * (at.loss.value + problem.penalty(at.theta))
    first_slope = xp.sum(at.loss.slope * move.scores) + penalty_slope

    def trial(was: _Bracket) -> _Bracket:
        length = was.length
        loss = problem.loss(at.scores + length * move.scores)
        slope = xp.sum(loss.slope * move.scores) + (penalty_slope + length * penalty_curvature)
        fell = loss.value + length * (penalty_slope + length * penalty_curvature / 2) <= ceiling
        short = fell & (slope < 0)
        flat = xp.abs(slope) <= -0.1 * first_slope
        done = trusted | (fell & flat) | (short & (length >= longest))
        low, low_slope = xp.where(short, length, was.low), xp.where(short, slope, was.low_slope)
        high, high_slope = (
            xp.where(short, was.high, length),
            xp.where(short, was.high_slope, slope),
        )

        share = xp.nan_to_num(low_slope / (low_slope - high_slope))
        between = low + (high - low) * xp.where(high_slope > 0, xp.clip(share, 0.1, 0.9), 0.25)
        beyond = length * xp.where(slope > first_slope, first_slope / (first_slope - slope), 4)
        guess = xp.where(high < np.inf, between, xp.clip(beyond, 1.25 * length, 4 * length))
        length = xp.where(done, length, guess)
        return _Bracket(length, low, low_slope, high, high_slope, loss, done, was.trials + 1)

    zero = xp.zeros_like(first_slope)
    start = _Bracket(zero + 1, zero, first_slope, zero + np.inf, zero, at.loss, xp.bool_(False), 0)
    end = while_loop(lambda now: ~now.done & (now.trials < _MAX_TRIALS), trial, start)
    return xp.where(end.done, end.length, 0), end.loss
