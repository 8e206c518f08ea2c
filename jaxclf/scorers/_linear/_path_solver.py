"""Logistic regressions at falling penalties, each started from those before it."""

from typing import Any, cast

import jax
import numpy as np

from jaxclf._core.backend import hide_constants, namespace, program, scan, select, stop_gradient
from jaxclf._core.base import Array, Reason
from jaxclf._core.design import Scaled
from jaxclf._core.inputs import nan_unless
from jaxclf._core.solver import RUNNING, follow_inputs
from jaxclf.scorers._linear._objective import Objective, better_start, solve
from jaxclf.scorers._linear._solution import Solution

_LEAST_RATIO = 1e-3
"""Ridge sets no coefficient to 0, so its path starts where this `l1_ratio` would."""


@program("fit_intercept", "penalised", "relative", "differentiable")
def solve_path(
    data: Scaled,
    offset: Array | None,
    factor: Array,
    l1_ratio: Array,
    penalties: Array,
    max_steps: Array,
    valid: Array,
    *,
    fit_intercept: bool,
    penalised: bool,
    relative: bool,
    differentiable: bool,
) -> tuple[Solution, Array]:
    """The fits and their penalties, which if `relative` are multiplied by the first."""
    xp, eps = namespace(data), float(np.finfo(data.sign.dtype).eps)
    data, offset = hide_constants((data, offset))
    total = data.weights.sum().astype(data.unit.dtype) * data.unit

    def at(penalty: Array) -> Objective:
        each = xp.where(factor > 0, penalty * total * factor, 0)
        return Objective(data, each * (1 - l1_ratio), each * l1_ratio, offset)

    # The first penalty is the strongest pull on a coefficient while all are held at 0.
    held = xp.where(stop_gradient(factor) > 0, 1e30, 0).astype(factor.dtype)
    vast = Objective(data, 0 * held, held, offset)
    problem = stop_gradient(vast).problem(penalised=penalised)
    null = solve(problem, *stop_gradient(vast).prior(valid, fit_intercept=fit_intercept), max_steps)
    slope, design = null.loss.slope, cast(Any, data.design)
    if differentiable and relative:
        scores = follow_inputs(vast.as_given(), problem, null, null.loss.value)[0].scores
        slope, design = jax.grad(vast.as_given().loss.total)(scores), design.with_all_rows()
    pull = xp.abs(design.transposed_times(slope))[:-1] * design.scale
    first = (pull.astype(factor.dtype) / xp.where(factor > 0, factor, np.inf)).max(initial=0)
    first = first * data.unit / total
    if relative:
        penalties = penalties * xp.where(first > 0, first, 1) / xp.maximum(l1_ratio, _LEAST_RATIO)
    status = xp.where(null.status == Reason.CONVERGED, np.int32(RUNNING), null.status)

    def step(last: tuple, penalty: Array) -> tuple[tuple, Solution]:
        theta, scores, earlier = last
        problem = stop_gradient(at(penalty)).problem(penalised=True)
        # The penalties are evenly spaced, so the last change is a good guess at the next.
        guess = 2 * theta - earlier
        guess = xp.where(guess * theta > 0, guess, 0)
        end = solve(problem, *better_start(problem, (theta, scores), guess), status, max_steps)
        # Rounding must not let a coefficient in at the first penalty.
        end = select(penalty * l1_ratio >= first * (1 - 8 * eps), null, end)
        moving = end
        if differentiable:
            moving, _ = follow_inputs(at(penalty).as_given(), problem, end, end.loss.value)
        return (end.theta, end.scores, theta), Solution.of(data, moving, end.loss.value, valid)

    solutions = scan(step, (null.theta, null.scores, null.theta), penalties)[1]
    return solutions._replace(centre=data.design.centre), nan_unless(penalties, valid)
