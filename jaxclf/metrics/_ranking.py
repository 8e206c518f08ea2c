"""How well scores rank positives above negatives, over all thresholds."""

from collections.abc import Callable
from typing import Any

from jaxtyping import Float

from jaxclf._core.backend import as_float, namespace, on_mesh, ratio
from jaxclf._core.base import Array, PerExample, Scalar, keeps_conventions
from jaxclf._core.inputs import LAST, Examples, check_examples, check_option, nan_unless, paired
from jaxclf._core.order import Counts, curve_pieces


@keeps_conventions
@paired
@on_mesh
def roc_auc(
    scores: PerExample,
    labels: PerExample,
    *,
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Float[Array, "*batch"]:
    """The area under the ROC curve: `P(positive's score > negative's) + P(they tie) / 2`.

    Args:
        scores: `(..., n)`, any real numbers. Only their order matters.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        axis: the examples' axis. With `(n, labels)` arrays, 0 gives a value for each label. None
            pools all axes.
        weights: `(..., n)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        Shape `(...)`; NaN without both classes.

    Raises:
        ValueError: if the shapes do not match, a score is NaN, a label is not binary, or a weight
            is negative or not finite. Under `jit`, invalid values give NaN instead.

    References:
        Hanley and McNeil (1982), "The meaning and use of the area under a receiver operating
        characteristic (ROC) curve".

    >>> from jaxclf.metrics import roc_auc
    >>> print(roc_auc([0.5, 0.9, 0.5], [0, 1, 1]))
    0.75
    """
    return check_examples(scores, labels, weights, where, axis=axis).evaluate_mean(
        _roc_auc, by_class=True
    )


@keeps_conventions
@paired
@on_mesh
def pairwise_disagreement(
    scores: PerExample,
    labels: PerExample,
    *,
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Float[Array, "*batch"]:
    """The share of (positive, negative) pairs in the wrong order, a tie counting one half.

    This is `1 - roc_auc`, but keeps its precision near 0.

    Args:
        scores: `(..., n)`, any real numbers, higher for likelier positives.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        axis: the examples' axis. With `(n, labels)` arrays, 0 gives a value for each label. None
            pools all axes.
        weights: `(..., n)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        Shape `(...)`, from 0 for a perfect ranking to 1; NaN without both classes.

    Raises:
        ValueError: if the shapes do not match, a score is NaN, a label is not binary, or a weight
            is negative or not finite. Under `jit`, invalid values give NaN instead.

    >>> from jaxclf.metrics import pairwise_disagreement
    >>> print(pairwise_disagreement([0.5, 0.9, 0.5], [0, 1, 1]))
    0.25
    """
    return check_examples(scores, labels, weights, where, axis=axis).evaluate_mean(
        _disagreement, by_class=True
    )


@keeps_conventions
@paired
@on_mesh
def partial_auc(
    scores: PerExample,
    labels: PerExample,
    *,
    max_fpr: Scalar,
    mcclish: bool = False,
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Float[Array, "*batch"]:
    """The area under the ROC curve from a false positive rate of 0 to `max_fpr`.

    With `mcclish`, an area A becomes `(1 + (A - c) / (max_fpr - c)) / 2`, where
    `c = max_fpr**2 / 2` is the area that chance gives.

    Args:
        scores: `(..., n)`, any real numbers, higher for likelier positives.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        max_fpr: a number in (0, 1]. The area is at most this.
        mcclish: rescale so that chance gives 0.5 and a perfect ranking 1, as scikit-learn does.
        axis: the examples' axis. With `(n, labels)` arrays, 0 gives a value for each label. None
            pools all axes.
        weights: `(..., n)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        Shape `(...)`; NaN without both classes.

    Raises:
        ValueError: if `max_fpr` is outside (0, 1], the shapes do not match, a score is NaN, a label
            is not binary, or a weight is negative or not finite. Under `jit`, invalid values give
            NaN instead.

    References:
        McClish (1989), "Analyzing a portion of the ROC curve".

    >>> from jaxclf.metrics import partial_auc
    >>> print(partial_auc([0.4, 0.3, 0.2, 0.1], [1, 0, 1, 0], max_fpr=0.2))
    0.1
    """
    max_fpr, valid = check_option("max_fpr", max_fpr, lambda f: (f > 0) & (f <= 1), "in (0, 1]")
    examples = check_examples(scores, labels, weights, where, axis=axis).also_valid(valid)
    return examples.evaluate_mean(_mcclish_auc if mcclish else _partial_auc, max_fpr, by_class=True)


@keeps_conventions
@paired
@on_mesh
def average_precision(
    scores: PerExample,
    labels: PerExample,
    *,
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Float[Array, "*batch"]:
    """The mean, over positives, of the precision among the rows that score at least as high.

    That is `sum((recall[k] - recall[k - 1]) * precision[k])` over the distinct thresholds k.
    Nothing is interpolated.

    Args:
        scores: `(..., n)`, any real numbers, higher for likelier positives.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        axis: the examples' axis. With `(n, labels)` arrays, 0 gives a value for each label. None
            pools all axes.
        weights: `(..., n)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        Shape `(...)`; NaN without positives.

    Raises:
        ValueError: if the shapes do not match, a score is NaN, a label is not binary, or a weight
            is negative or not finite. Under `jit`, invalid values give NaN instead.

    >>> from jaxclf.metrics import average_precision
    >>> print(average_precision([0.9, 0.8, 0.7, 0.6], [1, 0, 0, 1]))
    0.75
    """
    return check_examples(scores, labels, weights, where, axis=axis).evaluate_mean(
        _average_precision
    )


def _steps(counts: Array) -> Array:
    return counts[..., 1:] - counts[..., :-1]


def _mean_along_curve(
    examples: Examples, measure: Callable[[Counts], tuple[Array, Array]]
) -> Array:
    """The weighted mean over the curve's steps, where `measure` gives their values and weights."""
    total: Any = 0
    weight: Any = 0
    for piece in curve_pieces(examples):
        values, weights = map(as_float, measure(piece))
        total, weight = total + (values * weights).sum(axis=-1), weight + weights.sum(axis=-1)
    return nan_unless(ratio(total, weight), examples.valid)


def _midpoints(counts: Array, total: Array) -> Array:
    counts = as_float(counts)
    return ratio(counts[..., 1:] + counts[..., :-1], 2 * as_float(total))


def _roc_auc(examples: Examples) -> Array:
    return _mean_along_curve(examples, lambda s: (_midpoints(s.tp, s.positives), _steps(s.fp)))


def _disagreement(examples: Examples) -> Array:
    return _mean_along_curve(examples, lambda s: (_midpoints(s.fp, s.negatives), _steps(s.tp)))


def _partial_auc(examples: Examples, max_fpr: Array) -> Array:
    xp = namespace(examples)

    def heights(piece: Counts) -> tuple[Array, Array]:
        tpr, fpr = ratio(piece.tp, piece.positives), ratio(piece.fp, piece.negatives)
        width, kept = _steps(fpr), _steps(xp.minimum(fpr, max_fpr))
        return tpr[..., :-1] + _steps(tpr) * ratio(kept, xp.where(width > 0, width, 1)) / 2, kept

    return max_fpr * _mean_along_curve(examples, heights)


def _mcclish_auc(examples: Examples, max_fpr: Array) -> Array:
    chance = max_fpr**2 / 2
    return (1 + ratio(_partial_auc(examples, max_fpr) - chance, max_fpr - chance)) / 2


def _average_precision(examples: Examples) -> Array:
    def precisions(piece: Counts) -> tuple[Array, Array]:
        called = (piece.tp + piece.fp)[..., 1:]
        called = namespace(called).where(called > 0, called, 1)
        return ratio(piece.tp[..., 1:], called), _steps(piece.tp)

    return _mean_along_curve(examples, precisions)
