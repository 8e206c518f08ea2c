"""The line that turns a fitted model's scores into log-odds, and what it must know of the loss."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxclf._core.backend import map_in_turn, namespace, stop_gradient
from jaxclf._core.base import Array
from jaxclf._core.faces import Calibration
from jaxclf._core.solver._line import Line, LineProblem
from jaxclf._core.solver._logistic import smoothed_logistic_terms
from jaxclf._core.solver._newton import Terms

_TRIALS = np.array([[0, 0], [3, 0], [-3, 0], [0, 10], [0, 12]])
"""A shift of all scores, and the margin by which they part the classes."""
_RIDGE = 1e-3
"""It keeps the slope finite where the scores part the classes, and else moves it by under 1%."""
_FAINT = 0.01
_FURTHEST = 1e8


class LossTraits(NamedTuple):
    """How a loss behaves, whoever wrote it."""

    ranks_only: Array
    """It ignores a shift of all scores."""
    never_zero: Array
    """It falls for ever as the classes part."""
    has_margin: Array
    """It asks only that each row lie far enough on its own side of 0, as the hinge does."""
    is_log_loss: Array


def probe_loss(loss: Callable[[Array], Array], sign: Array, share: Array) -> LossTraits:
    """Try `loss(scores)` on rows of these signs, of which a `share` by weight is positive."""
    xp = namespace(sign)
    trials = xp.asarray(_TRIALS, sign.dtype)
    level, up, down, apart, further = map_in_turn(lambda t: loss(t[0] + t[1] * sign), trials)
    ranks_only = xp.abs(up - level) + xp.abs(down - level) <= 1e-5 * xp.abs(level)
    unit, wrong = level / float(np.log(2)), float(np.logaddexp(0, 3))
    gap = xp.abs(up - unit * (wrong - 3 * share)) + xp.abs(down - unit * (wrong - 3 + 3 * share))
    return LossTraits(
        ranks_only, further < apart, (further == apart) & ~ranks_only, gap < 1e-3 * level
    )


def fit_calibration(
    scores: Array, targets: Array, weights: Array, loss: LossTraits, *, differentiable: bool = False
) -> Calibration:
    """The logistic regression of targets in [0, 1] on scores. It is NaN if a class is missing.

    Its free intercept makes the mean probability the share of positives. The slope is held at 1
    after the log loss, where fitting it to the same rows again would only undo regularisation.
    Scores that do not rise with the targets get a faint slope, which keeps their order.
    """
    xp = namespace(scores, targets, weights)
    live = (weights > 0) & xp.isfinite(scores)
    scores, weights = xp.where(live, scores, 0), xp.where(live, weights, 0)
    positives, negatives, level = (
        xp.stack([targets, 1 - targets, xp.arcsinh(scores)]) * weights[None]
    ).sum(axis=1)
    total = xp.where((positives > 0) & (negatives > 0), positives + negatives, np.nan)
    share = positives / total

    # Means on a logarithmic scale, which a few huge scores cannot drag.
    centre = xp.sinh(level / total)
    spread = xp.expm1((weights * xp.log1p(abs(scores - centre))).sum() / total)
    spread = xp.maximum(spread, 1e-3 * abs(centre) + 1e-6)
    units = ((scores - centre) / spread).clip(-_FURTHEST, _FURTHEST)
    held = loss.is_log_loss | ((weights * (targets - share) * units).sum() <= 1e-3 * positives)
    fixed = xp.where(loss.is_log_loss, spread, _FAINT)

    def problem(units: Array, targets: Array, weights: Array, ridge: Array) -> LineProblem:
        def terms(log_odds: Array) -> Terms:
            return smoothed_logistic_terms(
                log_odds, sign, weights, sign * ((1 + sign) / 2 - targets)
            )

        sign = xp.where(targets > 0.5, 1, -1).astype(scores.dtype)
        return LineProblem(terms, units, ridge, held)

    rows = units, targets, weights, _RIDGE * positives * negatives / total
    start = Line(xp.where(held, fixed, 0), xp.zeros_like(total), xp.log(positives / negatives))
    line = problem(*stop_gradient(rows)).minimise(stop_gradient(start), total > 0)[0].taken()
    line = line._replace(slope=xp.where(held, fixed, line.slope))
    if differentiable:  # A Newton step from the optimum is 0, and has the optimum's derivative.
        step = problem(*rows).newton_step(line)
        line = step._replace(
            turn=step.turn - stop_gradient(step.turn), lift=step.lift - stop_gradient(step.lift)
        ).taken()
    slope = line.slope / spread
    intercept = line.level - line.slope * line.centre - slope * centre
    return Calibration(
        slope=slope, intercept=intercept, by_sign=loss.has_margin.astype(scores.dtype)
    )
