"""Intervals and tests for AUCs, from DeLong's variance."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import namespace, on_mesh, ratio, special_functions
from jaxclf._core.base import Array, Ids, Interval, PerExample, Scalar
from jaxclf._core.inputs import Examples, check_examples, check_share, paired, read_rows
from jaxclf.uncertainty._placements import (
    Placements,
    covariance,
    measure_auc,
    measure_difference,
    placements_of,
)
from jaxclf.uncertainty._units import Units, from_student, normal_quantile, to_student


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Comparison:
    """A paired difference, from `delong_test` or `compare`. Each field has shape `(...)`.

    Attributes:
        difference: the first AUC, or mean result, less the second.
        low: the lower end of its confidence interval.
        high: the upper end.
        z: the difference over its standard error; 0 where the two never differ.
        p_value: the two-sided chance of so large a `z` if the true difference is 0.

    >>> from jaxclf.uncertainty import delong_test
    >>> test = delong_test([1, 2, 3, 4, 5, 6], [1, 5, 3, 4, 2, 6], [0, 0, 0, 1, 1, 1])
    >>> print(f"{test.z:.2f}", test.low < 0 < test.high)
    1.16 True
    """

    difference: Float[Array, "*batch"]
    low: Float[Array, "*batch"]
    high: Float[Array, "*batch"]
    z: Float[Array, "*batch"]
    p_value: Float[Array, "*batch"]


@paired
@on_mesh
def delong(
    scores: PerExample,
    labels: PerExample,
    *,
    level: Scalar = 0.95,
    logit: bool = True,
    groups: Ids | None = None,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Interval:
    """The ROC AUC, with a confidence interval from DeLong's variance.

    A row's placement is the share of the other class that it is ranked rightly against. With P
    positives and N negatives, the AUC's variance is
    `var(positives' placements) / P + var(negatives' placements) / N`. The interval is
    Student's on the log-odds scale. It always leaves room for a few misplaced rows that the sample
    may have missed, so a perfect ranking has a lower bound below 1.

    Args:
        scores: `(..., n)`, any real numbers, higher for likelier positives.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        level: the confidence level, above 0 and below 1.
        logit: False gives the textbook interval that pROC prints, the AUC plus and minus a
            multiple of its standard error, kept within [0, 1].
        groups: `(n,)` ids of rows that belong together, such as the images of one patient. The
            groups are then what is independent. With None, the rows are.
        weights: `(..., n)`. Whole numbers count rows. Other weights, and any with `groups`, are
            sampling weights, whose scale changes nothing. None counts each row once.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        An `Interval` with fields of shape `(...)`. The bounds are NaN unless each class has two
        rows, or two groups.

    Raises:
        ValueError: if `level` is outside (0, 1), the shapes do not match, a score is NaN, a label
            is not binary, or a weight is negative or not finite. Under `jit`, invalid values give
            NaN instead.

    References:
        DeLong, DeLong and Clarke-Pearson (1988), "Comparing the areas under two or more correlated
        receiver operating characteristic curves". For groups, Obuchowski (1997), "Nonparametric
        analysis of clustered ROC curve data".

    >>> from jaxclf.uncertainty import delong
    >>> auc = delong([1, 2, 3, 4, 5, 6, 7, 8], [0, 0, 0, 1, 0, 1, 1, 1])
    >>> print(f"{auc.estimate:.3f} {auc.low:.3f} {auc.high:.3f}")
    0.938 0.297 0.998
    """
    level, valid = check_share("level", level)
    examples, units = _read(scores, labels, weights, where, groups)
    interval = _logit_interval if logit else _plain_interval
    return examples.also_valid(valid).evaluate(interval, units, level)


@paired
@on_mesh
def delong_test(
    scores_a: PerExample,
    scores_b: PerExample,
    labels: PerExample,
    *,
    level: Scalar = 0.95,
    groups: Ids | None = None,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Comparison:
    """DeLong's paired test of whether two scorers have the same ROC AUC on the same rows.

    The statistic `z = (auc_a - auc_b) / sqrt(var_a + var_b - 2 * cov)` is taken to be standard
    normal, or with `groups` or sampling weights, Student's. Its denominator is at least what two
    more misplaced rows would make, which matters only in small or nearly perfect samples. The test
    allows for the luck of the test rows, and not for that of the training rows.

    Args:
        scores_a: `(..., n)`, the first scorer's scores.
        scores_b: `(..., n)`, the second one's.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        level: the confidence level, above 0 and below 1.
        groups: `(n,)` ids of rows that belong together, such as the images of one patient. The
            groups are then what is independent. With None, the rows are.
        weights: `(..., n)`. Whole numbers count rows. Other weights, and any with `groups`, are
            sampling weights, whose scale changes nothing. None counts each row once.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        A `Comparison` with the `difference`, its bounds `low` and `high`, `z` and the two-sided
        `p_value`, each of shape `(...)`.

    Raises:
        ValueError: if `level` is outside (0, 1), the shapes do not match, a score is NaN, a label
            is not binary, or a weight is negative or not finite. Under `jit`, invalid values give
            NaN instead.

    References:
        DeLong, DeLong and Clarke-Pearson (1988), "Comparing the areas under two or more correlated
        receiver operating characteristic curves". For groups, Obuchowski (1997), "Nonparametric
        analysis of clustered ROC curve data".

    >>> from jaxclf.uncertainty import delong_test
    >>> test = delong_test([1, 2, 3, 4, 5, 6], [1, 5, 3, 4, 2, 6], [0, 0, 0, 1, 1, 1])
    >>> print(f"{test.difference:.3f} {test.p_value:.3f}")
    0.333 0.245
    """
    level, valid = check_share("level", level)
    a, units = _read(scores_a, labels, weights, where, groups)
    b = check_examples(scores_b, labels, weights, where).evaluate_mean(placements_of, by_class=True)
    return a.also_valid(valid).evaluate(_compare, units, b, level)


@paired
@on_mesh
def delong_covariance(
    scores: PerExample,
    labels: PerExample,
    *,
    groups: Ids | None = None,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Float[Array, "*batch k k"]:
    """DeLong's covariance matrix of the ROC AUCs of k scorers on the same rows.

    A row's placement is the share of the other class that it is ranked rightly against. With P
    positives and N negatives, the result is
    `cov(positives' placements) / P + cov(negatives' placements) / N`.

    Args:
        scores: `(..., k, n)`, a row of scores for each scorer.
        labels: `(n,)` or `(..., 1, n)`: bool, {0, 1} or {-1, +1}.
        groups: `(n,)` ids of rows that belong together, such as the images of one patient. The
            groups are then what is independent. With None, the rows are.
        weights: shaped like `labels`. Whole numbers count rows. Other weights, and any with
            `groups`, are sampling weights. None counts each row once.
        where: shaped like `labels`, True for the rows to keep. None keeps all.

    Returns:
        Shape `(..., k, k)`; NaN unless each class has two rows, or two groups.

    Raises:
        ValueError: if the scorers do not share their labels, weights and mask, the shapes do not
            match, a score is NaN, a label is not binary, or a weight is negative or not finite.
            Under `jit`, invalid values give NaN instead.

    References:
        DeLong, DeLong and Clarke-Pearson (1988), "Comparing the areas under two or more correlated
        receiver operating characteristic curves". For groups, Obuchowski (1997), "Nonparametric
        analysis of clustered ROC curve data".

    >>> from jaxclf.uncertainty import delong_covariance
    >>> print(delong_covariance([[1, 3, 2, 4], [1, 2, 3, 4]], [0, 0, 1, 1]))
    [[0.125 0.   ]
     [0.    0.   ]]
    """
    examples, units = _read(scores, labels, weights, where, groups)
    shared = all(a.shape[-2:-1] in ((), (1,)) for a in read_rows(labels, weights, where).values())
    if examples.scores.ndim < 2 or not shared:
        raise ValueError(
            f"`scores` must have shape (models, n), not {examples.scores.shape}, and the models "
            "must share their labels, weights and mask."
        )
    return examples.evaluate(covariance, units)


def _read(
    scores: PerExample,
    labels: PerExample,
    weights: PerExample | None,
    where: PerExample | None,
    groups: Ids | None,
) -> tuple[Examples, Units]:
    examples = check_examples(scores, labels, weights, where)
    units = Units.read(examples, groups)
    return units.in_range(examples, by_class=True), units


def _plain_interval(examples: Examples, units: Units, level: Array) -> Interval:
    auc, error, *_ = measure_auc(examples, units)
    reach = normal_quantile(level).astype(error.dtype) * error
    return Interval(estimate=auc, low=(auc - reach).clip(0, 1), high=(auc + reach).clip(0, 1))


def _logit_interval(examples: Examples, units: Units, level: Array) -> Interval:
    auc, error, row_share, freedom = measure_auc(examples, units)
    xp, on = namespace(auc), special_functions(auc)
    z = normal_quantile(level).astype(error.dtype)
    reach = to_student(z, freedom) * error / xp.where(error > 0, auc * (1 - auc), 1)
    centre = on.logit(auc.clip(0, 1))
    # As in Wilson's interval, z^2 rows of a kind can go unseen. At random, half their pairs err.
    unseen = z * z * row_share / 2
    low = xp.minimum(on.expit(centre - reach), auc / (1 + unseen))
    high = xp.maximum(on.expit(centre + reach), 1 - (1 - auc) / (1 + unseen))
    return Interval(estimate=auc, low=low, high=high)


def _compare(examples: Examples, units: Units, others: Placements, level: Array) -> Comparison:
    xp = namespace(examples, others)
    difference, error, freedom = measure_difference(examples, units, others)
    z = xp.where((difference == 0) & (error == 0), 0, ratio(difference, error))
    normal, multiple = abs(z), normal_quantile(level).astype(error.dtype)
    if not units.are_counted:
        freedom = freedom if units.sampled is None else xp.where(units.sampled, freedom, np.inf)
        normal, multiple = from_student(normal, freedom), to_student(multiple, freedom)
    reach = multiple * error
    return Comparison(
        difference=difference,
        low=(difference - reach).clip(-1, 1),
        high=(difference + reach).clip(-1, 1),
        z=z[()],
        p_value=2 * special_functions(z).ndtr(-normal),
    )
