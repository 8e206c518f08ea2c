"""The calibration slope and intercept, with their intervals."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import as_float, bincount, namespace, on_mesh, stop_gradient, while_loop
from jaxclf._core.base import Array, Interval, PerExample, Scalar
from jaxclf._core.inputs import (
    Examples,
    check_examples,
    check_share,
    nan_unless,
    require_rows,
    warn_unless_counts,
)
from jaxclf._core.solver import Logistic, logistic_terms, safe_length, solve_batch
from jaxclf.uncertainty._delong import normal_reach

_MAX_STEPS = 500


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class CalibrationLine:
    """How the true log-odds follow a model's: the two intervals from `calibration_line`.

    Attributes:
        slope: 1 if calibrated. Below 1, the probabilities are too extreme.
        intercept: calibration in the large, 0 if calibrated. Below 0, they are too high.

    >>> from jaxclf.uncertainty import calibration_line
    >>> line = calibration_line([0.25] * 4 + [0.75] * 4, [0, 0, 0, 1, 0, 1, 1, 1])
    >>> print(f"{line.slope.estimate:.2f}", line.intercept.low < 0 < line.intercept.high)
    1.00 True
    """

    slope: Interval
    intercept: Interval


@on_mesh
def calibration_line(
    probabilities: PerExample,
    labels: PerExample,
    *,
    level: Scalar = 0.95,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> CalibrationLine:
    """The calibration slope and intercept, with Wald intervals.

    With `z = logit(probabilities)`, the slope is b in the logistic regression `a + b * z`. The
    intercept is a in a second one, `a + z`, whose slope is held at 1. That is the intercept which
    clinical papers report, and not the one that goes with b.

    Args:
        probabilities: `(..., n)`, P(y = 1), above 0 and below 1.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        level: the confidence level, above 0 and below 1.
        weights: `(..., n)`. They count rows. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        A `CalibrationLine`, whose `slope` and `intercept` are each an `Interval` of shape `(...)`.
        Both are NaN without both classes, and the slope also if the probabilities are constant or
        part the classes.

    Raises:
        ValueError: if `level` or a probability is outside (0, 1), the shapes do not match, a label
            is not binary, or a weight is negative or not finite. Under `jit`, invalid values give
            NaN instead.

    References:
        Cox (1958), "Two further applications of a model for binary regression".

    >>> import numpy as np
    >>> from jaxclf.uncertainty import calibration_line
    >>> rng = np.random.default_rng(0)
    >>> truth = rng.normal(size=20_000)
    >>> overconfident = 1 / (1 + np.exp(-2 * truth))
    >>> line = calibration_line(overconfident, rng.logistic(size=20_000) < truth)
    >>> print(f"{line.slope.estimate:.1f}", line.slope.high < 1)
    0.5 True
    """
    level, valid = check_share("level", level)
    examples = check_examples(probabilities, labels, weights, where, probabilities=True)
    p, mass = examples.scores, examples.mass()
    advice = "Its log-odds are infinite. Clip the probabilities, as to [1e-6, 1 - 1e-6]."
    live = None if mass is None else mass.astype(bool)
    valid &= require_rows("probabilities", p, (p > 0) & (p < 1), live, advice)
    if weights is not None:
        warn_unless_counts(mass, examples.positive, "Scale them to a mean of 1.")
    with np.errstate(all="ignore"):
        log_odds = namespace(p).log(p) - namespace(p).log1p(-p)
    return examples.also_valid(valid).evaluate(fit_calibration_line, log_odds, level)


def fit_calibration_line(examples: Examples, log_odds: Array, level: Array) -> CalibrationLine:
    """With `examples.groups`, the intervals come from a sandwich that is clustered by them."""
    xp, mass, positive = namespace(examples), examples.mass(), examples.positive
    mass = xp.ones(log_odds.shape, float) if mass is None else as_float(mass)
    live, total = mass > 0, mass.sum(axis=-1, keepdims=True)
    with np.errstate(all="ignore"):
        z, shares = xp.where(live, as_float(log_odds), 0), mass / total
        centred = xp.where(live, z - (shares * z).sum(axis=-1, keepdims=True), 0)
        lows, highs = (
            [
                extreme(z, axis=-1, where=live & side, initial=start)
                for side in (positive, ~positive)
            ]
            for extreme, start in ((xp.min, np.inf), (xp.max, -np.inf))
        )
        overlap = (lows[0] < highs[1]) & (lows[1] < highs[0])
        exists = xp.stack([overlap, (lows[0] < np.inf) & (lows[1] < np.inf)])
        sign = 2 * as_float(positive) - 1
        rows = _Rows(xp.stack([centred, 0 * z]), xp.stack([0 * z, z]), sign[None], shares[None])
        theta = _minimise(rows, exists)
        influence = _influence(rows, theta)
        if examples.groups is None:
            variance = (influence**2 * rows.terms(theta).curvature).sum(axis=-1) / total[
                None, ..., 0
            ]
        else:
            pulls = bincount(examples.groups, influence * rows.terms(theta).slope, z.shape[-1])
            variance = (pulls**2).sum(axis=-1)
        estimates, reach = (
            xp.stack([theta[0, ..., 1], theta[1, ..., 0]]),
            normal_reach(level, variance**0.5),
        )

    def interval(estimate: Array, reach: Array) -> Interval:
        estimate = nan_unless(estimate, examples.valid)
        return Interval(estimate=estimate, low=estimate - reach, high=estimate + reach)

    return CalibrationLine(
        slope=interval(estimates[0], reach[0]), intercept=interval(estimates[1], reach[1])
    )


class _Rows(NamedTuple):
    """The two regressions `a + b * x + offset`, along a first axis. The second has an x of 0."""

    x: Array
    offset: Array
    sign: Array
    shares: Array

    def terms(self, theta: Array) -> Logistic:
        return logistic_terms(
            theta[..., :1] + theta[..., 1:] * self.x + self.offset, self.sign, self.shares
        )

    def solve(self, curvature: Array, vectors: Array) -> Array:
        """The inverse Hessians times `vectors`."""
        xp = namespace(self)
        level, mixed, steep = ((curvature * self.x**power).sum(axis=-1) for power in range(3))
        hessians = xp.stack([level, mixed, mixed, xp.where(steep > 0, steep, 1)], axis=-1)
        return solve_batch(hessians.reshape(-1, 2, 2), vectors.reshape(-1, 2)).reshape(
            vectors.shape
        )


def _minimise(rows: _Rows, exists: Array) -> Array:
    """`(2, ..., 2)`: each a and b, or NaN."""
    xp, rows = namespace(rows), stop_gradient(rows)
    tolerance = 2 * float(jnp.finfo(rows.x.dtype).eps) ** 0.5
    longest = xp.abs(rows.x).max(axis=-1, initial=0)

    def step(state: tuple) -> tuple:
        _, slope, curvature = rows.terms(state[0])
        move = -rows.solve(curvature, xp.stack([slope.sum(-1), (slope * rows.x).sum(-1)], axis=-1))
        move = xp.where(exists[..., None], move, 0)
        reach = xp.abs(move[..., 0]) + longest * xp.abs(move[..., 1])
        return state[0] + safe_length(reach)[..., None] * move, reach, state[2] + 1

    theta, reach, _ = while_loop(
        lambda state: (state[1] > tolerance).any() & (state[2] < _MAX_STEPS),
        step,
        (xp.zeros((*longest.shape, 2), longest.dtype), xp.ones_like(longest), 0),
    )
    return nan_unless(theta, exists & (reach <= tolerance))


def _influence(rows: _Rows, theta: Array) -> Array:
    """How far the slope, and the intercept, move for a unit of each row's residual."""
    xp = namespace(rows)
    wanted = xp.asarray([[0, 1], [1, 0]], theta.dtype).reshape(2, *[1] * (theta.ndim - 2), 2)
    wanted = xp.broadcast_to(wanted, theta.shape)
    column = rows.solve(rows.terms(theta).curvature, wanted)
    return column[..., :1] + column[..., 1:] * rows.x
