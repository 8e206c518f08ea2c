"""Truncated Newton: each step comes from conjugate gradients.

It needs only products with the design, so it serves large, wide and sparse ones, and any loss.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxclf._core.backend import cond, namespace
from jaxclf._core.base import Array
from jaxclf._core.design import Block, NarrowDesign
from jaxclf._core.order import evenly_spaced
from jaxclf._core.solver._newton import Iterate, Step, descend, least_gain, negligible, start_at
from jaxclf._core.solver._problem import Problem
from jaxclf._core.solver._quadratic import Quadratic, l1_step, smooth_step

_SKETCH_ROWS_PER_COLUMN = 192
_SMALL_MOVE = 0.5
"""The logistic loss's curvature changes by at most exp(how far a score moves)."""


class Sketch(NamedTuple):
    """What a step knew of the Hessian."""

    diagonal: Array
    matrix: Array | None = None
    """An estimate, which the next step takes over unless it is `stale`."""
    stale: Any = None


def truncated_newton(
    problem: Problem, theta: Array, scores: Array, status: Any, max_steps: Any
) -> Iterate:
    loss, sketch = problem.loss.terms, Sketch(0 * theta)
    if problem.design.narrow() is not None:
        sketch = Sketch(0 * theta, np.eye(len(theta), dtype=theta.dtype), np.True_)
    start = start_at(theta, scores, sketch, status, curved=problem.loss.pointwise)
    penalties = problem.l2, problem.l1
    end = descend(
        loss, lambda at: plan_step(problem, at), start, max_steps, *penalties, problem.unbounded
    )
    return end._replace(hessian=Sketch(end.hessian.diagonal))


def plan_step(problem: Problem, at: Iterate) -> Step:
    xp, model = namespace(at.theta), quadratic_model(problem, at)
    if problem.l1 is None:
        move, solved = smooth_step(model, model.gradient, xp.ones_like(at.theta, bool))
    else:
        move, solved = l1_step(model, at.theta, problem.l1)
    hessian = Sketch(model.diagonal)
    if model.sketch is not None:
        lasts = model.curvature.times is None and xp.abs(move.scores).max() < _SMALL_MOVE
        hessian = Sketch(model.diagonal, model.sketch, xp.logical_not(lasts))
    return Step(move.theta, move.scores, hessian, solved & model.is_negligible(move))


def quadratic_model(problem: Problem, at: Iterate) -> Quadratic:
    xp = namespace(at.theta)
    design, curvature = problem.design, problem.loss.curvature(at.scores, at.loss)
    precision = xp.where(at.hessian.diagonal > 0, 1 / at.hessian.diagonal, 0)

    def visit(block: Block, slope: Array, curvature: Array) -> tuple:
        squares = block.squared()
        totals = block.transposed_times(slope), squares.transposed_times(curvature)
        return totals, curvature * squares.times(precision)

    (gradient, diagonal), leverage = design.map_blocks(visit, at.loss.slope, curvature.diagonal)
    sketch = None
    if (narrow := design.narrow()) is not None:

        def draw() -> Array:
            return _sketch(narrow, curvature.diagonal, leverage) + xp.diag(problem.l2)

        kept = getattr(at.hessian, "matrix", None)
        sketch = draw() if kept is None else cond(at.hessian.stale, draw, lambda: kept)
    value, smoothing = at.loss.value + problem.penalty(at.theta), problem.loss.smoothing
    return Quadratic(
        design=design,
        value=value,
        gradient=gradient + problem.l2 * at.theta,
        curvature=curvature,
        l2=problem.l2,
        diagonal=diagonal + problem.l2,
        sketch=sketch,
        negligible=negligible(at.scores, smoothing),
        least_gain=None if smoothing is None else least_gain(smoothing, value),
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
