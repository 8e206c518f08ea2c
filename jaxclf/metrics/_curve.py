"""The confusion counts at every threshold."""

import dataclasses

import jax
import numpy as np

from jaxclf._core import (
    Array,
    ArrayLike,
    Examples,
    check_examples,
    class_mass,
    cuts,
    is_float,
    namespace,
    on_mesh,
    poison,
    running_total,
    sort_by_key,
    take,
)
from jaxclf.metrics._confusion import Confusion, poison_counts


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Curve:
    """Falling `thresholds` of shape `(..., n + 1)`, and the `confusion` at each of them."""

    thresholds: Array
    confusion: Confusion


@on_mesh
def confusion_curve(
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Curve:
    """The `confusion` at every threshold, and so the ROC, precision-recall and any other curve.

    The arguments are those of `roc_auc`. There are always n + 1 points: the first calls nothing
    positive and the last everything. Tied, masked and zero-weight rows repeat the point before.

    Each threshold is the highest score that its point calls negative, and the last is -inf (for
    integer thresholds, the lowest of their type). Passed to `confusion`, each gives its point's
    counts, but for the last where a score is itself that low, because no threshold is lower.

    >>> from jaxclf.metrics import confusion_curve
    >>> curve = confusion_curve([0.1, 0.6, 0.4, 0.9], [0, 0, 1, 1])
    >>> print(curve.thresholds, curve.confusion.fpr, curve.confusion.tpr, sep="\\n")
    [ 0.9  0.6  0.4  0.1 -inf]
    [0.  0.  0.5 0.5 1. ]
    [0.  0.5 0.5 1.  1. ]
    """
    return check_examples(scores, labels, weights, where).evaluate(curve_of)


def curve_of(examples: Examples) -> Curve:
    xp, mass = namespace(examples), examples.mass()
    scores, keys = examples.scores, examples.keys()
    lowest = -np.inf if is_float(scores) else np.iinfo(scores.dtype).min
    if mass is not None:
        counted = mass.astype(bool)
        scores = xp.where(counted, scores, lowest)
        keys = xp.where(counted, keys, np.iinfo(keys.dtype).min)
    keys, order = sort_by_key(~keys)
    at = cuts(keys)
    positives, negatives = class_mass(examples, order)

    def above(values: Array) -> Array:
        return take(running_total(values), at)

    def below(values: Array) -> Array:
        # Summed from the other end: the total less `above` would round small weights away.
        return take(running_total(values[..., ::-1])[..., ::-1], at)

    counts = Confusion(
        tp=above(positives), fp=above(negatives), fn=below(positives), tn=below(negatives)
    )
    last = xp.full((*scores.shape[:-1], 1), lowest, scores.dtype)
    thresholds = take(xp.concatenate([take(scores, order), last], axis=-1), at)
    return Curve(
        thresholds=poison(thresholds, examples.valid) if is_float(scores) else thresholds,
        confusion=poison_counts(counts, examples.valid),
    )
