"""A linear scorer fitted under any loss."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import (
    any_of,
    hide_constants,
    is_traced,
    map_in_turn,
    namespace,
    on_mesh,
    program,
    select,
    while_loop,
)
from jaxclf._core.base import Array, Features, Fit, Loss, PerRow, Reason, Scalar, SciPySparse
from jaxclf._core.design import Scaled, scale_table
from jaxclf._core.inputs import (
    Encoder,
    StaticLoss,
    check_table,
    encode_for_fit,
    require_both_classes,
    with_encoder,
)
from jaxclf._core.solver import (
    RUNNING,
    Curvature,
    Expansion,
    Iterate,
    Problem,
    first_reason,
    minimise,
    separation_test,
    verify_optimum,
)
from jaxclf.scorers._linear._checks import check_columns, check_max_steps, check_scaled_penalty
from jaxclf.scorers._linear._model import Linear
from jaxclf.scorers._linear._solution import Solution, as_fit
from jaxclf.scorers._linear._summed_loss import CompiledLoss, SummedLoss

_NARROWING = 4
"""Each stage divides the smoothing by this."""
_GAPS = {4: (5e-6, 2e-4), 8: (1e-9, 1e-6)}
"""By the float's bytes: the share of the objective that smoothing should, and may, account for."""


@on_mesh
def fit_linear(
    x: Features | SciPySparse,
    labels: PerRow,
    *,
    loss: Loss,
    l2: Scalar = 1.0,
    fit_intercept: bool = True,
    max_steps: Scalar = 500,
    encoder: Encoder | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Fit[Linear]:
    """Fit a linear scorer under any loss, by Newton's method.

    It minimises `sum(weights) * loss(scores, labels) + l2/2 |coef|^2`. A loss is a mean, so the
    first term is the summed loss. A loss that is not convex gets a local minimum. A ranking loss
    cannot choose an intercept, so that is set to give the training rows a mean score of 0.

    Args:
        x: `(n, d)` features: an array, a frame or a SciPy sparse matrix; or `(n,)` for one column.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        loss: any of `jaxclf.losses`, with its options bound by `functools.partial`, or your own
            `loss(scores, labels)`. If there are weights or a mask it is also given `weights=`. A
            loss with kinks must take `smoothing=`, which is narrowed until it no longer matters.
        l2: the ridge penalty, which is scikit-learn's `1 / C`. The intercept is not penalised.
        fit_intercept: if False, the intercept is 0.
        max_steps: the most Newton steps to take.
        encoder: for a frame, an `Encoder` with the options to use. None takes its defaults.
        weights: `(n,)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(n,)`, True for the rows to keep. None keeps all.

    Returns:
        A `Fit` of a `Linear`.

    Raises:
        ValueError: if an option is invalid, a class is missing, no row is left, the shapes do not
            match, `x` is not finite, a label is not binary, or a weight is negative or not finite.
            Under `jit`, invalid values give NaN and `Reason.INVALID_INPUT` instead.

    Warns:
        ConvergenceWarning: if an untraced fit does not reach its optimum. `Fit.reason` says why.

    A linear support vector machine:

    >>> from jaxclf.losses import hinge_loss
    >>> from jaxclf.scorers import fit_linear
    >>> fit = fit_linear([[-2.0], [-1.0], [3.0]], [0, 0, 1], loss=hinge_loss)
    >>> print(fit.converged, f"{fit.model.coef[0]:.3f} {fit.model.intercept:.3f}")
    True 0.500 -0.500
    """
    x, encoder = encode_for_fit(x, encoder, weights, where)
    table, scale = check_table(x, labels, weights, where, sparse=True).rescaled()
    l2, valid_l2 = check_scaled_penalty("l2", l2, scale)
    max_steps, valid_steps = check_max_steps(max_steps)
    valid = table.valid & valid_l2 & valid_steps & require_both_classes(table)
    data = scale_table(table, l2, max_steps, intercept=bool(fit_intercept), every_row=True)
    solution = _solve(
        data,
        table.weights if table.weighted else None,
        l2,
        max_steps,
        valid & check_columns(table, data, l2),
        loss=StaticLoss("loss", loss),
        fit_intercept=bool(fit_intercept),
        penalised=bool(not is_traced(l2) and l2 > 0),
    )
    return with_encoder(as_fit("fit_linear", solution, data.origin, scale), encoder)


@program("loss", "fit_intercept", "penalised")
def _solve(
    data: Scaled,
    weights: Array | None,
    l2: Array,
    max_steps: Array,
    valid: Array,
    *,
    loss: StaticLoss,
    fit_intercept: bool,
    penalised: bool,
) -> Solution:
    xp = namespace(l2)
    data, weights = hide_constants((data, weights))
    dtype = data.sign.dtype
    summed = (CompiledLoss if isinstance(l2, np.ndarray) else SummedLoss).of(loss, data, weights)
    ranks_only, never_zero = _probe_loss(summed.value, data.sign)
    design = data.design.with_ones(xp.where(ranks_only, 0, data.design.ones))
    unbounded = None
    if not penalised:
        unbounded = separation_test(
            design, data.sign, never_zero & (l2 == 0), by_ranking=ranks_only
        )

    def problem(**options: Array) -> Problem:
        return Problem(
            design=design,
            loss=functools.partial(summed.expand, **options),
            curvature=functools.partial(_curvature, summed, data, options),
            l2=data.per_parameter(l2, 2),
            l1=None,
            unbounded=unbounded,
            smoothing=options.get("smoothing"),
        )

    zeros = xp.zeros(design.width, dtype), xp.zeros_like(data.sign)
    status, max_steps = first_reason(valid, otherwise=RUNNING), max_steps.astype(np.int32)
    if summed.takes_smoothing():
        end, objective = _follow_smoothing(problem, summed.value, zeros, status, max_steps)
        end = end._replace(status=verify_optimum(problem()._replace(unbounded=None), end))
    else:
        end = minimise(problem(), *zeros, status, max_steps)
        end = end._replace(status=verify_optimum(problem(), end))
        objective = end.loss.value + problem().penalty(end.theta)
    if fit_intercept:
        mean_score = xp.sum(data.weights * end.scores) / data.weights.sum()
        end = end._replace(
            theta=xp.append(end.theta[:-1], end.theta[-1] - xp.where(ranks_only, mean_score, 0))
        )
    return Solution.of(data, end, objective, valid)


def _probe_loss(loss: Callable[..., Array], sign: Array) -> tuple[Array, Array]:
    """Whether a loss ignores a shift of all scores, and whether it falls for ever."""
    xp = namespace(sign)
    trials = xp.array([[0, 0], [3, 0], [-3, 0], [0, 10], [0, 12]], sign.dtype)
    level, up, down, apart, further = map_in_turn(lambda t: loss(t[0] + t[1] * sign), trials)
    return xp.abs(up - level) + xp.abs(down - level) <= 1e-5 * xp.abs(level), further < apart


def _curvature(loss: SummedLoss, data: Scaled, options: dict, scores: Array) -> Curvature:
    xp = namespace(scores)
    # Pulling the classes apart gives a pointwise loss's diagonal, and twice a pairwise loss's.
    slope, product, times = loss.linearise(scores, data.sign, **options)
    diagonal = xp.abs(product)
    # Where all is flat, the slopes are the only scale that there is.
    return Curvature(xp.where(any_of(diagonal != 0), diagonal, xp.abs(slope)), times)


class _Stage(NamedTuple):
    at: Iterate
    smoothing: Array
    best: Iterate
    objective: Array
    """That of `best`, without smoothing."""
    bias: Array
    """How far smoothing moved the objective, relatively, in the last stage that converged."""
    done: Any


def _follow_smoothing(
    problem: Callable[..., Problem],
    exact: Callable[..., Array],
    start: tuple[Array, Array],
    status: Array,
    max_steps: Array,
) -> tuple[Iterate, Array]:
    """Solve ever less smoothed problems, each from the last one's optimum."""
    xp = namespace(start)
    theta, scores = start
    eps = float(jnp.finfo(theta.dtype).eps)
    wanted, acceptable = _GAPS[theta.dtype.itemsize]

    def solve(was: _Stage) -> _Stage:
        smooth = problem(smoothing=was.smoothing)
        end = minimise(smooth, was.at.theta, was.at.scores, status, max_steps - was.at.steps)
        end = end._replace(steps=was.at.steps + end.steps)
        value = exact(end.scores)
        objective = value + smooth.penalty(end.theta)
        solved = end.status == Reason.CONVERGED
        gap = xp.abs(end.loss.value - value) / objective
        bias = xp.where(objective == 0, 0, xp.where(solved, gap, was.bias))
        best = select(objective < was.objective, end, was.best)
        done = (bias < wanted) | ~solved | (was.smoothing < 16 * eps)
        objective = xp.minimum(objective, was.objective)
        return _Stage(end, was.smoothing / _NARROWING, best, objective, bias, done)

    one = xp.ones((), theta.dtype)
    first = Iterate(theta, scores, Expansion(one, scores), theta, xp.int32(0), status)
    end = while_loop(
        lambda stage: ~stage.done,
        solve,
        _Stage(first, one, first, np.inf * one, one, xp.bool_(False)),
    )
    failure = xp.where(end.at.status == Reason.CONVERGED, Reason.ROUNDING, end.at.status)
    status = xp.where(end.bias < acceptable, Reason.CONVERGED, failure)
    return end.best._replace(steps=end.at.steps, status=status), end.objective
