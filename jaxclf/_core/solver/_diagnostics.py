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
    totals,
    triangular_factor,
    while_loop,
    with_x64,
)
from jaxclf._core.base import Array, Reason
from jaxclf._core.design import Design, NarrowDesign
from jaxclf._core.order import evenly_spaced
from jaxclf._core.solver._logistic import SATURATED
from jaxclf._core.solver._newton import COLLINEAR, Hessian, Iterate, Step, negligible
from jaxclf._core.solver._newton_cg import plan_step, quadratic_model
from jaxclf._core.solver._outcome import first_reason
from jaxclf._core.solver._problem import Problem
from jaxclf._core.solver._quadratic import smooth_step

_PROBES = 3
_FLATTEST_SCORE = 16
"""Curvatures further apart than this allows would be beyond the solver's floats."""
UNRESOLVED = COLLINEAR, 200
"""Singular values, in units of eps, that are too large for rounding and too small to solve for."""


def separation_test(
    design: Design,
    sign: Array,
    possible: Array,
    *,
    by_ranking: Any = None,
    counted: Any = True,
    soft: Array | None = None,
) -> Callable[..., Array]:
    """Whether a step helps some rows and, but for rounding, harms none.

    A ranking need only keep its order. Any move harms a row whose label is `soft`.
    """
    xp, eps = namespace(sign), float(jnp.finfo(sign.dtype).eps)
    direction = xp.where(counted, sign * xp.sqrt(_row_weights(design)), 0)

    def test(scores: Array, step: Step) -> Array:
        shift = step.scores
        if by_ranking is not None:
            shift = shift - xp.where(by_ranking, shift.min(where=direction > 0, initial=np.inf), 0)
        gains = direction * shift
        # Rows already this far on their own side have no say in the move.
        harms = xp.minimum(-gains, 1e30 * (30 - sign * scores))
        harm = (harms if soft is None else xp.where(soft, abs(gains), harms)).max()
        return possible & (harm < eps**0.6 * gains.max()) & (gains.max() > 0)

    return test


def _row_weights(design: Design) -> Array:
    """One over each row's squared length, lest a far outlier make all the others look unmoved."""
    xp = namespace(design.typical)
    per_typical = xp.pad(xp.minimum(design.typical**-2, 1e30), (0, 1), constant_values=1)
    _, squares = design.map_blocks(lambda block: ((), block.squared().times(per_typical)))
    # Near that cap a row's true length is unknown, and far greater.
    return xp.where((squares > 0) & (squares < 1e26), 1 / squares, 0)


def verify_optimum(problem: Problem, end: Iterate) -> Iterate:
    """A finished solve, with the scores and the loss of its parameters, and a checked status."""
    xp, scores = namespace(end.theta), problem.scores(end.theta)
    loss = problem.loss.terms(scores)
    # The scores were updated step by step. A row far out may drift a little to no effect.
    drift = (xp.abs(scores - end.scores) - 4 * negligible(scores)).max()
    harmless = (drift < 1) & (unforeseen(end, scores, loss.value) <= 2e-6 * xp.abs(loss.value))
    drifted = (drift > 0) & ~harmless
    spoilt = ((end.status == Reason.CONVERGED) & drifted) | _is_held_by_outliers(end)
    status = xp.where(spoilt, Reason.ROUNDING, end.status).astype(np.int32)
    status = check_directions(problem, end._replace(status=status))
    return end._replace(scores=scores, loss=loss, status=status)


def unforeseen(end: Iterate, scores: Array, value: Array) -> Array:
    """How far a loss's `value` at these scores lies from the tangent at the end of a solve."""
    change = (end.loss.slope * (scores - end.scores)).sum()
    return namespace(scores).abs(value - end.loss.value - change)


def check_directions(problem: Problem, end: Iterate) -> Array:
    """The status, given the directions that the solver could not resolve."""
    xp, status, narrow = namespace(end.theta), end.status, problem.design.narrow()
    if narrow is not None and isinstance(end.hessian, Hessian):
        return _judge_flat_directions(problem, narrow, end)
    if narrow is not None:
        status = xp.where(_is_nearly_collinear(problem, narrow, end), Reason.ROUNDING, status)
    if problem.unbounded is not None:
        status = xp.where(_is_quasi_separated(problem, end), Reason.SEPARATION, status)
    return status.astype(np.int32)


def _is_held_by_outliers(at: Iterate) -> Array:
    """Whether rows far out on their own side could outweigh all others in some column."""
    xp, diagonal = namespace(at.theta), at.hessian.diagonal
    pull = xp.sum(xp.abs(at.loss.slope), where=_is_far(at, SATURATED))
    held = (diagonal > 0) & (diagonal < 100 * xp.minimum(pull, 1e-20))
    return ((at.status == Reason.CONVERGED) | (at.status == Reason.MAX_STEPS)) & any_of(held)


def _judge_flat_directions(problem: Problem, design: NarrowDesign, at: Iterate) -> Array:
    """The status, given the directions that a Hessian which was written out did not resolve."""
    xp, sizes = namespace(at.theta), at.hessian.sizes
    low, high = ((roundings * float(np.finfo(sizes.dtype).eps)) ** 2 for roundings in UNRESOLVED)

    def count(directions: Array) -> tuple:
        weights = xp.where(at.loss.slope == 0, 0, _row_weights(design))
        near = ~_is_far(at, _FLATTEST_SCORE)
        moves, moves_nearby, parts = _moves(design.dense().T, directions, weights, near)
        # Rows that move along it have lost their curvature, or the columns are all but collinear.
        seen = moves > low * parts
        lost = seen & (sizes == 0)
        alike = seen & (moves < high * parts) & (sizes * parts < 9 * moves) & (sizes < high)
        parted = lost & (moves_nearby <= low * parts) & (problem.unbounded is not None)
        return totals(parted.astype(np.int32), (lost | alike).astype(np.int32))

    suspect, none = (at.status == Reason.CONVERGED) & any_of(sizes < high), xp.int32(0)
    parted, unresolved = _only_if(suspect, count, at.hessian.directions.T, (none, none))
    free = problem.is_free() & (np.arange(design.width) < design.width - 1)
    separated = problem.unbounded is not None and (parted > 0) & any_of(free)
    failures = (separated, Reason.SEPARATION), (unresolved > 0, Reason.ROUNDING)
    return first_reason(True, *failures, otherwise=at.status)


def _only_if(wanted: Array, compute: Callable[[Any], Any], given: Any, otherwise: Any) -> Any:
    """`compute(given)`. Unlike `cond`, a loop spares the work under `vmap`, if no fit wants it."""

    def once(state: tuple) -> tuple:
        tied, _ = hide_constants((given, state))  # Lest the work be moved out of the loop.
        return namespace(state).bool_(False), compute(tied)

    return while_loop(lambda state: state[0], once, (wanted, otherwise))[1]


@with_x64
def _moves(columns: Array, directions: Array, weights: Array, near: Array) -> tuple:
    """Along each direction: the squared moves of all rows, of the near, and if none cancelled."""
    dtype, roots = columns.dtype, namespace(weights).sqrt(weights)
    columns, directions, roots, near = (
        each.astype(np.float64) for each in (columns, directions, roots, near)
    )
    columns = columns * roots[None]
    moves = dot(directions, columns) ** 2
    parts = directions**2 * (columns**2).sum(axis=1)[None]
    return tuple(each.sum(axis=1).astype(dtype) for each in (moves, moves * near[None], parts))


def _is_far(at: Iterate, score: float) -> Array:
    """Which rows lie this far out on their own side."""
    return (namespace(at.scores).abs(at.scores) > score) & (at.scores * at.loss.slope < 0)


def _is_nearly_collinear(problem: Problem, design: NarrowDesign, at: Iterate) -> Array:
    """Whether columns are all but collinear, and the penalty too weak to settle it."""
    xp, eps = namespace(at.theta), float(jnp.finfo(at.theta.dtype).eps)
    count, on_diagonal = max(1024, 4 * design.width), np.eye(design.width, dtype=bool)
    relative_penalty = xp.where(at.hessian.diagonal > 0, problem.l2 / at.hessian.diagonal, 0)
    if problem.l1 is not None:
        relative_penalty = xp.where((at.theta == 0) & (problem.l1 > 0), 1, relative_penalty)

    def sample(part: NarrowDesign) -> tuple[Array, tuple]:
        rows = part.rows(evenly_spaced(part.live, count)).dense()
        # Its triangular factor tells as much as a device's sample, and is less to send.
        return rows if len(part.live) == len(design.live) else triangular_factor(rows), ()

    def screen(design: NarrowDesign) -> Array:
        rows = design.by_device(sample)[0].reshape(-1, design.width)
        lengths = xp.linalg.norm(rows, axis=0)
        # LAPACK reads by columns. A product transposes them without a kernel of its own to compile.
        columns = dot(xp.where(on_diagonal & (lengths > 0)[None], 1 / lengths[None], 0), rows.T)
        held = xp.diag(relative_penalty + (lengths == 0).astype(rows.dtype))
        factor = cholesky(dot(columns, columns.T) + held)
        firm = all_of(xp.where(on_diagonal, factor**2 > 1e4 * eps, True).ravel())
        return _only_if(~firm, look, columns, xp.bool_(False))

    def look(columns: Array) -> Array:
        stacked = xp.concatenate([columns, xp.diag(xp.sqrt(relative_penalty))], 1)
        _, sizes, directions = svd(triangular_factor(stacked.T))
        seen = xp.linalg.norm(dot(directions, columns), axis=1)
        rounding = eps * xp.maximum(seen[0] / 2, 1)
        unresolved = (seen > UNRESOLVED[0] * rounding) & (sizes < UNRESOLVED[1] * eps)
        return any_of(unresolved & (3 * seen > sizes))

    # A penalty that is not too weak keeps every singular value large enough.
    weak = any_of(relative_penalty[:-1] <= design.width * (4 * UNRESOLVED[1] * eps) ** 2)
    return _only_if((at.status == Reason.CONVERGED) & weak, screen, design, xp.bool_(False))


def separating_move(problem: Problem, at: Iterate) -> tuple[Array, Array]:
    """A direction in which the objective falls for ever, and whether one was found."""
    assert problem.unbounded is not None
    step = plan_step(problem, at)
    found = problem.unbounded(at.scores, step)
    return _probe(problem, at, ~found, step.theta, found)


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
    downhill, unbounded = -xp.sign(at.loss.slope), problem.unbounded

    def probe(state: tuple) -> tuple:
        _, _, push, count = state
        gradient = problem.design.transposed_times(-downhill * push)
        # Tied to the loop, so that a penalised fit, which never enters it, builds no model.
        scores = hide_constants((at.scores, push))[0].clip(-_FLATTEST_SCORE, _FLATTEST_SCORE)
        model = quadratic_model(
            problem, at._replace(scores=scores, loss=problem.loss.terms(scores))
        )
        pushed = dataclasses.replace(model, value=xp.sum(push), negligible=np.inf)
        move, _ = smooth_step(pushed, gradient, problem.is_free())
        gain = xp.maximum(downhill * move.scores, 0)
        kept = None if last is None else move.theta
        return kept, unbounded(at.scores, move), (gain / gain.max()) ** 2, count + 1

    def unfinished(state: tuple) -> Array:
        _, found, _, count = state
        return worth_it & ~found & (count < _PROBES)

    start = last, found, (downhill * at.scores > 3).astype(downhill.dtype), 0
    return while_loop(unfinished, probe, start)[:2]
