"""Logistic regression on a small table: plain Newton steps, in float64.

The spare digits stand in for conjugate gradients and the search for hidden directions, which take
longer to compile than a small table takes to fit.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import any_of, cond, dot, namespace, row_axes, with_x64
from jaxclf._core.base import Array, Reason
from jaxclf._core.solver._diagnostics import UNRESOLVED, is_held_by_outliers, separates
from jaxclf._core.solver._logistic import logistic_terms
from jaxclf._core.solver._newton import Hessian, newton
from jaxclf._core.solver._newton_cg import Iterate, Problem, has_drifted
from jaxclf._core.solver._outcome import first_reason

_MOST_ROWS = 2**15
_MOST_WORK = {np: 3e6, jnp: 1e8}
"""Of one Hessian: (rows + 10 x columns) x columns^2. NumPy has no compiling to save."""
_STRIDES = np.array([0.0, 1, 2, 4, 8])
_EPS = float(np.finfo(np.float32).eps)


def is_small(problem: Problem) -> bool:
    rows, width = len(problem.design.live), problem.design.width
    plain = problem.l1 is None and problem.design.narrow() is not None and not row_axes(rows)
    cheap = (rows + 10 * width) * width**2 <= _MOST_WORK[namespace(problem.l2)]
    return plain and cheap and rows <= _MOST_ROWS and problem.l2.dtype == np.float32


def solve_small(
    problem: Problem, sign: Array, weights: Array, theta: Array, status: Array, max_steps: Array
) -> Iterate:
    """The checked end of a `problem` whose loss is logistic, with these signs and weights."""
    xp, design = namespace(theta), problem.design.narrow()
    assert design is not None
    free = None if problem.unbounded is None else (problem.l2 == 0) & any_of(problem.l2[:-1] == 0)
    arrays = design.dense(), design.typical, sign, weights, problem.offset, problem.l2, theta
    theta, scores, diagonal, steps, status = _solve(arrays, free, status, max_steps)
    at = Iterate(theta, scores, problem.loss(scores), diagonal, steps, status)
    spoilt = has_drifted(problem, at, problem.scores(theta)) | is_held_by_outliers(at)
    spoilt &= status != Reason.SEPARATION
    return at._replace(status=xp.where(spoilt, Reason.ROUNDING, status))


@with_x64
def _solve(arrays: tuple, free: Array | None, status: Array, max_steps: Array) -> tuple:
    """It looks out for separation along the `free` parameters, if any may be."""
    x, typical, sign, weights, offset, l2, theta = _cast(arrays, np.float64)
    xp, offset = namespace(x), 0 if offset is None else offset
    lengths = xp.linalg.norm(x / xp.pad(typical, (0, 1), constant_values=1)[None], axis=1)
    per_length = xp.where((lengths > 0) & (weights > 0), sign / lengths, 0)

    def unbounded(scores: Array, move: Array) -> Any:
        if free is None:
            return False
        return separates(sign * scores, per_length * dot(x, xp.where(free, move, 0)), _EPS)

    end = newton(
        lambda scores: logistic_terms(scores, sign, weights),
        x,
        l2,
        theta,
        offset=offset,
        max_steps=max_steps,
        status=status,
        eps=_EPS,
        unbounded=unbounded,
    )

    def go_on_along_the_last_move() -> Array:
        """Separation may show in the very first move, before the model parts any rows."""
        move = xp.where(free, end.move, 0)
        tried = (dot(x, end.theta) + offset)[None] + _STRIDES[:, None] * dot(x, move)[None]
        losses = logistic_terms(tried, sign[None], weights[None]).value.sum(axis=1)
        return end.theta + xp.where(losses == losses.min(), _STRIDES, 0).max() * move

    if free is not None:
        separated = end.status == Reason.SEPARATION
        end = end._replace(theta=cond(separated, go_on_along_the_last_move, lambda: end.theta))
    scores = dot(x, end.theta) + offset

    def look_along_flat_directions() -> Array:
        doubtful, move = _flat_directions(x * per_length[:, None], end.hessian)
        failures = (unbounded(scores, move), Reason.SEPARATION), (doubtful, Reason.ROUNDING)
        return first_reason(True, *failures)

    flat = (end.status == Reason.CONVERGED) & (end.hessian.sizes[0] < (UNRESOLVED[1] * _EPS) ** 2)
    status = cond(flat, look_along_flat_directions, lambda: end.status)
    inverse = (end.hessian.directions**2).sum(axis=1)
    diagonal = xp.where(inverse > 0, 1 / inverse, 0)
    return *_cast((end.theta, scores, diagonal), np.float32), end.steps, status


def _flat_directions(rows: Array, hessian: Hessian) -> tuple[Array, Array]:
    """Whether rows move along a direction that was not resolved, and the move that helps them."""
    xp, (low, high) = namespace(rows), ((roundings * _EPS) ** 2 for roundings in UNRESOLVED)
    gains = dot(rows, hessian.directions)
    seen = (gains**2).sum(axis=0) / dot((rows**2).sum(axis=0), hessian.directions**2)
    # Either those rows have lost their curvature, or the columns are all but collinear.
    lost = (seen > low) & (hessian.sizes == 0)
    alike = (seen > low) & (seen < high) & (hessian.sizes < xp.minimum(9 * seen, high))
    return any_of(lost | alike), dot(hessian.directions, xp.where(lost, gains.sum(axis=0), 0))


def _cast(arrays: tuple, dtype: type) -> tuple:
    return jax.tree.map(lambda array: array.astype(dtype), arrays)
