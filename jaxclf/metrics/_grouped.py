"""The AUC within groups, such as the results of one query."""

import functools
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import as_float, is_float, namespace, on_mesh, ratio
from jaxclf._core.base import Array, Ids, PerExample, keeps_conventions
from jaxclf._core.inputs import LAST, Examples, check_choice, check_examples, nan_unless, paired
from jaxclf._core.order import (
    Segments,
    by_class,
    changes,
    group_codes,
    score_keys,
    sort_within_groups,
    take,
)

_WEIGHTINGS = "rows", "groups", "pairs"


@keeps_conventions
@paired
@on_mesh
def grouped_auc(
    scores: PerExample,
    labels: PerExample,
    *,
    groups: Ids,
    weighting: str = "rows",
    axis: int | None = LAST,
    weights: PerExample | None = None,
    where: PerExample | None = None,
) -> Float[Array, "*batch"]:
    """The weighted mean of each group's ROC AUC, `sum(w[g] * auc[g]) / sum(w[g])`.

    Groups that lack a class are left out. It costs a sort, however many groups there are.

    Args:
        scores: `(..., n)`, any real numbers. Only their order within a group matters.
        labels: `(..., n)`: bool, {0, 1} or {-1, +1}.
        groups: `(n,)` ids, strings or integers, in any order. Integers may be traced.
        weighting: `w[g]` is the group's `"rows"`, 1 for `"groups"`, or its positives times its
            negatives for `"pairs"`.
        axis: the examples' axis. With `(n, labels)` arrays, 0 gives a value for each label. None
            pools all axes.
        weights: `(..., n)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(..., n)`, True for the rows to keep. None keeps all.

    Returns:
        Shape `(...)`; NaN if no group has both classes.

    Raises:
        ValueError: if `weighting` is unknown, the shapes do not match, a score is NaN, a label is
            not binary, or a weight is negative or not finite. Under `jit`, invalid values give NaN
            instead.

    >>> from jaxclf.metrics import grouped_auc
    >>> print(grouped_auc([1, 2, 8, 9], [0, 1, 1, 0], groups=["al", "al", "bo", "bo"]))
    0.5
    """
    check_choice("weighting", weighting, _WEIGHTINGS)
    codes = group_codes(groups, where)
    examples = check_examples(scores, labels, weights, where, axis=axis, groups=codes)
    return examples.evaluate_mean(_mean_of_groups(weighting), by_class=weighting != "rows")


@functools.cache
def _mean_of_groups(weighting: str) -> Callable[[Examples], Array]:
    def one(keys: Array, groups: Array, positive: Array, *mass: Array) -> Array:
        xp = namespace(keys)
        if not len(keys):
            return xp.asarray(np.nan, float)
        auc, positives, negatives = _each_group(keys, groups, positive, *mass)
        counts = (positives > 0) & (negatives > 0)
        sizes = {
            "rows": positives + negatives,
            "groups": xp.ones_like(auc),
            "pairs": ratio(positives, positives.max()) * negatives,
        }[weighting]
        sizes = xp.where(counts, sizes, 0)
        return ratio(xp.sum(sizes * xp.where(counts, auc, 0)), sizes.sum())

    def evaluate(examples: Examples) -> Array:
        rows = score_keys(examples), examples.groups, examples.positive, examples.mass()
        given = [each for each in rows if each is not None]
        signature = ",".join(["(n)"] * len(given)) + "->()"
        means = namespace(examples).vectorize(one, signature=signature)(*given)
        return nan_unless(means, examples.valid)[()]

    return evaluate


def _each_group(keys: Array, groups: Array, positive: Array, mass: Array | None = None) -> tuple:
    """Each group's AUC, and the mass of its positives and negatives. Spare entries have none."""
    xp = namespace(keys)
    keys, order, segments = sort_within_groups(keys, groups)
    positive = take(positive, order)
    classes = by_class(positive, None if mass is None else take(mass, order))
    totals = [
        segments.totals(each if is_float(each) else each.astype(np.int32)) for each in classes
    ]
    weighted = is_float(classes[0])
    if weighted:  # As shares, the products of faint weights do not vanish.
        pairs = zip(classes, totals, strict=True)
        classes = tuple(own / xp.where(whole > 0, whole, 1) for own, whole in pairs)
    # Pairs in the right order less those in the wrong order, so that ties count for neither.
    tie_starts = Segments(segments.first | changes(keys)).starts()
    hits_before, misses_before = map(segments.before, classes)
    own = as_float(classes[0] + classes[1])
    below = xp.where(positive, take(misses_before, tie_starts), -take(hits_before, tie_starts))

    def of_groups(values: Array) -> Array:
        return as_float(segments.heads(values))

    lead = of_groups(segments.totals(own * as_float(below)))
    if weighted:  # Summed as the lead is, the pairs of a perfect ranking round as it does.
        in_all = of_groups(segments.totals(own * xp.where(positive, misses_before, hits_before)))
    else:
        in_all = of_groups(totals[0]) * of_groups(totals[1])
    return (1 + ratio(lead, xp.where(in_all > 0, in_all, 1))) / 2, *map(of_groups, totals)
