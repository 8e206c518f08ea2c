"""The confusion counts at every threshold."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Real

from jaxclf._core.backend import (
    as_float,
    eager_on_host,
    is_float,
    is_traced,
    namespace,
    on_mesh,
    ratio,
)
from jaxclf._core.base import Array, ArrayLike, PerExample, keeps_conventions
from jaxclf._core.inputs import (
    LAST,
    Examples,
    as_array,
    check_examples,
    nan_unless,
    paired,
    require,
)
from jaxclf._core.order import Ranking, RunningCounts, score_keys, take
from jaxclf.metrics._confusion import Confusion, mark_invalid_counts


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Curve:
    """The confusion counts at every threshold, as `confusion_curve` returns them.

    Attributes:
        thresholds: `(..., n + 1)`, falling. Each point calls `scores > threshold` positive.
        confusion: a `Confusion` with counts of shape `(..., n + 1)`, one for each threshold.

    >>> from jaxclf.metrics import confusion_curve
    >>> curve = confusion_curve([0.1, 0.6, 0.4, 0.9], [0, 0, 1, 1])
    >>> print(curve.confusion.tp, curve.ks, curve.equal_error_rate)
    [0 1 1 2 2] 0.5 0.5
    """

    thresholds: Real[Array, "*batch n+1"]
    confusion: Confusion

    def at(
        self,
        *,
        fpr: ArrayLike | None = None,
        tpr: ArrayLike | None = None,
        top: ArrayLike | None = None,
    ) -> Confusion:
        """The counts at one operating point, on the straight line between the curve's corners.

        Those are the expected counts if tied scores are ordered at random. Give one option: a
        number, or an array that broadcasts against the curve's leading axes.

        Args:
            fpr: a false positive rate in [0, 1]. Of the points that have it, the one with the
                most true positives is taken. 95% specificity is `fpr=0.05`.
            tpr: a recall in [0, 1], reached with the fewest false positives.
            top: how many rows to call positive, by weight; or if below 1, which share of them.

        Returns:
            A `Confusion` of floats. It is NaN if the rate is undefined, or there are too few rows.

        Raises:
            ValueError: unless exactly one option is given and lies in its range, or if `top` is
                more than the rows. Under `jit`, invalid values give NaN instead.

        >>> from jaxclf.metrics import confusion_curve
        >>> curve = confusion_curve([0.9, 0.6, 0.6, 0.1], [1, 1, 0, 0])
        >>> print(curve.at(fpr=0.25).tpr, curve.at(top=2).ppv, curve.at(top=0.25).lift)
        0.75 0.75 2.0
        """
        given = {k: v for k, v in {"fpr": fpr, "tpr": tpr, "top": top}.items() if v is not None}
        if len(given) != 1:
            raise ValueError(f"Give one of `fpr`, `tpr` and `top`, not {list(given) or 'none'}.")
        ((name, value),) = given.items()
        target = as_array(name, value)
        most, limits = (np.inf, "not be negative") if name == "top" else (1, "lie in [0, 1]")
        valid = require((target >= 0) & (target <= most), f"`{name}` must {limits}.")
        return _OPERATING_POINTS[name](self.confusion, nan_unless(target * 1.0, valid))

    @property
    @eager_on_host
    def ks(self) -> Float[Array, "*batch"]:
        """Kolmogorov and Smirnov's statistic between the classes, the largest `|tpr - fpr|`."""
        gaps: Any = self.confusion.tpr - self.confusion.fpr
        return abs(gaps).max(axis=-1)

    @property
    @eager_on_host
    def equal_error_rate(self) -> Float[Array, "*batch"]:
        """The false positive rate where it equals the false negative rate, between corners."""
        counts = self.confusion
        return _interpolate(counts, counts.tpr + counts.fpr, np.ones((), np.float32), 0).fpr[()]


def _interpolate(counts: Confusion, along: Array, target: Array, nudge: float) -> Confusion:
    """The counts where the rising `along` reaches `target`.

    Where it is level, a `nudge` above 0 takes the last such point, and one below 0 the first.
    """
    xp = namespace(counts, along, target)
    shape = (*np.broadcast_shapes(along.shape[:-1], target.shape), along.shape[-1])
    along, target = (
        xp.broadcast_to(along, shape),
        xp.broadcast_to(as_float(target), shape[:-1])[..., None],
    )
    nudged = target * (1 + nudge)
    passed = (along <= nudged if nudge > 0 else along < nudged).sum(axis=-1, keepdims=True)
    ends = (passed - 1).clip(0), passed.clip(max=shape[-1] - 1)
    low, high = (take(along, end) for end in ends)
    share = ratio(target - low, xp.where(high > low, high - low, 1)).clip(0, 1)
    share = xp.where(target * (1 - abs(nudge)) <= along[..., -1:], share, np.nan)

    def between(count: Array) -> Array:
        before, after = (as_float(take(xp.broadcast_to(count, shape), end)) for end in ends)
        return (before + share * (after - before))[..., 0][()]

    return jax.tree.map(between, counts)


def _rounding(*arrays: Array) -> float:
    """So that a rate such as 0.29 falls on its corner, whichever way it was rounded."""
    return 2 * max(float(jnp.finfo(array.dtype).eps) for array in arrays if is_float(array))


@eager_on_host
def _at_fpr(counts: Confusion, target: Array) -> Confusion:
    return _interpolate(counts, along := counts.fpr, target, _rounding(along, target, counts.fp))


@eager_on_host
def _at_tpr(counts: Confusion, target: Array) -> Confusion:
    return _interpolate(counts, along := counts.tpr, target, -_rounding(along, target, counts.tp))


@eager_on_host
def _at_top(counts: Confusion, top: Array) -> Confusion:
    xp, along = namespace(counts, top), counts.profit(tp=1, fp=1)
    rows, top = xp.broadcast_arrays(along[..., -1], as_float(top))
    top = xp.where(top < 1, top * rows, top)
    if not is_traced(top) and (top > rows * (1 + 1e-6)).all():
        raise ValueError(f"`top` is {top.min():g}, but there are only {rows.max():g} rows.")
    return _interpolate(counts, along, top, -_rounding(along, top, counts.tp))


_OPERATING_POINTS = {"fpr": _at_fpr, "tpr": _at_tpr, "top": _at_top}


@keeps_conventions
@paired
@on_mesh
def confusion_curve(
    scores: PerExample,
    labels: PerExample,
    *,
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Curve:
    """The `confusion` at every threshold, and so the ROC, precision-recall and any other curve.

    There are always n + 1 points: the first calls nothing positive and the last everything. Tied,
    masked and zero-weight rows repeat the point before.

    Each threshold is the highest score that its point calls negative, and the last is -inf (for
    integer thresholds, the lowest of their type). Passed to `confusion`, each gives its point's
    counts, but for the last where a score is itself that low, because no threshold is lower.

    Args:
        scores: `(..., n)`, any real numbers, higher for likelier positives.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        axis: the examples' axis. With `(n, labels)` arrays, 0 gives a value for each label. None
            pools all axes.
        weights: `(..., n)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        A `Curve`, whose `thresholds` and `confusion` counts have shape `(..., n + 1)`.

    Raises:
        ValueError: if the shapes do not match, a score is NaN, a label is not binary, or a weight
            is negative or not finite. Under `jit`, invalid values give counts of -1 (NaN with
            weights) and NaN rates instead.

    >>> from jaxclf.metrics import confusion_curve
    >>> curve = confusion_curve([0.1, 0.6, 0.4, 0.9], [0, 0, 1, 1])
    >>> print(curve.thresholds, curve.confusion.fpr, curve.confusion.tpr, sep="\\n")
    [ 0.9  0.6  0.4  0.1 -inf]
    [0.  0.  0.5 0.5 1. ]
    [0.  0.5 0.5 1.  1. ]
    """
    return check_examples(scores, labels, weights, where, axis=axis).evaluate(curve_of)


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
    if is_float(scores) and examples.valid is not True:  # A product would flush subnormals to 0.
        thresholds = xp.where(examples.valid[..., None], thresholds, np.nan)
    return Curve(thresholds=thresholds, confusion=mark_invalid_counts(counts, examples.valid))
