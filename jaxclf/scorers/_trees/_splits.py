"""The best split of each node, from histograms of its two classes."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core.backend import any_of, cond, evaluate_where, hide_constants, indexed, namespace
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


class Rule(NamedTuple):
    """What makes a split good, and what makes it allowed."""

    criterion: str
    min_leaf: Array
    min_rows: int
    """Above 1, histograms count rows after their two classes."""
    whole: bool
    """Whether the weights are 0 or 1, so that a total less a part is exactly the rest."""

    def cost(self, negative: Array, positive: Array, *rows: Array) -> Array:
        impurity = IMPURITIES[self.criterion](negative, positive)
        if self.criterion == "misclassification":
            # Most splits change no error count. Taking the first of them would peel off one value.
            impurity += 2.0**-24 * _gini(negative, positive)
        weight = negative + positive
        allowed = (weight > 0) & (weight >= self.min_leaf)
        allowed = allowed & (rows[0] >= self.min_rows) if rows else allowed
        return namespace(weight).where(allowed, impurity, np.inf)

    def costs(self, counts: Array, running: Array, *, missing_left: bool) -> Array:
        """Of cutting after each bin."""
        xp, lanes = namespace(counts), counts.shape[1]

        def of_cuts(*parts: Array) -> Array:
            left, right, missing = (parts[at * lanes :][:lanes] for at in range(3))
            right = tuple(map(operator.sub, right, left)) if self.whole else right
            left = tuple(map(operator.add, left, missing)) if missing_left else left
            return self.cost(*left) + self.cost(*right)

        right = running[-2:-1] if missing_left else running[-1:]
        if not self.whole:  # Summed from the other end, small weights are not rounded away.
            later = indexed(counts[1:])[-1].set(0) if missing_left else counts[1:]
            right = _running_over_bins(later[::-1])[::-1]
        sides = [running[:-1], right, counts[-1:]][: 2 + missing_left]
        parts = (lane for side in sides for lane in xp.moveaxis(side, 1, 0))
        return evaluate_where(counts[:-1, 0] + counts[:-1, 1] > 0, of_cuts, *parts, fill=np.inf)


def best_splits(histograms: Histograms, rule: Rule) -> Splits:
    xp, costs = namespace(rule.min_leaf), rule.costs

    def least_costs(counts: Array) -> Array:
        def least(*, missing_left: bool) -> Array:
            # Fused with the reduction, the arithmetic would not be vectorised.
            return hide_constants(costs(counts, running, missing_left=missing_left)).min(axis=0)

        running = _running_over_bins(counts)
        usual, any_missing = least(missing_left=False), any_of(counts[-1].ravel() > 0)
        return cond(any_missing, lambda: xp.minimum(usual, least(missing_left=True)), lambda: usual)

    feature = _first_least(histograms.reduce_bins(least_costs).T)
    counts = histograms.of_columns(feature)
    running, bins = _running_over_bins(counts), xp.arange(len(counts), dtype=np.int32)[:, None]
    ways = (False, True) if xp is jnp or counts[-1].any() else (False,)
    choices = xp.concatenate([costs(counts, running, missing_left=way) for way in ways])
    counts = counts[:, :2]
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
