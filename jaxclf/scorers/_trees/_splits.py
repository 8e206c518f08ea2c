"""The best split of each node, from histograms of its two classes."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core.order import running_sum

Impurity = Callable[[jax.Array, jax.Array], jax.Array]

_TIE = 1 + 1e-13
"""Splits this close are equal but for rounding, and the first is taken."""


def _gini(negative: jax.Array, positive: jax.Array) -> jax.Array:
    return jnp.where(positive > 0, 2 * negative * positive / (negative + positive), 0)


def _entropy(negative: jax.Array, positive: jax.Array) -> jax.Array:
    def surprise(ours: jax.Array, theirs: jax.Array) -> jax.Array:
        return ours * jnp.log(jnp.where(ours > 0, 1 + theirs / ours, 1))

    return (surprise(negative, positive) + surprise(positive, negative)) / float(np.log(2))


IMPURITIES: dict[str, Impurity] = {
    "gini": _gini,
    "entropy": _entropy,
    "misclassification": jnp.minimum,
}
"""A node's weight times its impurity, from the weight of each class."""


class Splits(NamedTuple):
    """Nodes lie on the first axis."""

    found: jax.Array
    feature: jax.Array
    below: jax.Array
    """The last bin on the left that holds rows of the node."""
    above: jax.Array
    """The first such bin on the right, which may be that of NaN."""
    missing_left: jax.Array
    children: jax.Array
    """`(nodes, side, class)` weights."""


def best_splits(histograms: jax.Array, criterion: str, min_leaf: jax.Array) -> Splits:
    """`histograms` is `(bins + 1, class, nodes, columns)`, and its last bin holds NaN."""

    def cost(negative: jax.Array, positive: jax.Array) -> jax.Array:
        impurity = IMPURITIES[criterion](negative, positive)
        if criterion == "misclassification":
            # Most splits change no error count. Taking the first of them would peel off one value.
            impurity += 2.0**-24 * _gini(negative, positive)
        weight = negative + positive
        return jnp.where((weight > 0) & (weight >= min_leaf), impurity, np.inf)

    def costs(counts: jax.Array, running: jax.Array, *, missing_left: bool) -> jax.Array:
        left, right = running[:-1], running[-1 - missing_left][None] - running[:-1]
        left = left + counts[-1:] if missing_left else left
        total = cost(left[:, 0], left[:, 1]) + cost(right[:, 0], right[:, 1])
        return jnp.where(counts[:-1, 0] + counts[:-1, 1] > 0, total, np.inf)

    def least_by_column(*, missing_left: bool) -> jax.Array:
        # Fused with the reduction, the arithmetic would not be vectorised.
        return lax.optimization_barrier(costs(histograms, running, missing_left=missing_left)).min(
            0
        )

    running = jnp.moveaxis(running_sum(jnp.moveaxis(histograms, 0, -1)), -1, 0)
    least = least_by_column(missing_left=False)
    least = lax.cond(
        jnp.any(histograms[-1] > 0),
        lambda: jnp.minimum(least, least_by_column(missing_left=True)),
        lambda: least,
    )
    feature = _first_least(least.T)

    nodes, bins = jnp.arange(len(feature)), jnp.arange(len(histograms), dtype=jnp.int32)[:, None]
    counts, totals = histograms[:, :, nodes, feature], running[:, :, nodes, feature]
    choices = jnp.concatenate([costs(counts, totals, missing_left=side) for side in (False, True)])
    side, below = jnp.divmod(_first_least(choices), len(bins) - 1)
    goes_left = (bins <= below[None]).at[-1].set(side == 1)
    children = jnp.where(jnp.stack([goes_left, ~goes_left])[:, :, None], counts[None], 0).sum(
        axis=1
    )
    left, right = children.sum(axis=1)
    filled = counts.sum(axis=1) > 0
    return Splits(
        found=(least.min(axis=1) < np.inf) & (right > 0),
        feature=feature,
        below=below,
        above=jnp.where(filled & ~goes_left, bins, len(bins) - 1).min(axis=0),
        missing_left=jnp.where(filled[-1], side == 1, left > right),
        children=jnp.moveaxis(children, -1, 0),
    )


def _first_least(costs: jax.Array) -> jax.Array:
    return lax.argmax(costs <= _TIE * costs.min(axis=0, keepdims=True), 0, jnp.int32)
