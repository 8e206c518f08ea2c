"""The line that turns a fitted model's scores into log-odds, and what it must know of the loss."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxclf._core.backend import map_in_turn, namespace, stop_gradient
from jaxclf._core.base import Array
from jaxclf._core.faces import Calibration, LabelNoise
from jaxclf._core.solver._line import Line, LineProblem, row_totals
from jaxclf._core.solver._logistic import LogLoss, NoisyLogLoss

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
    noise: LabelNoise | None = None

    def declaring(self, noise: LabelNoise | None) -> "LossTraits":
        """A model that fits some of the noise overstates the log-odds, whatever its loss."""
        if noise is None:
            return self
        return self._replace(is_log_loss=self.is_log_loss & False, noise=noise)

    @classmethod
    def of(cls, values: Any, share: Any) -> "LossTraits":
        """From the loss at each of `trial_scores`. A `share` of the rows' weight is positive."""
        level, up, down, apart, further = values
        ranks_only = abs(up - level) + abs(down - level) <= 1e-5 * abs(level)
        unit, wrong = level / float(np.log(2)), float(np.logaddexp(0, 3))
        gap = abs(up - unit * (wrong - 3 * share)) + abs(down - unit * (wrong - 3 + 3 * share))
        return cls(
            ranks_only, further < apart, (further == apart) & ~ranks_only, gap < 1e-3 * level
        )


def trial_scores(sign: Array) -> Array:
    trials = _TRIALS.astype(sign.dtype)
    return trials[:, :1] + trials[:, 1:] * sign[None]


def probe_loss(loss: Callable[[Array], Array], sign: Array, share: Array) -> LossTraits:
    """Try `loss(scores)` on rows of these signs."""
    return LossTraits.of(map_in_turn(loss, trial_scores(sign)), share)


def fit_calibration(
    scores: Array, targets: Array, weights: Array, loss: LossTraits, *, differentiable: bool = False
) -> Calibration:
    """The logistic regression of targets in [0, 1] on scores. It is NaN if a class is missing.

    Its free intercept makes the mean probability the share of positives. The slope is held at 1
    after the log loss, where fitting it to the same rows again would only undo regularisation.
    Scores that do not rise with the targets get a faint slope, which keeps their order.
    If the loss declares `noise`, the line gives the log-odds of the true label.
    """
    xp = namespace(scores, targets, weights)
    live = xp.isfinite(scores)
    scores, weights = xp.where(live, scores, 0), xp.where(live, weights, 0)

    # Means on a logarithmic scale, which a few huge scores cannot drag.
    total, level = row_totals((weights, weights * xp.arcsinh(scores)))
    centre = xp.sinh(level / total)
    width, positives, negatives = row_totals(
        tuple(weights * each for each in (xp.log1p(abs(scores - centre)), targets, 1 - targets))
    )
    both = (positives > 0) & (negatives > 0)
    spread = xp.expm1(xp.where(both, width, np.nan) / total)
    spread = xp.maximum(spread, 1e-3 * abs(centre) + 1e-6)
    units = ((scores - centre) / spread).clip(-_FURTHEST, _FURTHEST)
    counted = xp.where(weights > 0, units, 0)
    high, usual = row_totals((weights * counted * targets, weights * counted))
    held = loss.is_log_loss | (high * total - usual * positives <= 1e-3 * positives * total)
    fixed = xp.where(loss.is_log_loss, spread, _FAINT)

    ridge = _RIDGE * positives * negatives / total
    problem = LineProblem(LogLoss.of(targets, weights), counted, ridge, held)
    start = Line(xp.where(held, fixed, 0), xp.zeros_like(total), xp.log(positives / negatives))
    # A row of weight 0 has a derivative too.
    moving = problem._replace(x=units) if differentiable else None
    line = _optimum(problem, start, both, moving, standardised=True)
    slope = line.slope / spread
    intercept = line.level - line.slope * line.centre - slope * centre
    if loss.noise is not None:
        rows, ridge = (slope * scores + intercept, targets, weights), ridge * line.slope**2
        factor, shift = _to_true_labels(*rows, loss.noise, held, ridge, differentiable)
        slope, intercept = factor * slope, factor * intercept + shift
    return Calibration(
        slope=slope, intercept=intercept, by_sign=loss.has_margin.astype(scores.dtype)
    )


def _optimum(
    problem: LineProblem, start: Line, running: Array, moving: LineProblem | None, **options: bool
) -> Line:
    """With its derivatives in the arrays of the same problem, `moving`, if that is given."""
    end, _ = stop_gradient(problem).minimise(stop_gradient(start), running, **options)
    slope = namespace(start).where(problem.held, start.slope, end.line.slope)
    end = end._replace(line=end.line._replace(slope=slope))
    return end.taken() if moving is None else moving.follow_inputs(end)[0]


def _to_true_labels(
    log_odds: Array,
    targets: Array,
    weights: Array,
    noise: LabelNoise,
    held: Array,
    ridge: Array,
    differentiable: bool,
) -> tuple[Array, Array]:
    """The slope and the intercept that lead from the given label's log-odds to the true one's.

    With the noise added, they make the targets likeliest. Unlabelled rows say little of the
    intercept in that way, so it then makes their mean probability the prior.
    """
    xp, dtype = namespace(log_odds, noise), log_odds.dtype
    share = (weights * targets).sum() / weights.sum()
    true = noise.true_share(share).astype(dtype).clip(1e-6, 1 - 1e-6)
    known = xp.isfinite(log_odds).all() & xp.isfinite(true)

    def solve(problem: LineProblem, start: Line) -> Line:
        return _optimum(problem, start, known, problem if differentiable else None)

    odds, log_odds = share / (1 - share), log_odds.clip(-_FURTHEST, _FURTHEST)
    likelihood: Any = NoisyLogLoss.of(LogLoss.of(targets, weights), noise, odds)
    start = Line(xp.ones_like(true), xp.log(odds), xp.log(true / (1 - true)))
    line = solve(LineProblem(likelihood, log_odds, ridge, held), start)
    if noise.unlabelled_prior is not None:
        unlabelled = LogLoss.of(xp.broadcast_to(true, targets.shape), weights * (1 - targets))
        line = solve(LineProblem(unlabelled, log_odds, held=True), line)
    return line.slope, line.level - line.slope * line.centre
