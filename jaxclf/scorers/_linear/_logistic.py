"""Logistic regression."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import (
    dot,
    hide_constants,
    indexed,
    is_float,
    is_traced,
    move,
    namespace,
    on_mesh,
    program,
    rsqrt,
    select,
    stop_gradient,
)
from jaxclf._core.base import Array, Features, Fit, PerRow, Reason, Scalar, SciPySparse
from jaxclf._core.inputs import check_table, is_sparse, nan_unless, warn_unless_counts
from jaxclf._core.solver import (
    RUNNING,
    Curvature,
    DenseDesign,
    Expansion,
    Iterate,
    Problem,
    Scaled,
    SparseDesign,
    StoredDesign,
    first_reason,
    implicit_optimum,
    logistic_curvature,
    logistic_terms,
    minimise,
    scale_table,
    separation_test,
    verify_optimum,
)
from jaxclf.scorers._linear._checks import check_columns, check_max_steps, check_scaled_penalty
from jaxclf.scorers._linear._model import Linear
from jaxclf.scorers._linear._solution import Solution, as_fit
from jaxclf.scorers._linear._standard_errors import MAX_COLUMNS, standard_errors_of


@on_mesh
def fit_logistic(
    x: Features | SciPySparse,
    labels: PerRow,
    *,
    l2: Scalar = 1.0,
    l1: Scalar = 0.0,
    fit_intercept: bool = True,
    standard_errors: bool = False,
    max_steps: Scalar = 100,
    start: Linear | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Fit[Linear]:
    """Minimise `sum(weights * log(1 + exp(-y * scores))) + l2/2 |coef|^2 + l1 |coef|_1`.

    Here y is -1 or +1, and the intercept is free. Columns need no scaling to converge, but the
    penalties apply to the coefficients in the units given. The model and the objective can be
    differentiated in `x`, `l2`, `l1` and `weights`; standard errors count as constants.

    Args:
        x: `(n, d)` features, dense or a SciPy sparse matrix, or `(n,)` for one column.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        l2: scikit-learn's `1 / C`.
        l1: gives exact zeros. Pass `l2=0` as well for the pure lasso.
        fit_intercept: if False, the intercept is 0.
        standard_errors: also fill in `Fit.standard_errors`, from the objective's inverse Hessian.
            They are inf for collinear columns and NaN for what was not fitted or did not converge.
        max_steps: the most Newton steps to take.
        start: a model near the optimum, to save steps. It is ignored if the prior does better.
        weights: `(n,)`. Weight 2 equals a repeated row.
        where: `(n,)`, True for the rows to keep.

    >>> from jaxclf.scorers import fit_logistic
    >>> fit = fit_logistic([[-1.0], [1.0]], [0, 1], l2=1.0)
    >>> print(fit.converged, f"{fit.model.coef[0]:.4f}")
    True 0.6748
    """
    table = check_table(x, labels, weights, where, sparse=True)
    if standard_errors and weights is not None:
        warn_unless_counts(table.weights, table.positive, "Scale them to a mean of 1.")
    table, scale = table.rescaled()
    l2, valid_l2 = check_scaled_penalty("l2", l2, scale)
    l1, valid_l1 = check_scaled_penalty("l1", l1, scale)
    max_steps, valid_steps = check_max_steps(max_steps)
    if standard_errors and (table.x.shape[1] > MAX_COLUMNS or is_sparse(table.x)):
        raise ValueError(f"`standard_errors` takes a dense `x` of at most {MAX_COLUMNS:,} columns.")
    if start is not None and np.shape(getattr(start, "coef", ())) != table.x.shape[1:]:
        raise ValueError(f"`start` must be one `Linear` of {table.x.shape[1]} columns.")
    data = scale_table(table, l2, l1, max_steps, start, intercept=bool(fit_intercept))
    valid = table.valid & valid_l2 & valid_l1 & valid_steps & check_columns(table, data, l2, l1)
    solution = _solve(
        data,
        l2,
        l1 if is_traced(l1) or l1 > 0 else None,
        max_steps,
        valid,
        move(start, namespace(data)),
        fit_intercept=bool(fit_intercept),
        penalised=any(not is_traced(penalty) and penalty > 0 for penalty in (l2, l1)),
        standard_errors=bool(standard_errors),
        differentiable=is_traced(data, l2, l1),
    )
    return as_fit("fit_logistic", solution, data.origin, scale)


@program("fit_intercept", "penalised", "standard_errors", "differentiable")
def _solve(
    data: Scaled,
    l2: Array,
    l1: Array | None,
    max_steps: Array,
    valid: Array,
    start: Linear | None,
    *,
    fit_intercept: bool,
    penalised: bool,
    standard_errors: bool,
    differentiable: bool,
) -> Solution:
    xp = namespace(l2)
    inputs = data, l2, l1
    data, l2, l1 = hide_constants(stop_gradient(inputs))
    dtype = data.sign.dtype
    design, unpenalised = data.design, (l2 == 0) & (l1 is None or l1 == 0)
    problem = Problem(
        design=design,
        loss=functools.partial(_expand_loss, data),
        curvature=functools.partial(_curvature, data),
        l2=data.per_parameter(l2, 2),
        l1=None if l1 is None else data.per_parameter(l1, 1),
        unbounded=None if penalised else separation_test(design, data.sign, unpenalised),
    )
    positives, negatives = data.class_weights()
    prior: Array = xp.log(positives) - xp.log(negatives)
    one_class = fit_intercept & ~xp.isfinite(prior)
    status = first_reason(valid, (one_class, Reason.SEPARATION), otherwise=RUNNING)
    prior = design.ones * xp.nan_to_num(prior, posinf=20, neginf=-20)
    first: tuple[Array, Array] = (
        indexed(xp.zeros(design.width, dtype))[-1].set(prior),
        xp.where(design.live, prior, 0),
    )
    if start is not None:
        first = _better_start(problem, first, stop_gradient(start), data.origin)
    end = minimise(problem, *first, status, max_steps.astype(np.int32))
    end = end._replace(status=verify_optimum(problem, end))
    theta, objective = end.theta, end.loss.value + problem.penalty(end.theta)
    if differentiable:
        inputs = jax.tree.map(lambda a: nan_unless(a, valid) if is_float(a) else a, inputs)
        theta, objective = _follow_inputs(problem, end, *inputs)
    solution = Solution.of(data, end._replace(theta=theta), objective, valid)
    if not standard_errors:
        return solution

    fitted = indexed(xp.ones(design.width, bool))[-1].set(fit_intercept)
    if problem.l1 is not None:
        fitted &= (end.theta != 0) | (problem.l1 == 0)
    centre = (design.centre + data.origin.astype(dtype)) / design.scale
    curvature = problem.curvature(end.scores).diagonal
    assert isinstance(design, DenseDesign | StoredDesign)
    scaled = standard_errors_of(design, curvature, problem.l2, fitted, centre)
    scaled = nan_unless(scaled * rsqrt(data.unit).astype(dtype), end.status == Reason.CONVERGED)
    return solution._replace(errors=Linear(coef=scaled[:-1] / design.scale, intercept=scaled[-1]))


def _better_start(problem: Problem, prior: tuple, model: Linear, origin: Array) -> tuple:
    xp = namespace(origin)
    design = problem.design
    coef, intercept, origin = (
        xp.asarray(part, design.scale.dtype) for part in (model.coef, model.intercept, origin)
    )
    at_centre = design.ones * (intercept + dot(design.centre + origin, coef))
    theta = xp.append(coef * design.scale, at_centre)
    warm = theta, design.scores(theta)
    ours, theirs = (problem.loss(s).value + problem.penalty(t) for t, s in (warm, prior))
    return select(ours < theirs, warm, prior)


def _follow_inputs(
    problem: Problem, end: Iterate, data: Scaled, l2: Array, l1: Array | None
) -> tuple[Array, Array]:
    """The optimum and its objective, as differentiable functions of the inputs."""
    assert isinstance(data.design, DenseDesign | SparseDesign)
    design = data.design.with_all_rows()  # A row of weight 0 has a derivative too.
    moving = problem._replace(
        l2=data.per_parameter(l2, 2), l1=None if l1 is None else data.per_parameter(l1, 1)
    )

    def objective(theta: Array) -> Array:
        losses = jax.nn.softplus(-data.sign * design.scores(theta))
        return jnp.sum(data.weights * losses) + moving.penalty(theta)

    theta = implicit_optimum(objective, problem, end)
    return theta, _with_value(end.loss.value + problem.penalty(end.theta), objective(theta))


@jax.custom_jvp
def _with_value(value: Array, same: Array) -> Array:
    """`value` with the derivative of `same`, which is then not computed unless it is needed."""
    return value


_with_value.defjvp(lambda primals, tangents: (_with_value(*primals), tangents[1]))


def _expand_loss(data: Scaled, scores: Array) -> Expansion:
    terms = logistic_terms(scores, data.sign, data.weights)
    return Expansion(terms.value.sum(), terms.slope)


def _curvature(data: Scaled, scores: Array) -> Curvature:
    return Curvature(logistic_curvature(scores, data.weights))
