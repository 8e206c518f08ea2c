"""How well scores rank positives above negatives, over all thresholds."""

import numpy as np

from jaxclf._core import (
    Array,
    ArrayLike,
    Examples,
    as_float,
    check_examples,
    check_option,
    counts_above,
    namespace,
    poison,
    ratio,
)


def roc_auc(
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The area under the ROC curve: `P(positive's score > negative's) + P(they tie) / 2`.

    Args:
        scores: `(..., n)`, any real numbers. Only their order matters.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        weights: `(..., n)`. Weight 2 equals a repeated row.
        where: `(..., n)`, True for the rows to keep.

    Returns:
        Shape `(...)`; NaN without both classes.

    >>> from jaxclf.metrics import roc_auc
    >>> print(roc_auc([0.5, 0.9, 0.5], [0, 1, 1]))
    0.75
    """
    return check_examples(scores, labels, weights, where).evaluate(_roc_auc)


def pairwise_disagreement(
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The share of (positive, negative) pairs in the wrong order, a tie counting one half.

    This is `1 - roc_auc`, with the same arguments, but keeps its precision near 0.

    >>> from jaxclf.metrics import pairwise_disagreement
    >>> print(pairwise_disagreement([0.5, 0.9, 0.5], [0, 1, 1]))
    0.25
    """
    return check_examples(scores, labels, weights, where).evaluate(_disagreement)


def partial_auc(
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    max_fpr: ArrayLike,
    mcclish: bool = False,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The area under the ROC curve from a false positive rate of 0 to `max_fpr`.

    Args:
        scores, labels, weights, where: as for `roc_auc`.
        max_fpr: a number in (0, 1]. The area is at most this.
        mcclish: rescale so that chance gives 0.5 and a perfect ranking 1, as scikit-learn does.

    >>> from jaxclf.metrics import partial_auc
    >>> print(partial_auc([0.4, 0.3, 0.2, 0.1], [1, 0, 1, 0], max_fpr=0.2))
    0.1
    """
    max_fpr, valid = check_option("max_fpr", max_fpr, lambda f: (f > 0) & (f <= 1), "in (0, 1]")
    examples = check_examples(scores, labels, weights, where).also_valid(valid)
    return examples.evaluate(_mcclish_auc if mcclish else _partial_auc, max_fpr)


def average_precision(
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The mean, over positives, of the precision among the rows that score at least as high.

    The arguments are those of `roc_auc`. Nothing is interpolated. NaN without positives.

    >>> from jaxclf.metrics import average_precision
    >>> print(average_precision([0.9, 0.8, 0.7, 0.6], [1, 0, 0, 1]))
    0.75
    """
    return check_examples(scores, labels, weights, where).evaluate(_average_precision)


def _steps(counts: Array) -> Array:
    return counts[..., 1:] - counts[..., :-1]


def _mean_by_step(values: Array, counts: Array) -> Array:
    """The mean of `values`, weighted by how far `counts` rise at each. Overwrites host `values`."""
    steps = _steps(counts)
    values *= steps if isinstance(steps, np.ndarray) else as_float(steps)
    return ratio(values.sum(axis=-1), steps.sum(axis=-1))


def _area(x: Array, y: Array) -> Array:
    """The trapezoid area under running counts, with each axis scaled to end at 1."""
    y = ratio(y, y[..., -1:])
    return _mean_by_step(y[..., 1:] + y[..., :-1], x) / 2


def _roc_auc(examples: Examples) -> Array:
    tp, fp = counts_above(examples)
    return poison(_area(fp, tp), examples.valid)


def _disagreement(examples: Examples) -> Array:
    tp, fp = counts_above(examples)
    return poison(_area(tp, fp), examples.valid)


def _partial_auc(examples: Examples, max_fpr: Array) -> Array:
    xp = namespace(examples)
    tpr, fpr = (ratio(count, count[..., -1:]) for count in counts_above(examples))
    width, kept = _steps(fpr), _steps(xp.minimum(fpr, max_fpr))
    height = tpr[..., :-1] + _steps(tpr) * kept / xp.where(width > 0, width, 1) / 2
    undefined = 0 * tpr[..., -1]
    return poison((kept * height).sum(axis=-1) + undefined, examples.valid)


def _mcclish_auc(examples: Examples, max_fpr: Array) -> Array:
    chance = max_fpr**2 / 2
    return (1 + (_partial_auc(examples, max_fpr) - chance) / (max_fpr - chance)) / 2


def _average_precision(examples: Examples) -> Array:
    tp, fp = counts_above(examples)
    called = (tp + fp)[..., 1:]
    precision = ratio(tp[..., 1:], namespace(examples).where(called > 0, called, 1))
    return poison(_mean_by_step(precision, tp), examples.valid)
