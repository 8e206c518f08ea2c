"""A logistic regression's one program: its optimum, with all that is wanted there."""

from typing import Any, NamedTuple

import numpy as np

from jaxclf._core.backend import (
    hide_constants,
    is_traced,
    namespace,
    program,
    stop_gradient,
    without_compiling,
)
from jaxclf._core.base import Array, Reason
from jaxclf._core.inputs import Table, nan_unless, times_scale
from jaxclf._core.solver import follow_inputs
from jaxclf._inference.terms import Errors, errors_at_optimum, terms_without_estimate
from jaxclf.scorers._linear._model import Linear
from jaxclf.scorers._linear._objective import Objective, better_start, solve
from jaxclf.scorers._linear._separation import fit_the_rest
from jaxclf.scorers._linear._solution import Solution


class Optimum(NamedTuple):
    solution: Solution
    loss: Array
    penalised: Any
    errors: Errors | None
    left: Array | None
    """The rows that are not separated."""


@program("fit_intercept", "penalised", "errors", "differentiable", "past_separation")
def find_optimum(
    given: Objective,
    max_steps: Array,
    valid: Array,
    start: Linear | None,
    groups: Array | None,
    sampled: Array | None,
    *,
    fit_intercept: bool,
    penalised: bool,
    errors: str,
    differentiable: bool,
    past_separation: bool,
) -> Optimum:
    objective: Objective = hide_constants(stop_gradient(given))
    data, problem = objective.data, objective.problem(penalised=penalised)
    theta, scores, status = objective.prior(valid, fit_intercept=fit_intercept)
    if start is not None:
        near = objective.parameters_of(stop_gradient(start))
        theta, scores = better_start(problem, (theta, scores), near)
    end = solve(problem, theta, scores, status, max_steps)
    left, settled = data.weights > 0, end.status == Reason.CONVERGED
    if past_separation and not penalised:
        end, left, rest_settled = fit_the_rest(objective, end, max_steps)
        settled |= rest_settled
    moving, value = end, end.loss.value + problem.penalty(end.theta)
    if differentiable:
        moving, value = follow_inputs(given.as_given(), problem, end, value)
    spread = None
    if errors:
        sizes, correlations, rank = errors_at_optimum(
            problem, data, end, left, errors, groups, sampled
        )
        # A separated term was fitted too, but the rows that are left cannot count it.
        rank = nan_unless(rank, end.status == Reason.CONVERGED)
        spread = Errors(nan_unless(sizes, settled), correlations, rank)
    return Optimum(
        Solution.of(data, moving, value, valid),
        nan_unless(moving.loss.value, valid) * data.unit.astype(theta.dtype),
        (objective.l2 > 0).any() | (objective.l1 is not None and (objective.l1 > 0).any()),
        spread,
        left if past_separation else None,
    )


def what_is_estimated(optimum: Optimum, table: Table, intercept: bool) -> dict[str, Any]:
    """For `Fit.details`: the terms that have an estimate, and those repeated or separated.

    Each mask has the intercept first. Where there are none, only standard errors can tell.
    """
    if is_traced(optimum, vars(table)) or optimum.penalised:
        return {}
    reason, none = int(optimum.solution.reason), np.zeros(1 + table.x.shape[1], bool)
    left = optimum.left if reason == Reason.SEPARATION else None
    live = np.count_nonzero(np.asarray(table.weights))
    # Rows are set aside only if the rest have an optimum.
    if reason != Reason.CONVERGED and (left is None or np.asarray(left).sum() == live):
        return {"estimated": none, "lost": none}
    if (lost := terms_without_estimate(table, left, intercept)) is None:
        return {}
    return {"estimated": np.append(intercept and not lost[0], ~lost[1:]), "lost": lost}


def inference_fields(
    optimum: Optimum,
    scale: Any,
    kind: str,
    clustered: bool,
    sampled: Any,
    aliased: int | None,
    intercept: bool,
) -> dict[str, Any]:
    """The fields that `Fit` has for inference."""
    details: dict[str, Any] = {
        "log_loss": times_scale(optimum.loss, scale),
        "penalised": optimum.penalised,
    }
    if aliased is not None:
        details["parameters"] = float(len(optimum.solution.coef) + intercept - aliased)
    if optimum.errors is None:
        return {"details": details}
    errors, correlations, rank = optimum.errors
    if scale != 1 and not (clustered or sampled):
        errors = times_scale(errors, scale**-0.5)

    def arrange(errors: Array, correlations: Array) -> dict[str, Any]:
        xp = namespace(errors)
        correlations = xp.where(xp.eye(len(errors), dtype=bool), 1, correlations)
        return {
            "standard_errors": Linear(coef=errors[:-1], intercept=errors[-1]),
            "covariance": errors[:, None] * correlations * errors[None],
        }

    sandwich = kind == "sandwich" or (sampled is not None and sampled)
    details = {"parameters": rank, "sandwich": sandwich, "clustered": clustered} | details
    return {"details": details, **without_compiling(arrange, errors, correlations)}
