"""Counts of right and wrong decisions, and every rate that follows from them."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Real

from jaxclf._core.backend import as_float, eager_on_host, is_float, namespace, on_mesh, ratio
from jaxclf._core.base import Array, ArrayLike, PerExample, Scalar, keeps_conventions
from jaxclf._core.faces import A_THRESHOLD
from jaxclf._core.inputs import (
    LAST,
    Examples,
    as_array,
    check_examples,
    check_option,
    nan_unless,
    paired,
    require,
)
from jaxclf._core.order import exceeds

_INVALID = -1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Confusion:
    """True and false positives and negatives. Add two with `+` to pool their batches.

    Counts are integers without weights, so they stay exact past 2^24, and floats with them. Rates
    are elementwise, and NaN where their denominator is 0. Integers have no NaN, so invalid traced
    input gives integer counts of -1; their rates are NaN, and `+` keeps them at -1.

    Attributes:
        tp: `(...)`, the positives that were called positive.
        fp: `(...)`, the negatives that were called positive.
        fn: `(...)`, the positives that were called negative.
        tn: `(...)`, the negatives that were called negative.

    >>> from jaxclf.metrics import Confusion
    >>> counts = Confusion(tp=6, fp=2, fn=4, tn=88)
    >>> print(counts.accuracy, counts.tpr, counts.ppv, counts.profit(tp=300, fp=-700))
    0.94 0.6 0.75 400.0
    """

    tp: Real[Array, "*batch"]
    fp: Real[Array, "*batch"]
    fn: Real[Array, "*batch"]
    tn: Real[Array, "*batch"]

    def __add__(self, other: "Confusion") -> "Confusion":
        """Pool the counts of two batches, outcome by outcome.

        Args:
            other: a `Confusion` whose counts have the same shape.

        Returns:
            A `Confusion` of the sums. An integer count that was invalid, or overflows, is -1.

        Raises:
            TypeError: if `other` is not a `Confusion`.

        >>> from jaxclf.metrics import Confusion
        >>> print((Confusion(tp=1, fp=0, fn=1, tn=2) + Confusion(tp=2, fp=1, fn=0, tn=1)).tpr)
        0.75
        """
        if not isinstance(other, Confusion):
            return NotImplemented
        return jax.tree.map(_add_counts, self, other)

    def __radd__(self, other: int) -> "Confusion":
        """Lets `sum` start from its 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    @property
    @eager_on_host
    def accuracy(self) -> Float[Array, "*batch"]:
        """The share of right decisions, `(tp + tn) / (tp + fp + fn + tn)`."""
        tp, fp, fn, tn = self._floats()
        return _share(tp + tn, fp + fn)

    @property
    @eager_on_host
    def error(self) -> Float[Array, "*batch"]:
        """The share of wrong decisions, `(fp + fn) / (tp + fp + fn + tn)`."""
        tp, fp, fn, tn = self._floats()
        return _share(fp + fn, tp + tn)

    @property
    @eager_on_host
    def tpr(self) -> Float[Array, "*batch"]:
        """The true positive rate (recall, or sensitivity), `tp / (tp + fn)`."""
        return _share(self.tp, self.fn)

    @property
    @eager_on_host
    def tnr(self) -> Float[Array, "*batch"]:
        """The true negative rate (specificity), `tn / (tn + fp)`."""
        return _share(self.tn, self.fp)

    @property
    @eager_on_host
    def fpr(self) -> Float[Array, "*batch"]:
        """The false positive rate, `fp / (fp + tn)`."""
        return _share(self.fp, self.tn)

    @property
    @eager_on_host
    def fnr(self) -> Float[Array, "*batch"]:
        """The false negative rate, `fn / (fn + tp)`."""
        return _share(self.fn, self.tp)

    @property
    @eager_on_host
    def ppv(self) -> Float[Array, "*batch"]:
        """The positive predictive value (precision), `tp / (tp + fp)`."""
        return _share(self.tp, self.fp)

    @property
    @eager_on_host
    def npv(self) -> Float[Array, "*batch"]:
        """The negative predictive value, `tn / (tn + fn)`."""
        return _share(self.tn, self.fn)

    @property
    @eager_on_host
    def lift(self) -> Float[Array, "*batch"]:
        """Precision over the share of positives among all rows. Calling at random gives 1."""
        tp, fp, fn, tn = self._floats()
        return ratio(_share(tp, fp), _share(tp + fn, fp + tn))

    @property
    @eager_on_host
    def f1(self) -> Float[Array, "*batch"]:
        """The harmonic mean of precision and recall, `2 tp / (2 tp + fp + fn)`."""
        tp, fp, fn, _ = self._floats()
        return _share(2 * tp, fp + fn)

    @property
    @eager_on_host
    def mcc(self) -> Float[Array, "*batch"]:
        """Matthews' correlation between decisions and labels, from -1 to 1.

        It is `(tp * tn - fp * fn) / sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))`.
        """
        counts = self._floats()
        tp, fp, fn, tn = (ratio(count, sum(counts)) for count in counts)
        of_calls, of_labels = (tp + fp) * (fn + tn), (tp + fn) * (fp + tn)
        # In this order, perfect decisions give exactly 1.
        return ratio(ratio(tp * tn - fp * fn, of_calls), ratio(of_labels, of_calls) ** 0.5)

    @property
    @eager_on_host
    def balanced_error(self) -> Float[Array, "*batch"]:
        """`(fnr + fpr) / 2`, which is 0.5 for every constant classifier."""
        return self.weighted_error(0.5)

    @eager_on_host
    def weighted_error(self, w: Scalar) -> Float[Array, "*batch"]:
        """The cost-weighted error, `w * fnr + (1 - w) * fpr`.

        Args:
            w: one number in [0, 1], the weight of the false negative rate.

        Returns:
            The error, in the shape of the counts; NaN without both classes.

        Raises:
            ValueError: if `w` is not one number in [0, 1]. Under `jit`, invalid values give NaN
                instead.

        >>> from jaxclf.metrics import Confusion
        >>> print(f"{Confusion(tp=6, fp=10, fn=4, tn=90).weighted_error(0.75):.3f}")
        0.325
        """
        w, valid = check_option("w", w, lambda w: (w >= 0) & (w <= 1), "in [0, 1]")
        return nan_unless(w * self.fnr + (1 - w) * self.fpr, valid)

    @eager_on_host
    def profit(
        self, *, tp: ArrayLike = 0, fp: ArrayLike = 0, fn: ArrayLike = 0, tn: ArrayLike = 0
    ) -> Float[Array, "*batch"]:
        """The total gain, which is the sum of each count times what one such outcome earns.

        Costs are negative gains. Each gain is a number, or an array that broadcasts against the
        counts.

        Args:
            tp: the gain from one true positive.
            fp: the gain from one false positive.
            fn: the gain from one false negative.
            tn: the gain from one true negative.

        Returns:
            The total, in the shape of the counts and gains; NaN where a count is invalid.

        Raises:
            ValueError: if the gains do not broadcast against the counts (in JAX, a `TypeError`).
                Their values are not checked.

        >>> from jaxclf.metrics import Confusion
        >>> print(Confusion(tp=6, fp=2, fn=4, tn=88).profit(tp=300, fp=-700))
        400.0
        """
        gains = zip(self._floats(), (tp, fp, fn, tn), strict=True)
        earned = [count * as_float(gain) for count, gain in gains]
        return sum(earned[1:], earned[0])

    @eager_on_host
    def net_benefit(self, probability: ArrayLike) -> Float[Array, "*batch"]:
        """The net benefit `(tp - fp * p / (1 - p)) / n`, for one who would act at a risk of p.

        Here n is the sum of the four counts. For a decision curve, pass one array of risks here and
        as `confusion`'s threshold.

        Args:
            probability: p, in [0, 1). It is a number, or an array that broadcasts against the
                counts.

        Returns:
            The benefit in true positives per row, in the shape of the counts and `probability`.

        Raises:
            ValueError: if `probability` is outside [0, 1). Under `jit`, invalid values give NaN
                instead.

        References:
            Vickers and Elkin (2006), "Decision curve analysis".

        >>> from jaxclf.metrics import Confusion
        >>> print(f"{Confusion(tp=6, fp=2, fn=4, tn=88).net_benefit(0.2):.3f}")
        0.055
        """
        p = as_float(as_array("probability", probability))
        valid = require((p >= 0) & (p < 1), lambda: f"`probability` must be in [0, 1), not {p}.")
        p = nan_unless(p, valid)
        xp = namespace(self, p)
        p, tp, fp, fn, tn = xp.broadcast_arrays(p, *self._floats())
        return ratio(tp - fp * p / (1 - p), tp + fp + fn + tn)

    def _floats(self) -> tuple[Array, ...]:
        return tuple(_count_as_float(count) for count in (self.tp, self.fp, self.fn, self.tn))


def _count_as_float(count: ArrayLike) -> Array:
    """A count as a float, with NaN for the mark of invalid input."""
    count = as_float(count)
    return namespace(count).where(count < 0, np.nan, count)


def _share(part: Array, rest: Array) -> Array:
    part = _count_as_float(part)
    return ratio(part, part + _count_as_float(rest))


@eager_on_host
def _add_counts(a: Array, b: Array) -> Array:
    xp = namespace(a, b)
    a, b = xp.asarray(a), xp.asarray(b)
    if is_float(a) or is_float(b):
        return _count_as_float(a) + _count_as_float(b)
    # A negative total is an overflow.
    return xp.where((a < 0) | (b < 0) | (a + b < 0), _INVALID, a + b)[()]


def mark_invalid_counts(counts: Confusion, valid: Any) -> Confusion:
    def mark(count: Array) -> Float[Array, "*batch"]:
        marked = nan_unless(as_float(count), valid)
        return marked if is_float(count) else namespace(marked).where(marked >= 0, count, _INVALID)

    return counts if valid is True else jax.tree.map(mark, counts)


@keeps_conventions
@paired
@on_mesh
def confusion(
    scores: PerExample,
    labels: PerExample,
    *,
    threshold: ArrayLike,
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Confusion:
    """Count the outcomes of calling `scores > threshold` positive.

    Args:
        scores: `(..., n)`, any real numbers.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        threshold: a number on the scale of the scores, or an array that broadcasts against their
            leading axes. As in NumPy, a Python float is first rounded to the scores' float type,
            if that is float32 or wider.
        axis: the examples' axis. With `(n, labels)` arrays, 0 gives a value for each label. None
            pools all axes.
        weights: `(..., n)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        A `Confusion` with counts of shape `(...)`.

    Raises:
        ValueError: if `threshold` is NaN, the shapes do not match, a score is NaN, a label is not
            binary, or a weight is negative or not finite. Under `jit`, invalid values give counts
            of -1 (NaN with weights) and NaN rates instead.

    >>> from jaxclf.metrics import confusion
    >>> counts = confusion([0.1, 0.6, 0.4, 0.9], [0, 0, 1, 1], threshold=0.3)
    >>> print(counts.tp, counts.fp, counts.fn, counts.tn, counts.f1)
    2 1 0 1 0.8
    """
    cut = as_array("threshold", threshold)
    examples = check_examples(scores, labels, weights, where, axis=axis, batch=cut.shape)
    is_python_number = type(threshold) is float or getattr(threshold, "weak_type", False)
    if is_python_number and is_float(examples.scores):
        with np.errstate(over="ignore"):
            cut = cut.astype(namespace(cut).result_type(examples.scores.dtype))
    cut = namespace(cut).broadcast_to(cut, examples.scores.shape[:-1])
    message = f"`threshold` must be {A_THRESHOLD}, not nan."
    examples = examples.also_valid(require(cut == cut, message))
    return examples.evaluate(_count, exceeds(examples.scores, cut[..., None]))


def _count(examples: Examples, called: Array) -> Confusion:
    xp, mass, positive = namespace(examples), examples.mass(), examples.positive

    def total(rows: Array) -> Float[Array, "*batch"]:
        return (rows if mass is None else xp.where(rows, mass, xp.zeros_like(mass))).sum(axis=-1)

    counts = Confusion(
        tp=total(called & positive),
        fp=total(called & ~positive),
        fn=total(~called & positive),
        tn=total(~called & ~positive),
    )
    return mark_invalid_counts(counts, examples.valid)
