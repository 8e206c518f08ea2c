"""Looking for what the Newton solver cannot see: directions whose gradient is below rounding."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import (
    all_of,
    any_of,
    cholesky,
    dot,
    hide_constants,
    namespace,
    svd,
    triangular_factor,
    while_loop,
)
from jaxclf._core.base import Array, Reason
from jaxclf._core.design import Design, NarrowDesign
from jaxclf._core.order import evenly_spaced
from jaxclf._core.solver._logistic import SATURATED
from jaxclf._core.solver._newton import COLLINEAR
from jaxclf._core.solver._newton_cg import Iterate, Problem, newton_move, quadratic_model
from jaxclf._core.solver._quadratic import Move, smooth_step

_PROBES = 3
_FLATTEST_SCORE = 16
"""Curvatures further apart than this allows would be beyond the solver's floats."""
UNRESOLVED = COLLINEAR, 200
"""Singular values, in units of eps, that are too large for rounding and too small to solve for."""


def separation_test(
    design: Design, sign: Array, possible: Array, *, by_ranking: Any = None, counted: Any = True
) -> Callable[..., Array]:
    """`separates`, for a move of the design's scores. A ranking need only keep its order."""
    xp = namespace(sign)
    per_typical = xp.pad(xp.minimum(design.typical**-2, 1e30), (0, 1), constant_values=1)
    _, squared_lengths = design.map_blocks(lambda block: ((), block.squared().times(per_typical)))
    direction = xp.where((squared_lengths > 0) & counted, sign / xp.sqrt(squared_lengths), 0)

    def test(scores: Array, move: Move) -> Array:
        shift = move.scores
        if by_ranking is not None:
            shift = shift - xp.where(by_ranking, shift.min(where=direction > 0, initial=np.inf), 0)
        eps = float(jnp.finfo(sign.dtype).eps)
        return possible & separates(sign * scores, direction * shift, eps)

    return test


def separates(margins: Array, gains: Array, eps: float) -> Array:
    """Whether a move helps some rows and, but for rounding, harms none.

    Divide each row's gain by its length, or one far outlier makes all the others look unmoved.
    """
    # Rows already this far on their own side have no say in the move.
    harm = namespace(gains).where(margins > 30, 0, -gains).max()
    return (harm < eps**0.6 * gains.max()) & (gains.max() > 0)


def verify_optimum(problem: Problem, end: Iterate) -> Array:
    """The status of a finished solve, once it has been checked."""
    xp = namespace(end.theta)
    status = xp.where(is_held_by_outliers(end), Reason.ROUNDING, end.status)
    if (narrow := problem.design.narrow()) is not None:
        status = xp.where(_is_nearly_collinear(problem, narrow, end), Reason.ROUNDING, status)
    if problem.unbounded is not None:
        status = xp.where(_is_quasi_separated(problem, end), Reason.SEPARATION, status)
    return status


def is_held_by_outliers(at: Iterate) -> Array:
    """Whether rows far out on their own side could outweigh all others in some column."""
    xp = namespace(at.theta)
    far = (xp.abs(at.scores) > SATURATED) & (at.scores * at.loss.slope < 0)
    pull = xp.sum(xp.abs(at.loss.slope), where=far)
    held = (at.diagonal > 0) & (at.diagonal < 100 * xp.minimum(pull, 1e-20))
    return ((at.status == Reason.CONVERGED) | (at.status == Reason.MAX_STEPS)) & any_of(held)


def _is_nearly_collinear(problem: Problem, design: NarrowDesign, at: Iterate) -> Array:
    """Whether columns are all but collinear, and the penalty too weak to settle it."""
    xp = namespace(at.theta)
    eps = float(jnp.finfo(at.theta.dtype).eps)
    count = max(1024, 4 * design.width)
    relative_penalty = xp.where(at.diagonal > 0, problem.l2 / at.diagonal, 0)
    if problem.l1 is not None:
        relative_penalty = xp.where((at.theta == 0) & (problem.l1 > 0), 1, relative_penalty)
    if xp is np and (relative_penalty[:-1] > design.width * (4 * UNRESOLVED[1] * eps) ** 2).all():
        return xp.bool_(False)  # The penalty alone keeps every singular value large enough.

    def sample(part: NarrowDesign) -> tuple[Array, tuple]:
        rows = part.rows(evenly_spaced(part.live, count)).dense()
        # Its triangular factor tells as much as a device's sample, and is less to send.
        return rows if len(part.live) == len(design.live) else triangular_factor(rows), ()

    rows = design.by_device(sample)[0].reshape(-1, design.width)
    lengths, on_diagonal = xp.linalg.norm(rows, axis=0), xp.eye(design.width, dtype=bool)
    # LAPACK reads by columns. A product transposes them without a kernel of its own to compile.
    columns = dot(xp.where(on_diagonal & (lengths > 0)[None], 1 / lengths[None], 0), rows.T)

    def look(state: tuple) -> tuple:
        stacked = xp.concatenate(
            [columns, xp.where(on_diagonal, xp.sqrt(relative_penalty)[None], 0)], 1
        )
        _, sizes, directions = svd(triangular_factor(stacked.T))
        seen = xp.linalg.norm(dot(directions, columns), axis=1)
        rounding = eps * xp.maximum(seen[0] / 2, 1)
        unresolved = (seen > UNRESOLVED[0] * rounding) & (sizes < UNRESOLVED[1] * eps)
        return xp.bool_(False), any_of(unresolved & (3 * seen > sizes))

    # Unlike `cond`, a loop spares the work under `vmap` too, when no fit needs it.
    held = xp.where(on_diagonal, (relative_penalty + (lengths == 0).astype(rows.dtype))[None], 0)
    factor = cholesky(dot(columns, columns.T) + held)
    firm = all_of(xp.where(on_diagonal, factor**2 > 1e4 * eps, True).ravel())
    suspect = (at.status == Reason.CONVERGED) & ~firm
    return while_loop(lambda state: state[0], look, (suspect, xp.bool_(False)))[1]


def separating_move(problem: Problem, at: Iterate) -> tuple[Move, Array]:
    """A direction in which the objective falls for ever, and whether one was found."""
    assert problem.unbounded is not None
    move = newton_move(problem, at)[1]
    found = problem.unbounded(at.scores, move)
    return _probe(problem, at, ~found, move, found)


def _is_quasi_separated(problem: Problem, at: Iterate) -> Array:
    worth_it = (at.status != Reason.INVALID_INPUT) & (at.status != Reason.SEPARATION)
    worth_it &= problem.is_free()[:-1].any() | (len(at.theta) == 1)
    return _probe(problem, at, worth_it, None, namespace(at.theta).bool_(False))[1]


def _probe(problem: Problem, at: Iterate, worth_it: Array, last: Any, found: Array) -> tuple:
    """Look along the flattest directions for separation. The `last` move is kept if one is given.

    This is inverse iteration: push on the rows that moved most, and solve for how the model yields.
    """
    xp = namespace(at.theta)
    assert problem.unbounded is not None
    tempered = at._replace(scores=xp.clip(at.scores, -_FLATTEST_SCORE, _FLATTEST_SCORE))
    downhill, unbounded = -xp.sign(at.loss.slope), problem.unbounded

    def probe(state: tuple) -> tuple:
        _, _, push, count = state
        gradient = problem.design.transposed_times(-downhill * push)
        # Tied to the loop, so that a penalised fit, which never enters it, builds no model.
        model = quadratic_model(problem, hide_constants((tempered, push))[0])
        pushed = dataclasses.replace(model, value=xp.sum(push), negligible=np.inf)
        move, _ = smooth_step(pushed, gradient, problem.is_free())
        gain = xp.maximum(downhill * move.scores, 0)
        kept = None if last is None else move
        return kept, unbounded(at.scores, move), (gain / gain.max()) ** 2, count + 1

    def unfinished(state: tuple) -> Array:
        _, found, _, count = state
        return worth_it & ~found & (count < _PROBES)

    start = last, found, (downhill * at.scores > 3).astype(downhill.dtype), 0
    return while_loop(unfinished, probe, start)[:2]
