"""The best split of each node, from histograms of its two classes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from jaxclf._core.backend import cond, evaluate_where, hide_constants, namespace
from jaxclf._core.base import Array
from jaxclf._core.order import running_sum
from jaxclf.scorers._trees._histograms import Histograms

Impurity = Callable[[Array, Array], Array]

_TIE = 1 + 1e-13
"""Splits this close are equal but for rounding, and the first is taken."""


def _gini(negative: Array, positive: Array) -> Array:
    xp = namespace(positive)
    return xp.where(positive > 0, 2 * negative * positive / (negative + positive), 0)


def _entropy(negative: Array, positive: Array) -> Array:
    xp = namespace(positive)

    def surprise(ours: Array, theirs: Array) -> Array:
        return ours * xp.log(xp.where(ours > 0, 1 + theirs / ours, 1))

    return (surprise(negative, positive) + surprise(positive, negative)) / float(np.log(2))


IMPURITIES: dict[str, Impurity] = {
    "gini": _gini,
    "entropy": _entropy,
    "misclassification": lambda negative, positive: namespace(positive).minimum(negative, positive),
}
"""A node's weight times its impurity, from the weight of each class."""


class Splits(NamedTuple):
    """Nodes lie on the first axis."""

    found: Array
    feature: Array
    below: Array
    """The last bin on the left that holds rows of the node."""
    above: Array
    """The first such bin on the right, which may be that of NaN."""
    missing_left: Array
    children: Array
    """`(nodes, side, class)` weights."""

    @classmethod
    def none(cls, nodes: int, xp: Any) -> "Splits":
        flags, numbers = [bool], [np.int32] * 3
        vectors = (xp.zeros(nodes, dtype) for dtype in flags + numbers + flags)
        return cls._make([*vectors, xp.zeros((nodes, 2, 2))])


def best_splits(histograms: Histograms, criterion: str, min_leaf: Array) -> Splits:
    xp = namespace(min_leaf)

    def cost(negative: Array, positive: Array) -> Array:
        impurity = IMPURITIES[criterion](negative, positive)
        if criterion == "misclassification":
            # Most splits change no error count. Taking the first of them would peel off one value.
            impurity += 2.0**-24 * _gini(negative, positive)
        weight = negative + positive
        return xp.where((weight > 0) & (weight >= min_leaf), impurity, np.inf)

    def costs(counts: Array, running: Array, *, missing_left: bool) -> Array:
        """Of cutting after each bin."""

        def of_cuts(negative: Array, positive: Array, *totals: Array) -> Array:
            right = cost(totals[0] - negative, totals[1] - positive)
            if missing_left:
                negative, positive = negative + totals[2], positive + totals[3]
            return cost(negative, positive) + right

        totals = [*running[-2], *counts[-1]] if missing_left else running[-1]
        filled = counts[:-1, 0] + counts[:-1, 1] > 0
        left = running[:-1, 0], running[:-1, 1]
        return evaluate_where(filled, of_cuts, *left, *(t[None] for t in totals), fill=np.inf)

    def least_costs(counts: Array) -> Array:
        def least(*, missing_left: bool) -> Array:
            # Fused with the reduction, the arithmetic would not be vectorised.
            return hide_constants(costs(counts, running, missing_left=missing_left)).min(axis=0)

        running = _running_over_bins(counts)
        usual, any_missing = least(missing_left=False), xp.any(counts[-1] > 0)
        return cond(any_missing, lambda: xp.minimum(usual, least(missing_left=True)), lambda: usual)

    feature = _first_least(histograms.reduce_bins(least_costs).T)
    counts = histograms.of_columns(feature)
    running, bins = _running_over_bins(counts), xp.arange(len(counts), dtype=np.int32)[:, None]
    choices = xp.concatenate([costs(counts, running, missing_left=side) for side in (False, True)])
    side, below = xp.divmod(_first_least(choices), len(bins) - 1)
    goes_left = xp.where(bins == len(bins) - 1, (side == 1)[None], bins <= below[None])
    sides = xp.stack([goes_left, ~goes_left])[:, :, None]
    children = xp.where(sides, counts[None], 0).sum(axis=1)
    left, right = children.sum(axis=1)
    filled = counts.sum(axis=1) > 0
    return Splits(
        found=(choices.min(axis=0) < np.inf) & (right > 0),
        feature=feature,
        below=below,
        above=xp.where(filled & ~goes_left, bins, len(bins) - 1).min(axis=0),
        missing_left=xp.where(filled[-1], side == 1, left > right),
        children=xp.moveaxis(children, -1, 0),
    )


def _running_over_bins(counts: Array) -> Array:
    xp = namespace(counts)
    return xp.moveaxis(running_sum(xp.moveaxis(counts, 0, -1)), -1, 0)


def _first_least(costs: Array) -> Array:
    least = costs <= _TIE * costs.min(axis=0, keepdims=True)
    if isinstance(least, jax.Array):  # A batch may be lowered where x64 is off.
        return lax.argmax(least, 0, np.int32)
    return least.argmax(axis=0).astype(np.int32)
