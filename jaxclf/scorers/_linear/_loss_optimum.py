"""The optimum of a linear scorer under any loss. Kinks are rounded, and then ever less so."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxclf._core.backend import (
    hide_constants,
    namespace,
    program,
    stop_gradient,
    while_loop,
)
from jaxclf._core.base import Array, Reason
from jaxclf._core.design import Scaled
from jaxclf._core.faces import Calibration, LabelNoise
from jaxclf._core.inputs import nan_unless
from jaxclf._core.solver import (
    RUNNING,
    Iterate,
    Problem,
    check_directions,
    first_reason,
    fit_calibration,
    follow_inputs,
    minimise,
    prepared,
    separation_test,
    unforeseen,
    unsolved,
    verify_optimum,
)
from jaxclf.scorers._linear._solution import Solution
from jaxclf.scorers._linear._summed_loss import SummedLoss

_NARROWING = 4
"""Each stage divides the smoothing by this."""
_GAPS = {4: (5e-6, 2e-4), 8: (1e-9, 1e-6)}
"""By the float's bytes: the share of the objective that smoothing should, and may, account for."""


@program("fit_intercept", "penalised", "smoothed", "soft", "differentiable")
def solve_any_loss(
    given: Scaled,
    loss: SummedLoss,
    l2: Array,
    max_steps: Array,
    valid: Array,
    noise: LabelNoise | None,
    *,
    fit_intercept: bool,
    penalised: bool,
    smoothed: bool,
    soft: bool,
    differentiable: bool,
) -> tuple[Solution, Calibration, Any]:
    """The optimum, its calibration, and whether the loss proved to have no kink."""
    xp, data = namespace(l2), hide_constants(stop_gradient(given))
    (traits, as_declared), targets = loss.traits(), loss.labels
    valid &= as_declared
    # A ranking loss cannot see the intercept, so a vast penalty holds that at 0.
    last = np.arange(data.design.width) == data.design.width - 1
    ridge = xp.where(last & traits.ranks_only, 1e30, given.per_parameter(l2, 2))
    moving = Problem(given.design, loss.traced(), ridge)
    problem = prepared(hide_constants(stop_gradient(moving)))
    if not penalised:
        unbounded = separation_test(
            problem.design,
            data.sign,
            traits.never_zero & (l2 == 0),
            by_ranking=None if loss.pointwise else traits.ranks_only,
            soft=(targets > 0) & (targets < 1) if soft else None,
        )
        problem = problem._replace(unbounded=unbounded)

    zeros = xp.zeros_like(problem.l2), xp.zeros_like(data.sign)
    if soft:  # A traced loss can refuse them only by giving NaN.
        valid &= ~xp.isnan(problem.loss.total(zeros[1]))
    status, max_steps = first_reason(valid, otherwise=RUNNING), max_steps.astype(np.int32)
    if smoothed:
        rounded = dataclasses.replace(loss, smoothing=xp.ones((), data.sign.dtype)).traced()
        end, objective, smooth = _follow_smoothing(
            problem, stop_gradient(rounded), *zeros, status, max_steps
        )
    else:
        end = verify_optimum(problem, minimise(problem, *zeros, status, max_steps))
        objective, smooth = end.loss.value + problem.penalty(end.theta), xp.asarray(True)
    if noise is not None:
        traits, end = traits.declaring(noise), _unless_run_away(problem, end)
    if differentiable:
        end, objective = follow_inputs(moving, problem, end, objective, smooth)

    if fit_intercept:
        mean_score = xp.sum(given.weights * end.scores) / given.weights.sum()
        shift = xp.where(traits.ranks_only, mean_score, 0)
        end = end._replace(theta=end.theta - xp.where(last, shift, 0), scores=end.scores - shift)
    scores = nan_unless(end.scores, valid)
    line = fit_calibration(scores, targets, given.weights, traits, differentiable=differentiable)
    return Solution.of(data, end, objective, valid), line, smooth


def _unless_run_away(problem: Problem, end: Iterate) -> Iterate:
    """A solve that failed may have been stopped on its way, so look further along it."""
    xp = namespace(end.theta)
    failed = (end.status != Reason.CONVERGED) & (end.status != Reason.INVALID_INPUT)
    loss = problem.loss.total(xp.where(failed, 1000 * end.scores, end.scores))
    endless = (loss <= 0) | (end.scores == 0).all()  # The first line search may find no end.
    below = xp.where(failed, endless, (loss < 0) & (end.status == Reason.CONVERGED))
    return end._replace(status=xp.where(below, np.int32(Reason.RAN_AWAY), end.status))


class _Stage(NamedTuple):
    at: Iterate
    """Where the last stage ended."""
    start: Array
    """The parameters at which the next begins."""
    best: Array
    progress: Array
    """The next smoothing, or minus the last; the objective of `best` without smoothing; and how far
    smoothing moved the objective, relatively, in the last stage that converged."""


def _follow_smoothing(
    problem: Problem, rounded: SummedLoss, theta: Array, scores: Array, status: Array, steps: Array
) -> tuple[Iterate, Array, Array]:
    """Solve ever less smoothed problems: the end, its objective, and whether there was no kink."""
    xp, dtype = namespace(theta), problem.l2.dtype
    eps, (wanted, acceptable) = float(np.finfo(dtype).eps), _GAPS[dtype.itemsize]

    def solve(was: _Stage) -> _Stage:
        smoothing, least, bias = was.progress
        smooth = problem._replace(loss=dataclasses.replace(rounded, smoothing=smoothing))
        end = minimise(smooth, was.start, problem.scores(was.start), status, steps - was.at.steps)
        scores = problem.scores(end.theta)
        value = problem.loss.total(scores)
        objective = value + problem.penalty(end.theta)
        solved = end.status == Reason.CONVERGED
        gap = unforeseen(end, scores, value) / objective
        bias = xp.where(objective == 0, 0, xp.where(solved, gap, bias))
        done = (bias < wanted) | ~solved | (smoothing < 16 * eps)
        progress = (
            xp.where(done, -smoothing, smoothing / _NARROWING),
            xp.fmin(objective, least),
            bias,
        )

        # As the smoothing narrows, the optimum comes to move in a straight line with it.
        onward = xp.where(smoothing < 1, 1 / _NARROWING, 0).astype(dtype)
        return _Stage(
            at=end._replace(scores=scores, steps=was.at.steps + end.steps),
            start=end.theta + onward * (end.theta - was.at.theta),
            best=xp.where(objective < least, end.theta, was.best),
            progress=xp.array(progress, dtype),
        )

    first = _Stage(unsolved(problem, theta, scores), theta, theta, xp.array([1, np.inf, 1], dtype))
    end = while_loop(lambda stage: stage.progress[0] > 0, solve, first)
    smoothing, objective, bias = end.progress
    failure = xp.where(end.at.status == Reason.CONVERGED, Reason.ROUNDING, end.at.status)
    status = xp.where(bias < acceptable, Reason.CONVERGED, failure).astype(np.int32)
    best = end.at._replace(theta=end.best, scores=problem.scores(end.best), status=status)
    # Past a kink a row has no say, though the smoothing leaves it a trace of slope.
    slope = xp.where(xp.abs(best.loss.slope) > eps * rounded.mass, best.loss.slope, 0)
    best = best._replace(loss=best.loss._replace(slope=slope))
    status = check_directions(problem._replace(unbounded=None), best)
    return best._replace(status=status), objective, smoothing <= -1 / _NARROWING**2
