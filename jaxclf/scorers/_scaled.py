"""What the linear fits share: from a user's table to the solver's units, and back to a `Fit`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import issparse

from jaxclf._core import (
    Array,
    ArrayLike,
    Design,
    Fit,
    Iterate,
    SparseMatrix,
    Status,
    Table,
    check_option,
    dot,
    is_traced,
    opaque,
    poison,
    require_finite,
    standardise,
    warn_unconverged,
)
from jaxclf.scorers._linear import Linear

_SCORE_ROUNDING = 0.02
"""A traced model whose float32 scores would be rounded by more than this has not converged."""
_SPREAD_LIMIT = 1e30
_FAILURES = {
    Status.RUNNING: "it ran out of steps. Raise `max_steps`; if that fails too, raise `l2`.",
    Status.UNBOUNDED: (
        "the data show separation. Some direction parts rows of one class from all of the other, "
        "or there is only one class, so no finite optimum exists. With both classes, set `l2` > 0."
    ),
    Status.STALLED: (
        "rounding errors stopped it. If columns are nearly collinear or the data near separation, "
        "raise `l2` or switch x64 on. A loss with a kink must take `smoothing=` and pass it on."
    ),
}


def check_max_steps(value: ArrayLike) -> tuple[Array, Any]:
    steps, valid = check_option("max_steps", value, lambda s: s >= 1, "at least 1")
    return steps.clip(max=2**30), valid


class Solution(NamedTuple):
    coef: jax.Array
    centre: jax.Array
    score_at_centre: jax.Array
    spread: jax.Array
    objective: jax.Array
    steps: jax.Array
    status: jax.Array
    errors: Linear | None = None


class Scaled(NamedTuple):
    """A table in which columns and weights are at most about 1. The objective is over `unit`."""

    design: Design
    sign: jax.Array
    weights: jax.Array
    unit: jax.Array
    valid: jax.Array

    def per_parameter(self, penalty: jax.Array, power: int) -> jax.Array:
        dtype = self.sign.dtype
        scaled = (penalty / self.unit).astype(dtype) * (1 / self.design.scale) ** power
        return jnp.append(jnp.minimum(scaled, jnp.finfo(dtype).max / 16), 0)

    def class_weights(self) -> tuple[jax.Array, jax.Array]:
        return self.weights.sum(where=self.sign > 0), self.weights.sum(where=self.sign < 0)

    def first_status(self, unbounded: jax.Array) -> jax.Array:
        status = jnp.where(unbounded, Status.UNBOUNDED, Status.RUNNING)
        return jnp.where(self.valid, status, Status.INVALID).astype(jnp.int32)

    def solution(self, end: Iterate, objective: jax.Array) -> Solution:
        theta = poison(end.theta, self.valid)
        return Solution(
            coef=theta[:-1] / self.design.scale,
            centre=self.design.centre,
            score_at_centre=theta[-1],
            spread=self.design.spread,
            objective=poison(objective, self.valid) * self.unit.astype(theta.dtype),
            steps=end.steps,
            status=end.status,
        )


def scale(
    x: Any, positive: jax.Array, weights: jax.Array, valid: jax.Array, *, fit_intercept: bool
) -> Scaled:
    x, positive, weights = opaque((x, positive, weights))
    unit = weights.max()
    weights, sign = (weights / unit).astype(x.dtype), jnp.where(positive, 1, -1).astype(x.dtype)
    make = SparseMatrix.design if isinstance(x, SparseMatrix) else standardise
    design = make(x, weights > 0, intercept=fit_intercept)
    return Scaled(design, sign, weights, unit, valid & jnp.all(design.spread <= _largest_spread(x)))


def as_fit(
    name: str, solution: Solution, table: Table, origin: np.ndarray, *, penalised: bool
) -> Fit[Linear]:
    """Move the intercept to the user's origin and, if untraced, raise or warn of what was found."""
    converged = solution.status == Status.CONVERGED
    if is_traced(solution):
        centre = solution.centre + origin.astype(solution.centre.dtype)
        rounding = jnp.finfo(centre.dtype).eps * dot(jnp.abs(centre), jnp.abs(solution.coef))
        intercept = solution.score_at_centre - dot(centre, solution.coef)
        converged &= rounding < _SCORE_ROUNDING
    else:
        _check_columns(table, np.asarray(solution.spread), origin, penalised)
        if not converged:
            reason = _FAILURES[Status(int(solution.status))]
            warn_unconverged(f"{name} did not converge: {reason}")
        exact_centre = np.asarray(solution.centre, float) + origin
        intercept = float(solution.score_at_centre) - exact_centre @ np.asarray(
            solution.coef, float
        )
        if abs(intercept) < 256:  # Rounding it to float32 then moves scores by less than 1e-5.
            intercept = jnp.asarray(intercept, solution.coef.dtype)
    return Fit(
        model=Linear(coef=solution.coef, intercept=intercept),
        converged=converged,
        steps=solution.steps,
        objective=solution.objective,
        standard_errors=solution.errors,
    )


def _largest_spread(array: Array) -> float:
    return _SPREAD_LIMIT if array.dtype == np.float32 else _SPREAD_LIMIT**5


def _check_columns(table: Table, spread: np.ndarray, origin: np.ndarray, penalised: bool) -> None:
    """Raise for what the solver's first pass found, which spares the data a pass of its own."""
    limit = _largest_spread(spread)
    beyond = ~(spread <= limit)
    if issparse(table.x):
        beyond |= (spread > 0) & (spread < 1 / limit) & (not penalised)
    elif beyond.any():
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
