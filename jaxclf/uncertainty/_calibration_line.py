"""The calibration slope and intercept, with their intervals."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxclf._core.backend import as_float, namespace, on_mesh, stop_gradient
from jaxclf._core.base import Array, Ids, Interval, PerExample, Scalar
from jaxclf._core.inputs import (
    Examples,
    check_examples,
    check_share,
    nan_unless,
    paired,
    require_rows,
)
from jaxclf._core.solver import Line, LineProblem, LogLoss, logistic_terms
from jaxclf.uncertainty._units import Units, normal_quantile, to_student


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


@paired
@on_mesh
def calibration_line(
    probabilities: PerExample,
    labels: PerExample,
    *,
    level: Scalar = 0.95,
    groups: Ids | None = None,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> CalibrationLine:
    """The calibration slope and intercept, with Wald intervals.

    With `z = logit(probabilities)`, the slope is b in the logistic regression `a + b * z`. The
    intercept is a in a second one, `a + z`, whose slope is held at 1. That is the intercept which
    clinical papers report, and not the one that goes with b. With `groups` or sampling weights,
    the variances come from a sandwich.

    Args:
        probabilities: `(..., n)`, P(y = 1), above 0 and below 1.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        level: the confidence level, above 0 and below 1.
        groups: `(n,)` ids of rows that belong together. With None, the rows are independent.
        weights: `(..., n)`. Whole numbers count rows. Other weights, and any with `groups`, are
            sampling weights. None counts each row once.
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
    xp = namespace(p)
    p = xp.where((p > 0) & (p < 1), p, 0.5)
    log_odds = xp.log(p) - xp.log1p(-p)
    units = Units.read(examples, groups)
    examples = units.in_range(examples).also_valid(valid)
    return examples.evaluate(fit_calibration_line, units, log_odds, level)


@np.errstate(all="ignore")
def fit_calibration_line(
    examples: Examples, units: Units, log_odds: Array, level: Array
) -> CalibrationLine:
    """The two regressions `a + b * z` lie along a first axis. The second's b is held at 1."""
    xp, mass, positive = namespace(examples, units), examples.mass(), examples.positive
    mass = xp.ones(log_odds.shape, float) if mass is None else as_float(mass)
    z = xp.where((mass > 0) | xp.isfinite(log_odds), as_float(log_odds), 0)
    shares = mass / mass.sum(axis=-1, keepdims=True)
    sign, exists = 2 * as_float(positive) - 1, _exist(z, positive, mass > 0)
    held = np.array([False, True]).reshape(2, *[1] * (z.ndim - 1))
    regress = xp.vectorize(_regress, signature="(n),(n),(n),(),()->(k)")
    problems = z[None], sign[None], shares[None], held, exists
    lines = regress(*problems) if z.size else xp.full((*exists.shape, 3), np.nan, z.dtype)
    slope, centre, height = xp.moveaxis(lines, -1, 0)
    gaps = z[None] - centre[..., None]
    fitted = slope[..., None] * gaps + height[..., None]
    _, residuals, curvature = logistic_terms(fitted, sign[None], xp.ones_like(fitted))

    def interval(which: int, estimate: Array, column: Array) -> Interval:
        """Of the coefficient of `column`, which is orthogonal to any other."""
        information = (shares * curvature[which] * column**2).sum(axis=-1)
        pulls = column * residuals[which] / information[..., None]
        estimate = nan_unless(estimate, examples.valid)
        reach = _reach(units, mass, pulls, information, level)
        return Interval(estimate=estimate, low=estimate - reach, high=estimate + reach)

    pivot = (shares * curvature[0] * gaps[0]).sum(axis=-1) / (shares * curvature[0]).sum(axis=-1)
    return CalibrationLine(
        slope=interval(0, slope[0], gaps[0] - pivot[..., None]),
        intercept=interval(1, height[1] - centre[1], xp.ones_like(z)),
    )


def _exist(z: Array, positive: Array, live: Array) -> Array:
    """A slope needs classes that overlap, and an intercept both classes."""
    xp, sides = namespace(z, live), (live & positive, live & ~positive)
    lows = [xp.min(z, axis=-1, where=side, initial=np.inf) for side in sides]
    highs = [xp.max(z, axis=-1, where=side, initial=-np.inf) for side in sides]
    overlap = (lows[0] < highs[1]) & (lows[1] < highs[0])
    return xp.stack([overlap, (lows[0] < np.inf) & (lows[1] < np.inf)])


def _regress(z: Array, sign: Array, shares: Array, held: Array, exists: Array) -> Array:
    """The three numbers of a `Line`, or NaN."""
    xp, mean = namespace(z), (shares * z).sum()
    problem, slope = LineProblem(LogLoss(sign, shares), z, held=held), xp.asarray(held, z.dtype)
    # A row without weight must not limit the steps, but has a derivative in its weight.
    counted = problem._replace(x=xp.where(shares > 0, z, mean))
    counted, start = stop_gradient((counted, Line(slope, mean, slope * mean)))
    end, _ = counted.minimise(start, exists)
    line, _ = problem.follow_inputs(end)
    return nan_unless(xp.stack(line), xp.asarray(exists & end.converged))


def _reach(units: Units, mass: Array, pulls: Array, information: Array, level: Array) -> Any:
    """Half the interval's width."""
    xp, total = namespace(units, mass), mass.sum(axis=-1)
    z = normal_quantile(level).astype(pulls.dtype)
    wald = z / xp.sqrt(information) / xp.sqrt(total)
    if units.are_counted:
        return wald
    # The residuals of a lucky sample are smaller than the model expects, and so is its sandwich.
    luck = xp.maximum(1 / information / ((mass * pulls**2).sum(axis=-1) / total), 1)
    count = units.effective_count(mass * xp.abs(pulls))
    sandwich = to_student(z, count - 1) * xp.sqrt(luck * units.variance(mass, pulls))
    if units.groups is not None:
        return xp.where(units.effective_count(mass) > 1.001, sandwich, np.nan)
    return xp.where(units.sampled, sandwich, wald)
