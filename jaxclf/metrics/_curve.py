"""The confusion counts at every threshold."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Real

from jaxclf._core.backend import is_float, namespace, on_mesh
from jaxclf._core.base import Array, PerExample
from jaxclf._core.inputs import Examples, check_examples, nan_unless
from jaxclf._core.order import Ranking, RunningCounts, score_keys, take
from jaxclf.metrics._confusion import Confusion, mark_invalid_counts


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Curve:
    """Falling `thresholds` of shape `(..., n + 1)`, and the `confusion` at each of them."""

    thresholds: Real[Array, "*batch n+1"]
    confusion: Confusion


@on_mesh
def confusion_curve(
    scores: PerExample,
    labels: PerExample,
    *,
    weights: PerExample | None = None,
    where: PerExample | None = None,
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
    scores, keys = examples.scores, score_keys(examples)
    lowest = -np.inf if is_float(scores) else np.iinfo(scores.dtype).min
    if mass is not None:
        counted = mass.astype(bool)
        scores = xp.where(counted, scores, lowest)
        keys = xp.where(counted, keys, np.iinfo(keys.dtype).min)
    ranking = Ranking.of(keys, examples.positive)
    hits, misses = ranking.class_mass(mass)
    above = RunningCounts.of(hits, misses).at(ranking.cuts)
    # Summed from the other end: the total less `above` would round small weights away.
    below = RunningCounts.of(hits[..., ::-1], misses[..., ::-1]).at(keys.shape[-1] - ranking.cuts)
    counts = Confusion(tp=above.tp, fp=above.fp, fn=below.tp, tn=below.fp)
    last = xp.full((*scores.shape[:-1], 1), lowest, scores.dtype)
    thresholds = take(xp.concatenate([take(scores, ranking.order), last], axis=-1), ranking.cuts)
    return Curve(
        thresholds=nan_unless(thresholds, examples.valid) if is_float(scores) else thresholds,
        confusion=mark_invalid_counts(counts, examples.valid),
    )
