"""Scores by class in fixed memory, for an AUC over more rows than can be kept."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np

from jaxclf._core.backend import (
    as_float,
    bincount,
    default_float,
    is_float,
    namespace,
    on_mesh,
    ratio,
    to_device,
)
from jaxclf._core.base import Array, Interval, PerExample, keeps_conventions
from jaxclf._core.inputs import (
    LAST,
    Examples,
    as_array,
    check_count,
    check_examples,
    nan_unless,
    paired,
    refuse_beyond_jax,
)
from jaxclf._core.order import order_keys, running_total

_CARRY = 4096
_MANTISSA = 23
_NEAREST_TO_ONE = 2.0**-25


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class ScoreHistogram:
    """The weight of each class in each bin of scores, as `score_histogram` returns it.

    Add two with `+`, or across devices with `psum`. Read `counts`, because the fields are private.
    They split each count so that two float32 count exactly up to 2^36 rows a bin.

    Attributes:
        coarse: `(..., 2, bins)`, the whole multiples of 4,096 in each count.
        fine: `(..., 2, bins)`, the rest.

    >>> from jaxclf.metrics import score_histogram
    >>> print(score_histogram([0.1, 0.6, 0.4], [0, 0, 1]).counts.sum(axis=-1))
    [2. 1.]
    """

    coarse: Array
    fine: Array

    def __add__(self, other: "ScoreHistogram") -> "ScoreHistogram":
        """Pool the histograms of two batches, bin by bin.

        Args:
            other: a `ScoreHistogram` with the same `bits` and leading axes.

        Returns:
            The `ScoreHistogram` of both batches.

        Raises:
            ValueError: if the shapes differ.

        >>> from jaxclf.metrics import score_histogram
        >>> total = score_histogram([0.1, 0.6], [0, 0]) + score_histogram([0.4], [1])
        >>> print(total.counts.sum(axis=-1))
        [2. 1.]
        """
        if not isinstance(other, ScoreHistogram):
            return NotImplemented
        if self.fine.shape != other.fine.shape:
            raise ValueError(
                f"Histograms of shapes {self.fine.shape} and {other.fine.shape} cannot be added. "
                "Give them the same `bits` and leading axes."
            )
        carried = _split(self.fine + other.fine)
        return dataclasses.replace(carried, coarse=self.coarse + other.coarse + carried.coarse)

    def __radd__(self, other: int) -> "ScoreHistogram":
        """Lets `sum` start from its 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    @property
    def counts(self) -> Array:
        """The weights `(..., 2, bins)`, negatives first; in float64 if they are in host memory."""
        return as_float(as_array("coarse", self.coarse)) + as_float(as_array("fine", self.fine))

    @on_mesh
    def roc_auc(self) -> Interval:
        """Bounds that are certain to hold the exact AUC, and their midpoint as the estimate.

        They count the pairs that share a bin as all wrong and as all right.

        Returns:
            An `Interval` with fields of shape `(...)`; NaN without both classes.

        >>> from jaxclf.metrics import score_histogram
        >>> auc = score_histogram([0.5, 0.9, 0.5], [0, 1, 1]).roc_auc()
        >>> print(f"{auc.low:.2f} {auc.estimate:.2f} {auc.high:.2f}")
        0.50 0.75 1.00
        """
        counts = self.counts
        shares = ratio(counts, counts.sum(axis=-1, keepdims=True))
        negatives, positives = shares[..., 0, :], shares[..., 1, :]
        right = (positives * running_total(negatives)[..., :-1]).sum(axis=-1)
        open_ = (positives * negatives).sum(axis=-1)
        wrong = (negatives * running_total(positives)[..., :-1]).sum(axis=-1)
        pairs = right + open_ + wrong  # 1 but for rounding, which a perfect ranking must not show.
        return self._bounds(ratio(right, pairs), ratio(right + open_, pairs))

    @on_mesh
    def average_precision(self) -> Interval:
        """Bounds that are certain to hold the exact average precision, and their midpoint.

        At best a bin's positives tie, ahead of its negatives. At worst they follow, one by one.

        Returns:
            An `Interval` with fields of shape `(...)`; NaN without positives.

        >>> from jaxclf.metrics import score_histogram
        >>> print(f"{score_histogram([0.9, 0.8, 0.7], [1, 0, 1]).average_precision().high:.3f}")
        0.833
        """
        counts = self.counts[..., ::-1]
        xp = namespace(counts)
        counts = ratio(counts, counts[..., 1:, :].sum(axis=-1, keepdims=True))
        negatives, positives = counts[..., 0, :], counts[..., 1, :]
        hits, misses = running_total(positives), running_total(negatives)

        def over(part: Array, whole: Array) -> Array:
            return ratio(part, xp.where(whole > 0, whole, 1))

        with np.errstate(invalid="ignore"):
            best = positives * over(hits[..., 1:], hits[..., 1:] + misses[..., :-1])
            ahead = hits[..., :-1] + misses[..., 1:]
            worst = positives - misses[..., 1:] * xp.log1p(over(positives, ahead))
        total = positives.sum(axis=-1)
        return self._bounds(ratio(worst.sum(axis=-1), total), ratio(best.sum(axis=-1), total))

    def _bounds(self, low: Array, high: Array) -> Interval:
        rounding = 16 * np.finfo(np.float32).eps.item()
        bounds = Interval(
            estimate=(low + high) / 2,
            low=(low - rounding).clip(0, 1),
            high=(high + rounding).clip(0, 1),
        )
        return to_device(bounds) if isinstance(self.fine, jax.Array) else bounds


@keeps_conventions
@paired
@on_mesh
def score_histogram(
    scores: PerExample,
    labels: PerExample,
    *,
    bits: int = 10,
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> ScoreHistogram:
    """Bin a batch of scores by class, for an AUC over more rows than memory can hold.

    The bins cover every float, so they need no range. They narrow towards 0 as floats do, and
    towards 1 from below, for probabilities.

    On standard normal scores the AUC's bounds are 0.0001 apart. They widen when scores crowd
    together far from 0: to 0.004, for a mean of -4.5 and a deviation of 0.3. In that case centre
    the scores, or raise `bits`. The result has a fixed size, so a loop can update it under `jit`.

    Args:
        scores: `(..., n)`, any real numbers, higher for likelier positives.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        bits: from 6 to 16. A doubling of the score between 1/16 and 64 has `2**bits` bins, and
            others fewer. One more bit halves the gap between the AUC's bounds, and doubles the
            memory.
        axis: the examples' axis. With `(n, labels)` arrays, 0 gives a value for each label. None
            pools all axes.
        weights: `(..., n)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        A `ScoreHistogram`, to add to those of other batches. No rows give an empty one.

    Raises:
        ValueError: if `bits` is out of range, the shapes do not match, a score is NaN, a label is
            not binary, or a weight is negative or not finite. Under `jit`, invalid values give NaN
            instead.

    >>> from jaxclf.metrics import score_histogram
    >>> total = score_histogram([0.1, 0.6], [0, 0]) + score_histogram([0.4, 0.9], [1, 1])
    >>> auc = total.roc_auc()
    >>> print(f"{auc.low:.4f} {auc.high:.4f}")
    0.7500 0.7500
    """
    bits = check_count("bits", bits, least=6, most=16)
    examples = check_examples(scores, labels, weights, where, axis=axis)
    refuse_beyond_jax(examples.weights)
    return examples.evaluate(_histogram_with(bits))


@functools.cache
def _histogram_with(bits: int) -> Callable[[Examples], ScoreHistogram]:
    exponents = np.arange(256) - 127
    usual, near = (exponents >= -4) & (exponents < 6), abs(exponents) <= 24
    kept = np.where(usual, bits, np.where(near, bits - 3, bits - 6)).astype(np.int32)
    starts = (np.cumsum(2**kept) - 2**kept).astype(np.int32)

    def signed_bin(values: Array) -> Array:
        xp, keys = namespace(values), order_keys(values)
        exponent, mantissa = xp.abs(keys) >> _MANTISSA, xp.abs(keys) & (2**_MANTISSA - 1)
        within = mantissa >> (_MANTISSA - xp.asarray(kept)[exponent])
        return xp.sign(keys) * (xp.asarray(starts)[exponent] + within)

    def place(scores: Array) -> Array:
        """Both terms rise with the score, so their sum does."""
        return signed_bin(scores) + signed_bin((scores - 1).clip(-0.5, -_NEAREST_TO_ONE))

    first, last = place(np.array([-np.inf, np.inf], np.float32)).tolist()
    size = last - first + 1

    def histogram(examples: Examples) -> ScoreHistogram:
        xp, mass = namespace(examples), examples.mass()
        with np.errstate(over="ignore"):
            scores = examples.fill_masked(examples.scores, 0).astype(np.float32)
        bins = place(scores) - first + xp.where(examples.positive, size, 0).astype(np.int32)
        counts = bincount(bins, xp.ones(bins.shape, bool) if mass is None else mass, 2 * size)
        parts = _split(counts.reshape(*counts.shape[:-1], 2, size))
        return jax.tree.map(lambda part: nan_unless(part, examples.valid), parts)

    return histogram


def _split(counts: Array) -> ScoreHistogram:
    whole = namespace(counts).floor(counts / _CARRY) if is_float(counts) else counts // _CARRY
    coarse, dtype = whole * _CARRY, default_float()
    return ScoreHistogram(coarse=coarse.astype(dtype), fine=(counts - coarse).astype(dtype))
