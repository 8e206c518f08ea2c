"""A linear scorer fitted under any loss."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxclf._core.backend import hide_constants, is_traced, on_mesh, select
from jaxclf._core.base import Array, Features, Fit, Loss, PerRow, Reason, Scalar, SciPySparse
from jaxclf._core.inputs import StaticLoss, check_penalty, check_table, require_both_classes
from jaxclf._core.solver import (
    RUNNING,
    Curvature,
    Expansion,
    Iterate,
    Problem,
    Scaled,
    first_reason,
    minimise,
    scale_table,
    separation_test,
    verify_optimum,
)
from jaxclf.scorers._linear._checks import check_columns, check_max_steps
from jaxclf.scorers._linear._model import Linear
from jaxclf.scorers._linear._solution import Solution, as_fit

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
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Fit[Linear]:
    """Minimise `sum(weights) * loss(scores, labels) + l2/2 |coef|^2`, by Newton's method.

    A loss is a mean, so this is the summed loss, and `l2` is scikit-learn's `1 / C` as it is in
    `fit_logistic`. A loss that is not convex gets a local minimum. A ranking loss cannot choose an
    intercept, so that is set to give the training rows a mean score of 0.

    Args:
        x, labels, l2, fit_intercept, max_steps, weights, where: as for `fit_logistic`.
        loss: any of `jaxclf.losses`, with its options bound by `functools.partial`, or your own
            `loss(scores, labels)`. If there are weights or a mask it is also given `weights=`. A
            loss with kinks must take `smoothing=`, which is narrowed until it no longer matters.

    A linear support vector machine:

    >>> from jaxclf.losses import hinge_loss
    >>> from jaxclf.scorers import fit_linear
    >>> fit = fit_linear([[-2.0], [-1.0], [3.0]], [0, 0, 1], loss=hinge_loss)
    >>> print(fit.converged, f"{fit.model.coef[0]:.3f} {fit.model.intercept:.3f}")
    True 0.500 -0.500
    """
    table = check_table(x, labels, weights, where, sparse=True)
    l2, valid_l2 = check_penalty("l2", l2)
    max_steps, valid_steps = check_max_steps(max_steps)
    valid = table.valid & valid_l2 & valid_steps & require_both_classes(table)
    data = scale_table(table, intercept=bool(fit_intercept))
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
    return as_fit("fit_linear", solution, data.origin)


@jax.jit(static_argnames=["loss", "fit_intercept", "penalised"])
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
    data, weights = hide_constants((data, weights))
    dtype = data.sign.dtype
    labels, given = (data.sign + 1) / 2, None if weights is None else weights.astype(dtype)

    def summed(scores: Array, **options: Array) -> Array:
        return data.weights.sum() * loss(scores, labels, given, **options).astype(dtype)

    ranks_only, never_zero = _probe_loss(summed, data.sign)
    design = data.design.with_ones(jnp.where(ranks_only, 0, data.design.ones))
    unbounded = None
    if not penalised:
        unbounded = separation_test(
            design, data.sign, never_zero & (l2 == 0), by_ranking=ranks_only
        )

    def problem(**options: Array) -> Problem:
        total = functools.partial(summed, **options)
        return Problem(
            design=design,
            loss=lambda scores: Expansion(*jax.value_and_grad(total)(scores)),
            curvature=functools.partial(_curvature, total, data),
            l2=data.per_parameter(l2, 2),
            l1=None,
            unbounded=unbounded,
            smoothing=options.get("smoothing"),
        )

    zeros = jnp.zeros(design.width, dtype), jnp.zeros_like(data.sign)
    status, max_steps = first_reason(valid, otherwise=RUNNING), max_steps.astype(jnp.int32)
    if not loss.binds("smoothing") and _takes_smoothing(summed, data.sign):
        end, objective = _follow_smoothing(problem, summed, zeros, status, max_steps)
        end = end._replace(status=verify_optimum(problem()._replace(unbounded=None), end))
    else:
        end = minimise(problem(), *zeros, status, max_steps)
        end = end._replace(status=verify_optimum(problem(), end))
        objective = end.loss.value + problem().penalty(end.theta)
    if fit_intercept:
        mean_score = jnp.sum(data.weights * end.scores) / data.weights.sum()
        end = end._replace(
            theta=jnp.append(end.theta[:-1], end.theta[-1] - jnp.where(ranks_only, mean_score, 0))
        )
    return Solution.of(data, end, objective, valid)


def _probe_loss(loss: Callable[..., Array], sign: Array) -> tuple[Array, Array]:
    """Whether a loss ignores a shift of all scores, and whether it falls for ever."""
    trials = jnp.array([[0, 0], [3, 0], [-3, 0], [0, 10], [0, 12]], sign.dtype)
    level, up, down, apart, further = lax.map(lambda t: loss(t[0] + t[1] * sign), trials)
    return jnp.abs(up - level) + jnp.abs(down - level) <= 1e-5 * jnp.abs(level), further < apart


def _curvature(loss: Callable[..., Array], data: Scaled, scores: Array) -> Curvature:
    slope, times = jax.linearize(jax.grad(loss), scores)
    # Pulling the classes apart gives a pointwise loss's diagonal, and twice a pairwise loss's.
    diagonal = jnp.abs(times(data.sign))
    # Where all is flat, the slopes are the only scale that there is.
    return Curvature(jnp.where(diagonal.any(), diagonal, jnp.abs(slope)), times)


def _takes_smoothing(loss: Callable[..., Array], scores: Array) -> bool:
    try:
        jax.eval_shape(loss, scores, smoothing=scores[0])
    except TypeError:
        return False
    return True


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
        gap = jnp.abs(end.loss.value - value) / objective
        bias = jnp.where(objective == 0, 0, jnp.where(solved, gap, was.bias))
        best = select(objective < was.objective, end, was.best)
        done = (bias < wanted) | ~solved | (was.smoothing < 16 * eps)
        objective = jnp.minimum(objective, was.objective)
        return _Stage(end, was.smoothing / _NARROWING, best, objective, bias, done)

    one = jnp.ones((), theta.dtype)
    first = Iterate(theta, scores, Expansion(one, scores), theta, jnp.int32(0), status)
    end = lax.while_loop(
        lambda stage: ~stage.done, solve, _Stage(first, one, first, jnp.inf * one, one, False)
    )
    failure = jnp.where(end.at.status == Reason.CONVERGED, Reason.ROUNDING, end.at.status)
    status = jnp.where(end.bias < acceptable, Reason.CONVERGED, failure)
    return end.best._replace(steps=end.at.steps, status=status), end.objective
