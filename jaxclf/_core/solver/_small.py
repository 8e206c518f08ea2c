"""Which method a problem gets.

A small one is solved with its whole Hessian in float64. The spare digits stand in for conjugate
gradients and the search for hidden directions, which take longer to compile than it takes to fit.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import namespace, row_axes
from jaxclf._core.base import Array
from jaxclf._core.design import Design, NarrowDesign
from jaxclf._core.solver._newton import RUNNING, Hessian, Iterate, newton, start_at
from jaxclf._core.solver._newton_cg import Sketch, truncated_newton
from jaxclf._core.solver._problem import Problem

_MOST_ROWS = 2**15
_MOST_WORK = {np: 3e6, jnp: 1e8}
"""Of one Hessian: (rows + 10 x columns) x columns^2. NumPy has no compiling to save."""
_LEAST_THRIFTY = {np: np.inf, jnp: 2e6}
"""For less work, choosing the floats of a Hessian's sums costs more than it saves."""


def _work(design: Design) -> float:
    return (len(design.live) + 10 * design.width) * design.width**2


def _small_design(problem: Problem) -> NarrowDesign | None:
    rows = len(problem.design.live)
    plain = problem.l1 is None and problem.loss.pointwise and not row_axes(rows)
    cheap = _work(problem.design) <= _MOST_WORK[namespace(problem.l2)]
    small = plain and cheap and rows <= _MOST_ROWS and problem.l2.dtype == np.float32
    return problem.design.narrow() if small else None


def prepared(problem: Problem) -> Problem:
    """With its design written out once, if it is small."""
    small = _small_design(problem)
    design: Design = problem.design if small is None else small.stored()
    return problem._replace(design=design)


def minimise(problem: Problem, theta: Array, scores: Array, status: Any, max_steps: Any) -> Iterate:
    """Step from `theta` and its `scores` while `status` is RUNNING. The end is not yet verified."""
    if (small := _small_design(problem)) is None:
        return truncated_newton(problem, theta, scores, status, max_steps)
    return newton(
        problem.loss.terms,
        small.dense(),
        problem.l2,
        theta,
        scores=scores,
        status=status,
        max_steps=max_steps,
        smoothing=problem.loss.smoothing,
        unbounded=problem.unbounded,
        # The curvature of kinks changes too abruptly for the last Hessian to vouch for the next.
        thrifty=problem.loss.smoothing is None and _work(small) > _LEAST_THRIFTY[namespace(theta)],
    )


def unsolved(problem: Problem, theta: Array, scores: Array) -> Iterate:
    """In the form of what `minimise` returns, to start a loop of solves with."""
    hessian = Sketch(theta) if _small_design(problem) is None else Hessian.unknown(theta)
    return start_at(theta, scores, hessian, RUNNING, curved=problem.loss.pointwise)
