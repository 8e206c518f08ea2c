"""Newton's method, for `sum(loss(x @ theta)) + sum(l2 * theta**2) / 2`. Logistic regression is

    newton(lambda scores: logistic_terms(scores, sign, weights), x, l2, zeros)

and any other link is another `loss`. `descend` is the loop, and takes any way to find a step.
`newton` gives it `solve`, which writes the Hessian out.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxclf._core.backend import dot, eigh, namespace, totals, while_loop, with_x64
from jaxclf._core.base import Array, Reason
from jaxclf._core.solver._gram import weighted_gram

RUNNING = Reason.MAX_STEPS
"""The status of an unfinished solve is the reason that it would give, were it cut off."""

COLLINEAR = 6
"""Columns that differ by less than this many roundings are the same."""

_MAX_TRIALS = 40
_FIRM, _FAINT = 1e-4, 2e-5
"""Summing a Hessian in float32 moves its sizes by about 1e-6. That is tried while they are all
firm. If one proves faint, the step is 0, and the next is found in float64."""


class Terms(NamedTuple):
    """A loss, of each row or summed, and its first two derivatives in each row's score."""

    value: Array
    slope: Array
    curvature: Any


class Hessian(NamedTuple):
    """It is `diag(sizes)` in the basis of the columns of `directions`."""

    diagonal: Array
    sizes: Array
    """Eigenvalues at a unit diagonal. They are 0 where rounding hides a direction."""
    directions: Array
    weak: Any
    """How many of `sizes` are not firm, and how many are faint."""

    @classmethod
    def unknown(cls, theta: Array) -> "Hessian":
        zeros = np.zeros(len(theta), theta.dtype)
        return cls(zeros, zeros, np.eye(len(theta), dtype=theta.dtype), (np.int32(0),) * 2)


class Step(NamedTuple):
    """A change of the parameters, and what it does to the scores."""

    theta: Array
    scores: Array
    hessian: Any
    last: Any
    """Whether it was solved in full, and is too small to matter."""


class Iterate(NamedTuple):
    theta: Array
    scores: Array
    loss: Terms
    hessian: Any
    """What the last step knew of it, which is its `diagonal` at least."""
    steps: Any
    status: Any


@np.errstate(all="ignore")
def newton(
    loss: Callable[[Array], Any],
    x: Array,
    l2: Array,
    theta: Array,
    *,
    scores: Array | None = None,
    status: Any = RUNNING,
    max_steps: Any = 100,
    smoothing: Array | None = None,
    unbounded: Callable[[Array, Step], Any] | None = None,
    thrifty: bool = False,
) -> Iterate:
    """Step from `theta`. Its `scores` may hold an offset, and `smoothing` is any kinks' width.

    If `thrifty`, a compiled Hessian is summed in float32 while that loses nothing.
    """
    columns = x.T

    def terms(scores: Array) -> Terms:
        values, slope, curvature = loss(scores)
        return Terms(values.sum(), slope, curvature)

    def plan(at: Iterate) -> Step:
        rough = at.hessian.weak[0] == 0 if thrifty else None
        move, shift, hessian = solve(columns, at.loss, l2, at.theta, rough, at.status == RUNNING)
        if smoothing is None:
            last = (abs(shift) - negligible(at.scores)).max() <= 0
            return Step(move, shift, hessian, last & _is_believed(rough, hessian.weak))
        penalty, bend = totals(l2 * at.theta * at.theta / 2, l2 * move * move)
        gain = (abs(at.loss.curvature) * shift * shift).sum() + bend
        last = (abs(shift) - negligible(at.scores, smoothing)).max() <= 0
        last |= gain < least_gain(smoothing, at.loss.value + penalty)
        return Step(move, shift, hessian, last)

    scores = dot(x, theta) if scores is None else scores
    start = start_at(theta, scores, Hessian.unknown(theta), status, curved=True)
    return descend(terms, plan, start, max_steps, l2, unbounded=unbounded)


@with_x64
def solve(columns: Array, loss: Terms, l2: Array, theta: Array, rough: Any, needed: Any) -> tuple:
    """The move, its shift of the scores, and the Hessian.

    It works in float64, because the Hessian squares the columns' condition number. Only the
    Hessian's sums may be `rough`.
    """
    xp, dtype = namespace(columns, theta), theta.dtype
    gram = weighted_gram(columns, loss.curvature, rough, needed)
    columns, slope, l2, theta = (
        each.astype(np.float64) for each in (columns, loss.slope, l2, theta)
    )
    identity = np.eye(len(theta))
    gradient = (columns * slope[None]).sum(axis=1) + l2 * theta
    diagonal = (identity * gram).sum(axis=0) + l2

    unit = 1 / xp.sqrt(xp.where(diagonal == 0, np.inf, abs(diagonal)))
    ones = xp.where(diagonal < 0, -1, 1)
    sizes, vectors = eigh(xp.where(identity > 0, ones[None], unit[:, None] * gram * unit[None]))
    hidden = max((COLLINEAR * float(np.finfo(dtype).eps)) ** 2, len(theta) * 2.0**-52)
    # Collinear columns share their coefficient, and where the loss is concave the move is downhill.
    directions, sizes = unit[:, None] * vectors, xp.where(abs(sizes) < hidden, 0, abs(sizes))
    held = xp.where((abs(diagonal) > 1e-25) | (gradient == 0), sizes, 0)  # By float32, that is.
    weak = totals(*((~(held > least)).astype(np.int32) for least in (_FIRM, _FAINT)))
    still = (sizes == 0) | ~_is_believed(rough, weak)
    along = xp.where(still, 0, -(directions * gradient[:, None]).sum(axis=0) / sizes)
    move = (directions * along[None]).sum(axis=1)

    results = move, (columns * move[:, None]).sum(axis=0), abs(diagonal), sizes, directions
    move, shift, diagonal, sizes, directions = (each.astype(dtype) for each in results)
    return move, shift, Hessian(diagonal, sizes, directions, weak)


def _is_believed(rough: Any, weak: tuple) -> Any:
    return np.True_ if rough is None else ~rough | (weak[1] == 0)


def negligible(scores: Array, smoothing: Array | None = None) -> Array:
    """A last step this small leaves about its square as the error: 6e-5 in float32."""
    xp, eps = namespace(scores), float(np.finfo(scores.dtype).eps)
    size = eps**0.3 + eps**0.3 / 10 * xp.abs(scores)
    return size if smoothing is None else xp.maximum(size * smoothing, size * (64 * eps**0.7))


def least_gain(smoothing: Array, objective: Array) -> Array:
    """A step that gains less is the last too: rounding keeps moving rows far from a sharp kink."""
    return 1e-3 * objective.clip(1e-4, 1) * smoothing


def descend(
    loss: Callable[[Array], Terms],
    plan: Callable[[Iterate], Step],
    start: Iterate,
    max_steps: Any,
    l2: Array,
    l1: Array | None = None,
    unbounded: Callable[[Array, Step], Any] | None = None,
) -> Iterate:
    """Take the steps that `plan` gives, while the status is RUNNING.

    It has converged once a fully solved step hardly moves any score. A small gradient or a small
    gain would also be seen on the way to infinity. `unbounded(scores, step)` may say that the
    objective falls for ever along a step. The scores and the loss are those before the last step.
    """
    xp = namespace(start)

    def advance(state: tuple[Iterate, Step]) -> tuple[Iterate, Step]:
        was, step = state
        length, terms = line_search(loss, was, step, l2, l1)
        theta = was.theta + xp.where(length > 0, length * step.theta, 0)
        scores = was.scores + xp.where(length > 0, length * step.scores, 0)
        at = Iterate(theta, scores, terms, was.hessian, was.steps + 1, was.status)
        step = plan(at)
        status = xp.where(length > 0, RUNNING, Reason.ROUNDING)
        if unbounded is not None:  # A few steps first let the model part the rows that it can.
            falls = unbounded(scores, step) & ((at.steps > 2) | (length == 0))
            status = xp.where(falls, Reason.SEPARATION, status)
        status = xp.where(step.last & (length > 0), Reason.CONVERGED, status).astype(np.int32)
        at = at._replace(hessian=step.hessian, status=status)
        return at, Step(step.theta, step.scores, None, None)

    # The first step is 0, so that the loss is written, and compiled, in one place.
    rest = Step(xp.zeros_like(start.theta), xp.zeros_like(start.scores), None, None)
    end, step = while_loop(
        lambda state: (state[0].status == RUNNING) & (state[0].steps <= max_steps),
        advance,
        (start, rest),
    )
    last = end.status == Reason.CONVERGED
    return end._replace(
        theta=end.theta + xp.where(last, step.theta, 0),
        steps=xp.minimum(end.steps, max_steps).astype(np.int32),
    )


def start_at(theta: Array, scores: Array, hessian: Any, status: Any, *, curved: bool) -> Iterate:
    """Before any step. Unless `curved`, the loss gives no curvature."""
    xp = namespace(theta, scores)
    loss = Terms(xp.asarray(np.inf, scores.dtype), scores, scores if curved else None)
    return Iterate(theta, scores, loss, hessian, xp.int32(0), xp.int32(status))


def line_search(
    loss: Callable[[Array], Terms], at: Iterate, step: Step, l2: Array, l1: Array | None
) -> tuple[Array, Terms]:
    """A length at which the objective is nearly flat, or 0 if there is none; and the loss there.

    Slopes steer it, because float32 values stop showing a gain long before the optimum.
    """
    xp, dtype = namespace(at.theta), at.theta.dtype
    # A step keeps every sign up to length 1, so the penalty is a parabola that far.
    longest = np.inf if l1 is None else 1.0
    pull = 0 if l1 is None else l1 * xp.sign(at.theta + step.theta / 2)
    penalty, tilt, bend = totals(
        (l2 * at.theta / 2 + pull) * at.theta,
        (l2 * at.theta + pull) * step.theta,
        l2 * step.theta * step.theta,
    )
    # Under `vmap` XLA may add the rows one by one, so a sum's error grows with their number.
    rounding = max(16, at.scores.size**0.5) * float(np.finfo(dtype).eps)
    first_pull = (at.loss.slope * step.scores).sum()

    def attempt(state: tuple) -> tuple:
        """Try `length`, which lies between one known to be too short and one too long."""
        length, low, low_slope, high, high_slope, whole, trials = state[0]
        terms = loss(at.scores + length * step.scores)
        slope = (terms.slope * step.scores).sum() + (tilt + length * bend)
        value = terms.value + length * (tilt + length * bend / 2)
        fell = value - rounding * (xp.abs(terms.value) + penalty) <= at.loss.value
        short = fell & (slope < 0)
        flat = 10 * abs(slope) + first_pull + tilt <= 0
        done = (fell & flat) | (short & (length >= longest))

        secant = 1 + (1 - low / length) * slope / (low_slope - slope)
        beyond = length * xp.where(slope > low_slope, xp.clip(secant, 1.25, 4), 4)
        low, low_slope = xp.where(short, length, low), xp.where(short, slope, low_slope)
        high, high_slope = xp.where(short, high, length), xp.where(short, high_slope, slope)
        share = xp.clip(low_slope / (low_slope - high_slope), 0.1, 0.9)
        between = low + (high - low) * xp.where(high_slope > 0, share, 0.25)
        # A Newton step that promises far more gain than there is loss is far too long.
        too_good = (low == 0) & (whole > 0) & (-low_slope * between > 4 * whole)
        between = xp.where(too_good, -4 * whole / low_slope, between)
        guess = xp.where(high < np.inf, between, beyond)
        length, trials = xp.where(done, length, guess), xp.where(done, np.inf, trials + 1)
        return xp.array([length, low, low_slope, high, high_slope, whole, trials], dtype), terms

    # Numbers that a loop carries in one vector compile to one kernel.
    whole = xp.abs(at.loss.value) + penalty
    start = xp.array([1, 0, first_pull + tilt, np.inf, 0, whole, 0], dtype), at.loss
    end, terms = while_loop(lambda state: state[0][-1] < _MAX_TRIALS, attempt, start)
    return xp.where(end[-1] == np.inf, end[0], 0), terms
