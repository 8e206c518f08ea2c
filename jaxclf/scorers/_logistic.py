"""Logistic regression."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.sparse import issparse

from jaxclf._core import (
    ArrayLike,
    Curvature,
    Expansion,
    Fit,
    Iterate,
    Problem,
    Status,
    audit,
    check_penalty,
    check_table,
    dot,
    implicit_optimum,
    is_float,
    is_traced,
    logistic_terms,
    minimise,
    on_mesh,
    poison,
    select,
    separation_test,
    to_device,
)
from jaxclf.scorers._linear import Linear
from jaxclf.scorers._scaled import Scaled, Solution, as_fit, check_max_steps, scale
from jaxclf.scorers._standard_errors import MAX_COLUMNS, standard_errors_of


@on_mesh
def fit_logistic(
    x: ArrayLike,
    labels: ArrayLike,
    *,
    l2: ArrayLike = 1.0,
    l1: ArrayLike = 0.0,
    fit_intercept: bool = True,
    standard_errors: bool = False,
    max_steps: ArrayLike = 100,
    start: Linear | None = None,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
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
    (l2, valid_l2), (l1, valid_l1) = check_penalty("l2", l2), check_penalty("l1", l1)
    max_steps, valid_steps = check_max_steps(max_steps)
    if standard_errors and (table.x.shape[1] > MAX_COLUMNS or issparse(table.x)):
        raise ValueError(f"`standard_errors` takes a dense `x` of at most {MAX_COLUMNS:,} columns.")
    if start is not None and np.shape(getattr(start, "coef", ())) != table.x.shape[1:]:
        raise ValueError(f"`start` must be one `Linear` of {table.x.shape[1]} columns.")
    penalised = any(not is_traced(penalty) and penalty > 0 for penalty in (l2, l1))
    on_device, origin = to_device(table, shift=fit_intercept)
    solution = _solve(
        on_device,
        table.positive,
        table.weights,
        l2,
        l1 if is_traced(l1) or l1 > 0 else None,
        max_steps,
        table.valid & valid_l2 & valid_l1 & valid_steps,
        origin,
        start,
        fit_intercept=bool(fit_intercept),
        penalised=penalised,
        standard_errors=bool(standard_errors),
        differentiable=is_traced(on_device, table.weights, l2, l1),
    )
    return as_fit("fit_logistic", solution, table, origin, penalised=penalised)


@jax.jit(static_argnames=["fit_intercept", "penalised", "standard_errors", "differentiable"])
def _solve(
    x: jax.Array,
    positive: jax.Array,
    weights: jax.Array,
    l2: jax.Array,
    l1: jax.Array | None,
    max_steps: jax.Array,
    valid: jax.Array,
    origin: jax.Array,
    start: Linear | None,
    *,
    fit_intercept: bool,
    penalised: bool,
    standard_errors: bool,
    differentiable: bool,
) -> Solution:
    inputs = x, weights, l2, l1
    x, weights, l2, l1 = lax.stop_gradient(inputs)
    data = scale(x, positive, weights, valid, fit_intercept=fit_intercept)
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
    prior = jnp.log(positives) - jnp.log(negatives)
    status = data.first_status(unbounded=fit_intercept & ~jnp.isfinite(prior))
    prior = design.ones * jnp.nan_to_num(prior, posinf=20, neginf=-20)
    first = jnp.zeros(design.width, x.dtype).at[-1].set(prior), jnp.where(design.live, prior, 0)
    if start is not None:
        first = _better_start(problem, first, lax.stop_gradient(start), origin)
    end = minimise(problem, *first, status, max_steps.astype(jnp.int32))
    end = end._replace(status=audit(problem, end))
    solution = data.solution(end, end.loss.value + problem.penalty(end.theta))
    if differentiable:
        inputs = jax.tree.map(lambda a: poison(a, data.valid) if is_float(a) else a, inputs)
        theta, objective = _follow_inputs(data, problem, end, *inputs)
        solution = data.solution(end._replace(theta=theta), objective)
    if not standard_errors:
        return solution

    fitted = jnp.ones(design.width, bool).at[-1].set(fit_intercept)
    if problem.l1 is not None:
        fitted &= (end.theta != 0) | (problem.l1 == 0)
    centre = (design.centre + origin.astype(x.dtype)) / design.scale
    curvature = problem.curvature(end.scores).diagonal
    scaled = standard_errors_of(design, curvature, problem.l2, fitted, centre)
    scaled = poison(scaled * lax.rsqrt(data.unit).astype(x.dtype), end.status == Status.CONVERGED)
    return solution._replace(errors=Linear(coef=scaled[:-1] / design.scale, intercept=scaled[-1]))


def _better_start(problem: Problem, prior: tuple, model: Linear, origin: jax.Array) -> tuple:
    design = problem.design
    coef, intercept, origin = (
        jnp.asarray(part, design.scale.dtype) for part in (model.coef, model.intercept, origin)
    )
    at_centre = design.ones * (intercept + dot(design.centre + origin, coef))
    theta = jnp.append(coef * design.scale, at_centre)
    warm = theta, design.scores(theta)
    ours, theirs = (problem.loss(s).value + problem.penalty(t) for t, s in (warm, prior))
    return select(ours < theirs, warm, prior)


def _follow_inputs(
    data: Scaled,
    problem: Problem,
    end: Iterate,
    x: jax.Array,
    weights: jax.Array,
    l2: jax.Array,
    l1: jax.Array | None,
) -> tuple[jax.Array, jax.Array]:
    """The optimum and its objective, as differentiable functions of the inputs."""
    weights = (weights / data.unit).astype(x.dtype)
    # A row of weight 0 has a derivative too.
    design = data.design.with_all_rows(x)
    moving = problem._replace(
        l2=data.per_parameter(l2, 2), l1=None if l1 is None else data.per_parameter(l1, 1)
    )

    def objective(theta: jax.Array) -> jax.Array:
        losses = jax.nn.softplus(-data.sign * design.scores(theta))
        return jnp.sum(weights * losses) + moving.penalty(theta)

    theta = implicit_optimum(objective, problem, end)
    return theta, _with_value(end.loss.value + problem.penalty(end.theta), objective(theta))


@jax.custom_jvp
def _with_value(value: jax.Array, same: jax.Array) -> jax.Array:
    """`value` with the derivative of `same`, which is then not computed unless it is needed."""
    return value


_with_value.defjvp(lambda primals, tangents: (_with_value(*primals), tangents[1]))


def _expand_loss(data: Scaled, scores: jax.Array) -> Expansion:
    terms = logistic_terms(scores, data.sign, data.weights)
    return Expansion(terms.value.sum(), terms.slope)


def _curvature(data: Scaled, scores: jax.Array) -> Curvature:
    return Curvature(logistic_terms(scores, data.sign, data.weights).curvature)
