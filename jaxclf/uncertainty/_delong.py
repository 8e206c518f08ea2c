"""The variance of AUCs, by DeLong, DeLong and Clarke-Pearson (1988).

A row's placement is the share of the other class that it is ranked rightly against. The AUC is the
mean placement of either class, and its variance is the sum of those two means' variances.
"""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import (
    as_float,
    bincount,
    hide_constants,
    namespace,
    on_mesh,
    ratio,
    special_functions,
)
from jaxclf._core.base import Array, Ids, Interval, PerExample, Scalar
from jaxclf._core.inputs import (
    Examples,
    check_examples,
    check_share,
    nan_unless,
    read_rows,
    warn_unless_counts,
)
from jaxclf._core.order import (
    Ranking,
    RunningCounts,
    curve_pieces,
    read_groups,
    score_keys,
    tie_ends,
    unsort,
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Comparison:
    """Two AUCs on the same rows, as `delong_test` compares them. Each field has shape `(...)`.

    Attributes:
        difference: the first AUC less the second.
        low: the lower end of its confidence interval.
        high: the upper end.
        z: the difference over its standard error; 0 for two equal rankings.
        p_value: the two-sided chance of so large a `z` if the true AUCs are equal.

    >>> from jaxclf.uncertainty import delong_test
    >>> test = delong_test([1, 2, 3, 4, 5, 6], [1, 5, 3, 4, 2, 6], [0, 0, 0, 1, 1, 1])
    >>> print(f"{test.z:.2f}", test.low < 0 < test.high)
    1.22 True
    """

    difference: Float[Array, "*batch"]
    low: Float[Array, "*batch"]
    high: Float[Array, "*batch"]
    z: Float[Array, "*batch"]
    p_value: Float[Array, "*batch"]


@on_mesh
def delong(
    scores: PerExample,
    labels: PerExample,
    *,
    level: Scalar = 0.95,
    logit: bool = False,
    groups: Ids | None = None,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Interval:
    """The ROC AUC with DeLong's normal confidence interval, kept within [0, 1].

    A row's placement is the share of the other class that it is ranked rightly against. With P
    positives and N negatives, the AUC's variance is
    `var(positives' placements) / P + var(negatives' placements) / N`.

    Args:
        scores: `(..., n)`, any real numbers, higher for likelier positives.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        level: the confidence level, above 0 and below 1.
        logit: make the interval on the log-odds scale, which covers better near an AUC of 1.
        groups: `(n,)` ids of rows that belong together, such as the images of one patient. The
            groups are then what is independent. With None, the rows are.
        weights: `(..., n)`. They count rows, unless there are `groups`. None counts each once.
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
    0.938 0.764 1.000
    """
    level, valid = check_share("level", level)
    examples = _check_counted(scores, labels, weights, where, groups).also_valid(valid)
    return examples.evaluate(_logit_interval if logit else _interval, level)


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
    normal. It allows for the luck of the test rows, and not for that of the training rows.

    Args:
        scores_a: `(..., n)`, the first scorer's scores.
        scores_b: `(..., n)`, the second one's.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        level: the confidence level, above 0 and below 1.
        groups: `(n,)` ids of rows that belong together, such as the images of one patient. The
            groups are then what is independent. With None, the rows are.
        weights: `(..., n)`. They count rows, unless there are `groups`. None counts each once.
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
    0.333 0.221
    """
    level, valid = check_share("level", level)
    a = _check_counted(scores_a, labels, weights, where, groups)
    b = check_examples(scores_b, labels, weights, where)
    return a.also_valid(valid).evaluate(
        _compare, b.evaluate_mean(_placements, by_class=True), level
    )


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
        weights: shaped like `labels`. They count rows, unless there are `groups`. None gives each
            row weight 1.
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
    examples = _check_counted(scores, labels, weights, where, groups)
    shared = all(a.shape[-2:-1] in ((), (1,)) for a in read_rows(labels, weights, where).values())
    if examples.scores.ndim < 2 or not shared:
        raise ValueError(
            f"`scores` must have shape (models, n), not {examples.scores.shape}, and the models "
            "must share their labels, weights and mask."
        )
    return examples.evaluate(_covariance)


def _check_counted(
    scores: PerExample,
    labels: PerExample,
    weights: PerExample | None,
    where: PerExample | None,
    groups: Ids | None,
) -> Examples:
    examples = check_examples(scores, labels, weights, where)
    if groups is not None:
        kept = (
            None
            if examples.where is None
            else examples.where.reshape(-1, examples.where.shape[-1]).any(axis=0)
        )
        numbers = read_groups(groups, examples.scores.shape[-1], kept)
        return dataclasses.replace(examples, groups=numbers).rescaled(by_class=True)
    if weights is not None:
        warn_unless_counts(examples.mass(), examples.positive)
    return examples


def _auc_and_error(examples: Examples) -> tuple[Array, Array]:
    """Rows that tie share a placement, so without groups the ROC curve's steps are enough."""

    if examples.groups is not None:
        auc, deviations = _deviations(examples, _placements(examples))
        return auc, (deviations**2).sum(axis=-1) ** 0.5

    def steps(own: Array, other: Array, others: Array) -> tuple[Array, Array]:
        above = ratio(as_float(other[..., 1:]) + as_float(other[..., :-1]), 2 * as_float(others))
        return above, as_float(own[..., 1:] - own[..., :-1])

    def mean_and_variance(parts: list[tuple[Array, Array]]) -> tuple[Array, Array]:
        total: Any = sum(mass.sum(axis=-1) for _, mass in parts)
        mean = ratio(sum((values * mass).sum(axis=-1) for values, mass in parts), total)
        squares: Any = sum(((v - mean[..., None]) ** 2 * mass).sum(axis=-1) for v, mass in parts)
        return mean, _of_mean(squares, total)

    curve = list(curve_pieces(examples))
    auc, of_negatives = mean_and_variance([steps(s.fp, s.tp, s.positives) for s in curve])
    _, of_positives = mean_and_variance([steps(s.tp, s.fp, s.negatives) for s in curve])
    return nan_unless(auc, examples.valid), (of_negatives + of_positives) ** 0.5


def _of_mean(squares: Array, rows: Array) -> Array:
    """From a sum of squared deviations to the variance of their mean."""
    xp = namespace(rows)
    rows = xp.where(rows > 1, rows, np.nan)
    return hide_constants(squares / rows) / (rows - 1)  # XLA would square `rows`, and overflow.


def normal_reach(level: Array, error: Array) -> Array:
    return -special_functions(level).ndtri((1 - level) / 2).astype(error.dtype) * error


def _interval(examples: Examples, level: Array) -> Interval:
    auc, error = _auc_and_error(examples)
    reach = normal_reach(level, error)
    return Interval(estimate=auc, low=(auc - reach).clip(0, 1), high=(auc + reach).clip(0, 1))


def _logit_interval(examples: Examples, level: Array) -> Interval:
    auc, error = _auc_and_error(examples)
    xp, on = namespace(auc), special_functions(auc)
    reach = normal_reach(level, error) / xp.where(error > 0, auc * (1 - auc), 1)
    centre = on.logit(auc.clip(0, 1))
    return Interval(estimate=auc, low=on.expit(centre - reach), high=on.expit(centre + reach))


def _placements(examples: Examples) -> Array:
    ranking = Ranking.of(score_keys(examples), examples.positive)
    running = RunningCounts.of(*ranking.class_mass(examples.mass()))
    before, after = (jax.tree.map(as_float, running.at(end)) for end in tie_ends(ranking.keys))
    positives_above = ratio(before.tp + after.tp, 2 * after.positives)
    negatives_above = ratio(before.fp + after.fp, 2 * after.negatives)
    placed = namespace(examples).where(ranking.positive, 1 - negatives_above, positives_above)
    return nan_unless(unsort(placed, ranking.order), examples.valid)


def _deviations(examples: Examples, placements: Array) -> tuple[Array, Array]:
    """The mean placement, and deviations scaled so that their squares sum to its variance."""
    xp, mass, classes = namespace(examples), examples.mass(), []
    for rows in examples.positive, ~examples.positive:
        own = rows if mass is None else mass * rows.astype(mass.dtype)
        own = xp.broadcast_to(own.astype(placements.dtype), placements.shape)
        total = own.sum(axis=-1, keepdims=True)
        mean = ratio((own * placements).sum(axis=-1, keepdims=True), total)
        classes.append((placements - mean, own, total))
    if examples.groups is not None:
        return mean[..., 0], _of_groups(examples.groups, classes)
    hits, misses = (gaps * _of_mean(own, total) ** 0.5 for gaps, own, total in classes)
    return mean[..., 0], hits + misses


def _of_groups(groups: Array, classes: list[tuple]) -> Array:
    """Obuchowski's variance as a sum of squares, of each group's pull on the two class means."""
    xp, size = namespace(groups, classes), groups.shape[-1]
    pulls = [bincount(groups, gaps * ratio(own, total), size) for gaps, own, total in classes]
    present = [bincount(groups, own > 0, size) > 0 for _, own, _ in classes]

    def correction(held: Array) -> Array:
        count = as_float(held.sum(axis=-1, keepdims=True))
        return 1 + 1 / xp.where(count > 1, count - 1, np.nan)

    shared = correction(present[0] | present[1])
    own = (
        pull * (correction(held) - shared) ** 0.5 for pull, held in zip(pulls, present, strict=True)
    )
    return xp.concatenate([(pulls[0] + pulls[1]) * shared**0.5, *own], axis=-1)


def _compare(examples: Examples, others: Array, level: Array) -> Comparison:
    xp = namespace(examples, others)
    ours, others = xp.broadcast_arrays(_placements(examples), others)
    difference, deviations = _deviations(examples, ours - others)
    error = (deviations**2).sum(axis=-1) ** 0.5
    z, reach = (
        xp.where((difference == 0) & (error == 0), 0, ratio(difference, error)),
        normal_reach(level, error),
    )
    return Comparison(
        difference=difference,
        low=difference - reach,
        high=difference + reach,
        z=z[()],
        p_value=2 * special_functions(z).ndtr(-abs(z)),
    )


def _covariance(examples: Examples) -> Array:
    _, deviations = _deviations(examples, _placements(examples))
    with jax.default_matmul_precision("highest"):
        return deviations @ deviations.mT
