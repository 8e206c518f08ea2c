"""The optimum of a linear scorer under any loss. Kinks are rounded, and then ever less so."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import (
    any_of,
    dot,
    hide_constants,
    namespace,
    program,
    select,
    while_loop,
)
from jaxclf._core.base import Array, Reason
from jaxclf._core.design import Scaled
from jaxclf._core.faces import Calibration
from jaxclf._core.inputs import StaticLoss, nan_unless
from jaxclf._core.solver import (
    RUNNING,
    Curvature,
    Expansion,
    Iterate,
    Problem,
    first_reason,
    fit_calibration,
    minimise,
    probe_loss,
    separation_test,
    verify_optimum,
)
from jaxclf.scorers._linear._solution import Solution
from jaxclf.scorers._linear._summed_loss import CompiledLoss, SummedLoss

_NARROWING = 4
"""Each stage divides the smoothing by this."""
_GAPS = {4: (5e-6, 2e-4), 8: (1e-9, 1e-6)}
"""By the float's bytes: the share of the objective that smoothing should, and may, account for."""


@program("loss", "fit_intercept", "penalised")
def solve_any_loss(
    data: Scaled,
    weights: Array | None,
    l2: Array,
    max_steps: Array,
    valid: Array,
    *,
    loss: StaticLoss,
    fit_intercept: bool,
    penalised: bool,
) -> tuple[Solution, Calibration]:
    xp = namespace(l2)
    data, weights = hide_constants((data, weights))
    dtype = data.sign.dtype
    summed = (CompiledLoss if isinstance(l2, np.ndarray) else SummedLoss).of(loss, data, weights)
    targets = (data.sign + 1) / 2
    traits = probe_loss(summed.value, data.sign, dot(data.weights, targets) / data.weights.sum())
    ranks_only = traits.ranks_only
    design = data.design.with_ones(xp.where(ranks_only, 0, data.design.ones))
    unbounded = None
    if not penalised:
        unbounded = separation_test(
            design, data.sign, traits.never_zero & (l2 == 0), by_ranking=ranks_only
        )

    def problem(**options: Array) -> Problem:
        return Problem(
            design=design,
            loss=functools.partial(summed.expand, **options),
            curvature=functools.partial(_curvature, summed, data, options),
            l2=data.per_parameter(l2, 2),
            l1=None,
            unbounded=unbounded,
            smoothing=options.get("smoothing"),
        )

    zeros = xp.zeros(design.width, dtype), xp.zeros_like(data.sign)
    status, max_steps = first_reason(valid, otherwise=RUNNING), max_steps.astype(np.int32)
    if summed.takes_smoothing():
        end, objective = _follow_smoothing(problem, summed.value, zeros, status, max_steps)
        end = end._replace(status=verify_optimum(problem()._replace(unbounded=None), end))
    else:
        end = minimise(problem(), *zeros, status, max_steps)
        end = end._replace(status=verify_optimum(problem(), end))
        objective = end.loss.value + problem().penalty(end.theta)
    if fit_intercept:
        mean_score = xp.sum(data.weights * end.scores) / data.weights.sum()
        shift = xp.where(ranks_only, mean_score, 0)
        theta = xp.append(end.theta[:-1], end.theta[-1] - shift)
        end = end._replace(theta=theta, scores=end.scores - shift)
    calibration = fit_calibration(nan_unless(end.scores, valid), targets, data.weights, traits)
    return Solution.of(data, end, objective, valid), calibration


def _curvature(loss: SummedLoss, data: Scaled, options: dict, scores: Array) -> Curvature:
    xp = namespace(scores)
    # Pulling the classes apart gives a pointwise loss's diagonal, and twice a pairwise loss's.
    slope, product, times = loss.linearise(scores, data.sign, **options)
    diagonal = xp.abs(product)
    # Where all is flat, the slopes are the only scale that there is.
    return Curvature(xp.where(any_of(diagonal != 0), diagonal, xp.abs(slope)), times)


class _Stage(NamedTuple):
    at: Iterate
    smoothing: Array
    best: Iterate
    objective: Array
    """That of `best`, without smoothing."""
    bias: Array
    """How far smoothing moved the objective, relatively, in the last stage that converged."""
    done: Any


def _follow_smoothing(
    problem: Callable[..., Problem],
    exact: Callable[..., Array],
    start: tuple[Array, Array],
    status: Array,
    max_steps: Array,
) -> tuple[Iterate, Array]:
    """Solve ever less smoothed problems, each from the last one's optimum."""
    xp = namespace(start)
    theta, scores = start
    eps = float(jnp.finfo(theta.dtype).eps)
    wanted, acceptable = _GAPS[theta.dtype.itemsize]

    def solve(was: _Stage) -> _Stage:
        smooth = problem(smoothing=was.smoothing)
        end = minimise(smooth, was.at.theta, was.at.scores, status, max_steps - was.at.steps)
        end = end._replace(steps=was.at.steps + end.steps)
        value = exact(end.scores)
        objective = value + smooth.penalty(end.theta)
        solved = end.status == Reason.CONVERGED
        gap = xp.abs(end.loss.value - value) / objective
        bias = xp.where(objective == 0, 0, xp.where(solved, gap, was.bias))
        best = select(objective < was.objective, end, was.best)
        done = (bias < wanted) | ~solved | (was.smoothing < 16 * eps)
        objective = xp.minimum(objective, was.objective)
        return _Stage(end, was.smoothing / _NARROWING, best, objective, bias, done)

    one = xp.ones((), theta.dtype)
    first = Iterate(theta, scores, Expansion(one, scores), theta, xp.int32(0), status)
    end = while_loop(
        lambda stage: ~stage.done,
        solve,
        _Stage(first, one, first, np.inf * one, one, xp.bool_(False)),
    )
    failure = xp.where(end.at.status == Reason.CONVERGED, Reason.ROUNDING, end.at.status)
    status = xp.where(end.bias < acceptable, Reason.CONVERGED, failure)
    return end.best._replace(steps=end.at.steps, status=status), end.objective
