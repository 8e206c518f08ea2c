"""Logistic regression."""

import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core import (
    Array,
    ArrayLike,
    ConvergenceWarning,
    Design,
    Expansion,
    Fit,
    Move,
    Problem,
    Status,
    Table,
    check_option,
    check_table,
    dot,
    is_traced,
    minimise,
    poison,
    require_finite,
    standardise,
    to_device,
)
from jaxclf.scorers._linear import Linear
from jaxclf.scorers._standard_errors import MAX_COLUMNS, standard_errors_of

_SPREAD_LIMIT = 1e30
_FAILURES = {
    Status.RUNNING: "it ran out of steps. Raise `max_steps`; if that fails too, raise `l2`.",
    Status.UNBOUNDED: (
        "the data show separation. Some direction parts rows of one class from all of the other, "
        "or there is only one class, so no finite optimum exists. With both classes, set `l2` > 0."
    ),
    Status.STALLED: (
        "rounding errors stopped it. Columns are nearly collinear, or the data are near "
        "separation. Raise `l2`, or switch x64 on."
    ),
}


def fit_logistic(
    x: ArrayLike,
    labels: ArrayLike,
    *,
    l2: ArrayLike = 1.0,
    l1: ArrayLike = 0.0,
    fit_intercept: bool = True,
    standard_errors: bool = False,
    max_steps: ArrayLike = 100,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Fit[Linear]:
    """Minimise `sum(weights * log(1 + exp(-y * scores))) + l2/2 |coef|^2 + l1 |coef|_1`.

    Here y is -1 or +1, and the intercept is free. Columns need no scaling to converge, but the
    penalties apply to the coefficients in the units given.

    Args:
        x: `(n, d)` features, or `(n,)` for one column.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        l2: scikit-learn's `1 / C`.
        l1: gives exact zeros. Pass `l2=0` as well for the pure lasso.
        fit_intercept: if False, the intercept is 0.
        standard_errors: also fill in `Fit.standard_errors`, from the objective's inverse Hessian.
            They are inf for collinear columns and NaN for what was not fitted or did not converge.
        max_steps: the most Newton steps to take.
        weights: `(n,)`. Weight 2 equals a repeated row.
        where: `(n,)`, True for the rows to keep.

    >>> from jaxclf.scorers import fit_logistic
    >>> fit = fit_logistic([[-1.0], [1.0]], [0, 1], l2=1.0)
    >>> print(fit.converged, f"{fit.model.coef[0]:.4f}")
    True 0.6748
    """
    table = check_table(x, labels, weights, where)
    l2, valid_l2 = check_option("l2", l2, _is_penalty, "finite and not negative")
    l1, valid_l1 = check_option("l1", l1, _is_penalty, "finite and not negative")
    max_steps, valid_steps = check_option("max_steps", max_steps, lambda s: s >= 1, "at least 1")
    if standard_errors and table.x.shape[1] > MAX_COLUMNS:
        raise ValueError(f"`standard_errors` takes at most {MAX_COLUMNS:,} columns.")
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
        fit_intercept=bool(fit_intercept),
        penalised=penalised,
        standard_errors=bool(standard_errors),
    )
    if is_traced(solution):
        return _traced_fit(solution, origin)
    _check_columns(table, np.asarray(solution.spread), origin, penalised)
    if solution.status != Status.CONVERGED:
        reason = _FAILURES[Status(int(solution.status))]
        warnings.warn(f"fit_logistic did not converge: {reason}", ConvergenceWarning, stacklevel=2)
    return _concrete_fit(solution, origin)


def _is_penalty(value: Array) -> Array:
    return (value >= 0) & (value < np.inf)


class _Solution(NamedTuple):
    coef: jax.Array
    centre: jax.Array
    score_at_centre: jax.Array
    spread: jax.Array
    errors: Linear | None
    objective: jax.Array
    steps: jax.Array
    status: jax.Array

    def fit(self, intercept: Array, converged: Array) -> Fit[Linear]:
        return Fit(
            model=Linear(coef=self.coef, intercept=intercept),
            converged=converged,
            steps=self.steps,
            objective=self.objective,
            standard_errors=self.errors,
        )


@functools.partial(jax.jit, static_argnames=["fit_intercept", "penalised", "standard_errors"])
def _solve(
    x: jax.Array,
    positive: jax.Array,
    weights: jax.Array,
    l2: jax.Array,
    l1: jax.Array | None,
    max_steps: jax.Array,
    valid: jax.Array,
    origin: jax.Array,
    *,
    fit_intercept: bool,
    penalised: bool,
    standard_errors: bool,
) -> _Solution:
    # Without the barrier the compiler works through closed-over data itself, very slowly.
    x, positive, weights = lax.optimization_barrier((x, positive, weights))
    unit = weights.max()
    weights, sign = (weights / unit).astype(x.dtype), jnp.where(positive, 1, -1).astype(x.dtype)
    design = standardise(x, weights > 0, intercept=fit_intercept)
    valid &= jnp.all(design.spread <= _largest_spread(x))

    def per_parameter(penalty: jax.Array, power: int) -> jax.Array:
        scaled = (penalty / unit).astype(x.dtype) * (1 / design.scale) ** power
        return jnp.append(jnp.minimum(scaled, jnp.finfo(x.dtype).max / 16), 0)

    unpenalised = (l2 == 0) & (l1 is None or l1 == 0)
    problem = Problem(
        design=design,
        loss=functools.partial(_expand_loss, sign, weights),
        l2=per_parameter(l2, 2),
        l1=None if l1 is None else per_parameter(l1, 1),
        unbounded=None if penalised else _separation_test(design, sign, unpenalised),
    )
    prior = jnp.log(jnp.sum(weights * (sign > 0).astype(x.dtype)))
    prior -= jnp.log(jnp.sum(weights * (sign < 0).astype(x.dtype)))
    one_class = fit_intercept & ~jnp.isfinite(prior)
    prior = jnp.nan_to_num(prior, posinf=20, neginf=-20)
    start = jnp.zeros(design.width, x.dtype).at[-1].set(design.ones * prior)
    status = jnp.where(one_class, Status.UNBOUNDED, Status.RUNNING)
    status = jnp.where(valid, status, Status.INVALID).astype(jnp.int32)
    end = minimise(problem, start, status, max_steps.clip(max=2**30).astype(jnp.int32))

    errors = None
    if standard_errors:
        fitted = jnp.ones(design.width, bool).at[-1].set(fit_intercept)
        if problem.l1 is not None:
            fitted &= (end.theta != 0) | (problem.l1 == 0)
        centre = (design.centre + origin.astype(x.dtype)) / design.scale
        scaled = standard_errors_of(design, end.loss.curvature, problem.l2, fitted, centre)
        scaled = poison(scaled * lax.rsqrt(unit).astype(x.dtype), end.status == Status.CONVERGED)
        errors = Linear(coef=scaled[:-1] / design.scale, intercept=scaled[-1])
    theta = poison(end.theta, valid)
    return _Solution(
        coef=theta[:-1] / design.scale,
        centre=design.centre,
        score_at_centre=theta[-1],
        spread=design.spread,
        errors=errors,
        objective=(end.loss.value + problem.penalty(theta)) * unit.astype(x.dtype),
        steps=end.steps,
        status=end.status,
    )


def _largest_spread(array: Array) -> float:
    return _SPREAD_LIMIT if array.dtype == np.float32 else _SPREAD_LIMIT**5


def _expand_loss(sign: jax.Array, weights: jax.Array, scores: jax.Array) -> Expansion:
    margin = sign * scores
    # Were this to underflow, a fit on its way to infinity would seem to have come to rest.
    tail = jnp.exp(-jnp.minimum(jnp.abs(margin), 60))
    wrong = jnp.where(margin > 0, tail, 1) / (1 + tail)
    return Expansion(
        value=jnp.sum(weights * (jnp.maximum(-margin, 0) + jnp.log1p(tail))),
        slope=-sign * weights * wrong,
        curvature=weights * tail / (1 + tail) ** 2,
    )


def _separation_test(
    design: Design, sign: jax.Array, unpenalised: jax.Array
) -> Callable[[jax.Array, Move], jax.Array]:
    """Whether a move helps some rows and, but for rounding, harms none.

    Rows count by direction alone, or one far outlier would make all the others look unmoved.
    """
    per_typical = jnp.append(jnp.minimum(design.typical**-2, 1e30), 1)
    _, squared_lengths = design.sweep(lambda block: ((), block.squared().times(per_typical)))
    direction = jnp.where(squared_lengths > 0, sign * lax.rsqrt(squared_lengths), 0)
    tolerance = float(jnp.finfo(sign.dtype).eps) ** 0.6

    def separates(scores: jax.Array, move: Move) -> jax.Array:
        gain = direction * move.scores
        # Rows already this far on their own side have no say in the move.
        harm = jnp.where(sign * scores > 30, 0, -gain).max()
        return unpenalised & (harm < tolerance * gain.max()) & (gain.max() > 0)

    return separates


def _check_columns(table: Table, spread: np.ndarray, origin: np.ndarray, penalised: bool) -> None:
    """Raise for what the solver's first pass found, which spares the data a pass of its own."""
    limit = _largest_spread(spread)
    beyond = ~(spread <= limit)
    if beyond.any():
        require_finite(table.x, table.where)
    elif not penalised:
        # Only a penalty makes it right to ignore a column too faint for the solver's floats.
        faint = np.flatnonzero(spread < 1 / limit)
        values = np.asarray(table.x[:, faint][table.weights > 0], float) - origin[faint]
        beyond[faint] = (np.ptp(values, axis=0) > 0) & (np.abs(values).max(axis=0) < 1 / limit)
    if beyond.any():
        raise ValueError(
            f"Column {beyond.argmax()} of `x` varies on a scale outside {1 / limit:g} to "
            f"{limit:g}, the limit in {spread.dtype}. Rescale it."
        )


def _traced_fit(solution: _Solution, origin: np.ndarray) -> Fit[Linear]:
    centre = solution.centre + origin.astype(solution.centre.dtype)
    rounding = jnp.finfo(centre.dtype).eps * dot(jnp.abs(centre), jnp.abs(solution.coef))
    intercept = solution.score_at_centre - dot(centre, solution.coef)
    return solution.fit(intercept, (solution.status == Status.CONVERGED) & (rounding < 0.5))


def _concrete_fit(solution: _Solution, origin: np.ndarray) -> Fit[Linear]:
    centre = np.asarray(solution.centre, float) + origin
    intercept = float(solution.score_at_centre) - centre @ np.asarray(solution.coef, float)
    if abs(intercept) < 256:  # Rounding it to float32 then moves scores by less than 1e-5.
        intercept = jnp.asarray(intercept, solution.coef.dtype)
    return solution.fit(intercept, solution.status == Status.CONVERGED)
