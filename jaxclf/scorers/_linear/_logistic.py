"""Logistic regression."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclf._core.backend import (
    fetch,
    hide_constants,
    indexed,
    is_float,
    is_traced,
    move,
    namespace,
    on_mesh,
    program,
    rsqrt,
    stop_gradient,
    without_compiling,
)
from jaxclf._core.base import (
    Array,
    Features,
    Fit,
    Ids,
    Listed,
    PerRow,
    Reason,
    Scalar,
    SciPySparse,
    warn_unconverged,
)
from jaxclf._core.inputs import (
    Encoder,
    Table,
    check_choice,
    check_table,
    encode_for_fit,
    is_sparse,
    nan_unless,
    require,
    times_scale,
    warn_unless_counts,
    with_encoder,
)
from jaxclf._core.order import read_groups
from jaxclf._core.solver import DenseDesign, Iterate, Problem, StoredDesign, scale_table
from jaxclf.scorers._linear._aliasing import dependencies, describe_aliased, describe_separated
from jaxclf.scorers._linear._checks import (
    check_columns,
    check_max_steps,
    check_offset,
    check_penalty_factor,
    check_scaled_penalty,
    for_solver,
)
from jaxclf.scorers._linear._model import Linear
from jaxclf.scorers._linear._objective import Objective, better_start
from jaxclf.scorers._linear._separation import fit_the_rest
from jaxclf.scorers._linear._solution import Solution, as_fit
from jaxclf.scorers._linear._standard_errors import (
    MAX_COLUMNS,
    Errors,
    Residuals,
    standard_errors_of,
)


@on_mesh
def fit_logistic(
    x: Features | SciPySparse,
    labels: PerRow,
    *,
    l2: Scalar = 1.0,
    l1: Scalar = 0.0,
    fit_intercept: bool = True,
    standard_errors: bool | str = False,
    max_steps: Scalar = 100,
    start: Linear | None = None,
    offset: PerRow | None = None,
    penalty_factor: Array | Listed | Mapping[str, float] | None = None,
    groups: Ids | None = None,
    encoder: Encoder | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Fit[Linear]:
    """Fit a logistic regression, with ridge and lasso penalties, by Newton's method.

    It minimises `sum(weights * log(1 + exp(-y * scores))) + l2/2 |coef|^2 + l1 |coef|_1`.

    Here y is -1 or +1, and the intercept is free. Columns need no scaling to converge, but the
    penalties apply to the coefficients in the units given. The model and the objective can be
    differentiated in `x`, `offset`, the penalties and `weights`; standard errors are constants.

    Args:
        x: `(n, d)` features: an array, a frame or a SciPy sparse matrix; or `(n,)` for one column.
            A frame's unpenalised term that repeats earlier ones is held at 0, with a warning.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        l2: the ridge penalty, which is scikit-learn's `1 / C`.
        l1: the lasso penalty, which gives exact zeros. Pass `l2=0` as well for the pure lasso.
        fit_intercept: if False, the intercept is 0.
        standard_errors: True fills in `Fit.standard_errors` and `Fit.covariance`, from the
            objective's inverse Hessian; "sandwich" gives Huber and White's (HC0). They are inf for
            collinear or separated terms, and NaN for what was not fitted or did not converge.
        max_steps: the most Newton steps to take.
        start: a `Linear` near the optimum, to save steps. None starts from the prior, the share of
            positives, which is also used if it does better.
        offset: `(n,)`, added to the scores in the fit. The model's own scores leave it out. None
            adds nothing.
        penalty_factor: `(d,)`, or for a frame a dict by column or term. It multiplies each
            coefficient's two penalties, so 0 frees it. It is 1 where it is not given.
        groups: `(n,)` ids of G clusters for the sandwich, which is then multiplied by G / (G - 1).
            None takes the rows as independent.
        encoder: for a frame, an `Encoder` with the options to use. None takes its defaults.
        weights: `(n,)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(n,)`, True for the rows to keep. None keeps all.

    Returns:
        A `Fit` of a `Linear`, which `jaxclf.summary` prints.

    Raises:
        ValueError: if an option is invalid, no row is left, the shapes do not match, `x` is not
            finite, a label is not binary, or a weight is negative or not finite. Under `jit`,
            invalid values give NaN and `Reason.INVALID_INPUT` instead.

    Warns:
        ConvergenceWarning: if an untraced fit does not reach its optimum. `Fit.reason` says why.

    >>> from jaxclf.scorers import fit_logistic
    >>> fit = fit_logistic([[-1.0], [1.0]], [0, 1], l2=1.0)
    >>> print(fit.converged, f"{fit.model.coef[0]:.4f}")
    True 0.6748
    """
    given = encoder
    x, encoder = encode_for_fit(x, given, weights, where)
    table, intercept = check_table(x, labels, weights, where, sparse=True), bool(fit_intercept)
    kind, groups, valid_groups = _check_errors(standard_errors, groups, table)
    if kind and groups is None and weights is not None:
        warn_unless_counts(table.weights, table.positive, "Scale them to a mean of 1.")
    table, scale = table.rescaled()
    l2, valid_l2 = check_scaled_penalty("l2", l2, scale)
    l1, valid_l1 = check_scaled_penalty("l1", l1, scale)
    factor, valid_factor = check_penalty_factor(penalty_factor, table.x.shape[1], encoder, given)
    offset, valid_offset = check_offset(offset, table)
    max_steps, valid_steps = check_max_steps(max_steps)
    start = _check_start(start, table.x.shape[1])
    has_l1 = is_traced(l1) or l1 > 0
    l2, l1 = (l2, l1) if factor is None else (l2 * factor, l1 * factor)
    aliased = None
    if encoder is not None and not is_traced(vars(table), l2, l1):
        table, aliased = _without_aliased(table, (l2 == 0) & (l1 == 0), encoder, intercept)
    data = scale_table(table, l2, l1, max_steps, start, offset, groups, intercept=intercept)
    valid = table.valid & valid_l2 & valid_l1 & valid_factor & valid_offset & valid_steps
    valid &= valid_groups & check_columns(
        table, data, l2.min(initial=np.inf), l1.min(initial=np.inf)
    )
    objective = Objective(data, l2, l1 if has_l1 else None, for_solver(offset, table, data))
    groups = for_solver(groups, table, data)
    if isinstance(groups, np.ndarray):
        groups = np.unique(groups, return_inverse=True)[1]

    def run(past_separation: bool) -> _Outcome:
        return _solve(
            objective,
            max_steps,
            valid,
            move(start, namespace(data)),
            groups,
            fit_intercept=intercept,
            penalised=any(not is_traced(p) and bool((p > 0).all()) for p in (l2, l1)),
            errors=kind,
            differentiable=is_traced(objective),
            past_separation=past_separation,
        )

    # That part would only lengthen the compilation of most fits.
    outcome = run(past_separation=bool(kind) or namespace(data) is np)
    advice = ""
    if not is_traced(outcome) and int(outcome.solution.reason) == Reason.SEPARATION:
        outcome = run(past_separation=True) if outcome.left is None else outcome
        advice = _name_separation(table, outcome, encoder, intercept)
    reported = _reported(outcome, scale, kind, groups is not None, aliased, intercept)
    fit = as_fit("fit_logistic", outcome.solution, data.origin, scale, advice, **reported)
    return with_encoder(fit, encoder)


def _check_errors(choice: Any, groups: Ids | None, table: Table) -> tuple[str, Any, Any]:
    """The kind of standard errors, or ""; the clusters' numbers; and whether they are valid."""
    if isinstance(choice, str):
        check_choice("standard_errors", choice, ["sandwich"])
    kind = choice if isinstance(choice, str) else "hessian" * bool(choice)
    if kind and (table.x.shape[1] > MAX_COLUMNS or is_sparse(table.x)):
        raise ValueError(f"`standard_errors` takes a dense `x` of at most {MAX_COLUMNS:,} columns.")
    if groups is None:
        return kind, None, True
    if kind != "sandwich":
        raise ValueError('`groups` clusters the errors, so it needs `standard_errors="sandwich"`.')
    live = table.weights > 0
    ids = fetch(read_groups(groups, len(live), live))
    several = (live & (ids != ids[live.argmax()])).any()
    return kind, ids, require(several, "`groups` must hold two clusters or more.")


def _check_start(start: Linear | None, columns: int) -> Linear | None:
    if start is None:
        return None
    if np.shape(getattr(start, "coef", ())) != (columns,):
        raise ValueError(f"`start` must be one `Linear` of {columns} columns.")
    return Linear(coef=start.coef, intercept=start.intercept)


def _without_aliased(
    table: Table, free: Array, encoder: Encoder, intercept: bool
) -> tuple[Table, int | None]:
    """With zeros in each unpenalised column that repeats others; and how many, if that is known."""
    x = np.asarray(table.x)
    columns = np.flatnonzero(np.broadcast_to(free, x.shape[1:]))
    if not 0 < len(columns) <= MAX_COLUMNS:
        return table, None
    own = x if len(columns) == x.shape[1] else x[:, columns]
    aliased = dependencies(own, np.asarray(table.weights) > 0, intercept=intercept)
    if aliased:
        names = np.array(encoder.names, object)[columns].tolist()
        warn_unconverged(
            f"fit_logistic cannot estimate every term: {describe_aliased(aliased, names)}. Each "
            "such term is held at 0, and the others are fitted without it. Drop or merge them."
        )
        x = x.copy()
        x[:, columns[list(aliased)]] = 0
    return dataclasses.replace(table, x=x), len(aliased)


class _Outcome(NamedTuple):
    solution: Solution
    loss: Array
    penalised: Any
    errors: Errors | None
    left: Array | None
    """The rows that are not separated."""


@program("fit_intercept", "penalised", "errors", "differentiable", "past_separation")
def _solve(
    given: Objective,
    max_steps: Array,
    valid: Array,
    start: Linear | None,
    groups: Array | None,
    *,
    fit_intercept: bool,
    penalised: bool,
    errors: str,
    differentiable: bool,
    past_separation: bool,
) -> _Outcome:
    objective: Objective = hide_constants(stop_gradient(given))
    data, problem = objective.data, objective.problem(penalised=penalised)
    theta, scores, status = objective.prior(valid, fit_intercept=fit_intercept)
    if start is not None:
        near = objective.parameters_of(stop_gradient(start))
        theta, scores = better_start(problem, (theta, scores), near)
    end = objective.solve(problem, theta, scores, status, max_steps)
    left, settled = data.weights > 0, end.status == Reason.CONVERGED
    if past_separation and not penalised:
        end, left, rest_settled = fit_the_rest(objective, end, max_steps)
        settled |= rest_settled
    theta, value = end.theta, end.loss.value + problem.penalty(end.theta)
    if differentiable:
        given = jax.tree.map(lambda a: nan_unless(a, valid) if is_float(a) else a, given)
        theta, value = given.follow_inputs(problem, end)
    spread = None
    if errors:
        residuals = Residuals(end.loss.slope * left.astype(theta.dtype), data.weights, groups)
        spread = _errors(objective, problem, end, left, residuals if errors == "sandwich" else None)
        unit = 1 if groups is not None else rsqrt(data.unit).astype(theta.dtype)
        spread = spread._replace(errors=nan_unless(spread.errors * unit, settled))
    return _Outcome(
        Solution.of(data, end._replace(theta=theta), value, valid),
        nan_unless(end.loss.value, valid) * data.unit.astype(theta.dtype),
        (objective.l2 > 0).any() | (objective.l1 is not None and (objective.l1 > 0).any()),
        spread,
        left if past_separation else None,
    )


def _errors(
    objective: Objective, problem: Problem, end: Iterate, left: Array, residuals: Residuals | None
) -> Errors:
    xp, design = namespace(end.theta), problem.design
    fitted = indexed(xp.ones(design.width, bool))[-1].set(design.ones != 0)
    if problem.l1 is not None:
        fitted &= (end.theta != 0) | (problem.l1 == 0)
    centre = (design.centre + objective.data.origin.astype(end.theta.dtype)) / design.scale
    curvature = xp.where(left, problem.curvature(end.scores).diagonal, 0)
    assert isinstance(design, DenseDesign | StoredDesign)
    scaled = standard_errors_of(design, curvature, problem.l2, fitted, end.theta, centre, residuals)
    # A separated term was fitted too, but the rows that are left cannot count it.
    rank = nan_unless(scaled.rank, end.status == Reason.CONVERGED)
    errors = scaled.errors / xp.pad(design.scale, (0, 1), constant_values=1)
    return Errors(errors, scaled.correlations, rank)


def _name_separation(
    table: Table, outcome: _Outcome, encoder: Encoder | None, intercept: bool
) -> str:
    """What the warning says, if the rows that are left have an optimum and so can tell."""
    x = fetch(table.x)
    if not isinstance(x, np.ndarray) or x.shape[1] > MAX_COLUMNS:
        return ""
    live, left = np.asarray(table.weights) > 0, np.asarray(outcome.left)
    if len(left) < len(live):
        left = indexed(live.copy())[np.flatnonzero(live)].set(left)
    if not (parted := (live & ~left).sum()):
        return ""
    terms = describe_separated(x, live, left, encoder, intercept=intercept)
    return terms and (
        f"the data show separation by {terms}, which predicts {parted:,} rows perfectly, so no "
        "finite optimum exists. The other terms have their right estimates, unless they are "
        "measured against it, as against a reference level. Pool or drop such a term, or "
        "set `l2` > 0."
    )


def _reported(
    outcome: _Outcome, scale: Any, kind: str, clustered: bool, aliased: int | None, intercept: bool
) -> dict[str, Any]:
    """The fields that `Fit` has for inference."""
    details: dict[str, Any] = {
        "log_loss": times_scale(outcome.loss, scale),
        "penalised": outcome.penalised,
    }
    if aliased is not None:
        details["parameters"] = float(len(outcome.solution.coef) + intercept - aliased)
    if outcome.errors is None:
        return {"details": details}
    errors, correlations, rank = outcome.errors
    errors = errors if clustered else times_scale(errors, scale**-0.5)

    def arrange(errors: Array, correlations: Array) -> dict[str, Any]:
        xp = namespace(errors)
        correlations = xp.where(xp.eye(len(errors), dtype=bool), 1, correlations)
        return {
            "standard_errors": Linear(coef=errors[:-1], intercept=errors[-1]),
            "covariance": errors[:, None] * correlations * errors[None],
        }

    details = {"parameters": rank, "sandwich": kind == "sandwich", "clustered": clustered} | details
    return {"details": details, **without_compiling(arrange, errors, correlations)}
