"""The line that turns a fitted model's scores into log-odds, and what it must know of the loss."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxclf._core.backend import map_in_turn, namespace, select, stop_gradient, while_loop
from jaxclf._core.base import Array
from jaxclf._core.inputs import Calibration
from jaxclf._core.solver._logistic import SATURATED

_TRIALS = np.array([[0, 0], [3, 0], [-3, 0], [0, 10], [0, 12]])
"""A shift of all scores, and the margin by which they part the classes."""
_RIDGE = 1e-3
"""It keeps the slope finite where the scores part the classes, and else moves it by under 1%."""
_FAINT = 0.01
_FURTHEST, _MOST_STEPS = 1e8, 100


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
    positives, negatives, level = _sums(weights, targets, 1 - targets, xp.arcsinh(scores))
    total = xp.where((positives > 0) & (negatives > 0), positives + negatives, np.nan)
    share = positives / total

    # Means on a logarithmic scale, which a few huge scores cannot drag.
    centre = xp.sinh(level / total)
    spread = xp.expm1((weights * xp.log1p(abs(scores - centre))).sum() / total)
    spread = xp.maximum(spread, 1e-3 * abs(centre) + 1e-6)
    units = ((scores - centre) / spread).clip(-_FURTHEST, _FURTHEST)
    held = loss.is_log_loss | ((weights * (targets - share) * units).sum() <= 1e-3 * positives)
    fixed = xp.where(loss.is_log_loss, spread, _FAINT)

    rows = _Rows(units, targets, weights, fixed, held, positives * negatives / total)
    theta = _minimise(stop_gradient(rows), stop_gradient(xp.log(share / (negatives / total))))
    if differentiable:  # A Newton step from the optimum is 0, and has the optimum's derivative.
        move = rows.expand(theta)[1]
        theta += move - stop_gradient(move)
    slope = xp.where(held, fixed, theta[0]) / spread
    by_sign = loss.has_margin.astype(scores.dtype)
    return Calibration(slope=slope, intercept=theta[1] - slope * centre, by_sign=by_sign)


class _Rows(NamedTuple):
    """Their log-odds are `theta[0] * units + theta[1]`. If `held`, the slope is `fixed`."""

    units: Array
    targets: Array
    weights: Array
    fixed: Array
    held: Array
    variation: Array
    """The targets' total, which is the scale of the objective's curvature."""

    def expand(self, theta: Array) -> tuple[Array, Array, Array]:
        """The objective, Newton's move, and twice what that would gain."""
        xp, units, ridge = namespace(self), self.units, _RIDGE * self.variation
        log_odds = xp.where(self.held, self.fixed, theta[0]) * units + theta[1]
        tail = xp.exp(-xp.minimum(abs(log_odds), SATURATED))
        losses = xp.maximum(log_odds, 0) - self.targets * log_odds + xp.log1p(tail)
        errors = xp.where(log_odds > 0, 1, tail) / (1 + tail) - self.targets
        bends = tail / (1 + tail) ** 2
        terms = [losses, errors, errors * units, bends, bends * units, bends * units**2]
        loss, error, tilt, bend, moment, inertia = _sums(self.weights, *terms)

        middle = moment / bend
        tilt = xp.where(self.held, 0, tilt + ridge * theta[0] - middle * error)
        turn = -tilt / (xp.maximum(inertia - middle * moment, 0) + ridge)
        move = xp.stack([turn, -error / bend - middle * turn])
        return loss + ridge * theta[0] ** 2 / 2, move, error**2 / bend - tilt * turn


def _sums(weights: Array, *terms: Array) -> Array:
    """A matmul's float32 sums would drift over many rows."""
    return (namespace(terms).stack(terms) * weights[None]).sum(axis=1)


def _minimise(rows: _Rows, prior: Array) -> Array:
    """Newton's method in closed form, which compiles to a third of the kernels of `newton`."""
    xp = namespace(rows)
    enough = float(np.finfo(prior.dtype).eps) * rows.variation

    def step(state: tuple) -> tuple:
        theta, move, least, steps = state
        objective, onward, gain = rows.expand(theta + move)
        # Where the rows have no curvature, the move is far too long.
        onward /= xp.maximum(1, xp.abs(onward).sum() / (10 + xp.abs(theta + move).sum()))
        better = theta + move, onward, objective, xp.where(gain < enough, 0, steps - 1)
        return select(objective <= least * (1 + 1e-5), better, (theta, move / 2, least, steps - 1))

    theta = xp.arange(2, dtype=prior.dtype) * prior
    start = theta, xp.zeros_like(theta), xp.asarray(np.inf, prior.dtype), xp.int32(_MOST_STEPS)
    theta, move, *_ = while_loop(lambda state: state[3] > 0, step, start)
    return theta + move
