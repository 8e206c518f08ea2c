"""What a kernel sees of a table: some of its cells, as matrices `(lines, width)`.

The cells of a line belong to one group, which is a row or a column. Each has a partner on the other
side, and a weight for each label. Empty cells weigh nothing. Both kinds have the same methods.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from jaxclf._core.backend import (
    IN_BOUNDS,
    TileCells,
    dot,
    indexed,
    namespace,
    sum_last,
    within_shard,
)
from jaxclf._core.base import Array
from jaxclf._core.solver import Logistic, logistic_terms

_LOG1P_OVER_X = Chebyshev.interpolate(lambda x: np.log1p(x) / x, 8, [0, 1]).convert(kind=Polynomial)


class FullCells(NamedTuple):
    """Each line meets every partner, in order."""

    positive: Array
    negative: Array

    @property
    def weights(self) -> Array:
        return self.positive + self.negative

    def lookup(self, table: Array) -> Array:
        """For each cell, its partner's entry in `table`."""
        return table[None]

    def total(self, values: Array) -> Array:
        """The sum along each line."""
        return values.sum(axis=-1)

    def logistic(self, scores: Array) -> Logistic:
        """`logistic_terms`, for both labels at once."""
        xp, (positive, negative) = namespace(scores), self
        tail = xp.exp(-xp.minimum(xp.abs(scores), 60))
        lesser = positive * tail + negative * tail
        slope = xp.where(scores < 0, negative * tail - positive, negative - positive * tail)
        value = _both_losses(positive, negative, scores, xp.log1p(tail))
        return Logistic(value, slope / (1 + tail), lesser / (1 + tail) ** 2)

    def log_likelihood(self, slope: Array, intercept: Array, nodes: Array) -> Array:
        """Each line's, `(lines, nodes)`, where its cells score `slope * nodes + intercept`."""
        scores = at_nodes(slope, intercept, nodes)
        xp, (positive, negative) = namespace(scores), (part[..., None] for part in self)
        losses = _both_losses(positive, negative, scores, _log1p(xp.exp(-xp.abs(scores))))
        return -dot(xp.ones_like(self.positive)[:, None], losses)[:, 0]

    def expected_slopes(
        self, items: Array, centre: Array, width: Array, z: Array, shares: Array
    ) -> tuple[Array, Array]:
        """The loss's slope, summed over each partner's `shares` and over its `shares * z`.

        A line's item scores its partner's nodes, which are `centre + width * z`.
        """
        scores = at_nodes(
            items[:, :1], items[:, 1:2], (centre[:, None] + width[:, None] * z[None]).reshape(1, -1)
        )
        xp, (positive, negative) = namespace(scores), (part[..., None] for part in self)
        odds = xp.exp(xp.minimum(scores.reshape(len(items), *shares.shape), 40))
        return moments((negative * odds - positive) / (1 + odds) * shares[None], z)

    def design(self, features: Array, ones: Array) -> "SharedDesign":
        """Each line's matrix of `[*features[partner], ones]`."""
        xp = namespace(features)
        return SharedDesign(xp.column_stack([features, xp.broadcast_to(ones, len(features))]))


class ListedCells(NamedTuple):
    """Each cell is one response, and names its partner."""

    partners: Array
    sign: Array
    weights: Array

    @classmethod
    def of(cls, partners: Array, signed: Array) -> "ListedCells":
        return cls(partners, _sign(signed), namespace(signed).abs(signed))

    @property
    def positive(self) -> Array:
        return self.weights * (1 + self.sign) / 2

    @property
    def negative(self) -> Array:
        return self.weights * (1 - self.sign) / 2

    def lookup(self, table: Array) -> Array:
        return indexed(within_shard(table))[self.partners].get(**IN_BOUNDS)

    def total(self, values: Array) -> Array:
        return sum_last(values)

    def logistic(self, scores: Array) -> Logistic:
        return logistic_terms(scores, self.sign, self.weights)

    def log_likelihood(self, slope: Array, intercept: Array, nodes: Array) -> Array:
        xp, margins = namespace(nodes), at_nodes(self.sign * slope, self.sign * intercept, nodes)
        terms = xp.minimum(margins, 0) - _log1p(xp.exp(-xp.abs(margins)))
        return dot(self.weights[:, None], terms)[:, 0]

    def expected_slopes(
        self, items: Array, centre: Array, width: Array, z: Array, shares: Array
    ) -> tuple[Array, Array]:
        centre, width, shares = map(self.lookup, (centre, width, shares))
        middle, stretch = items[:, :1] * centre + items[:, 1:2], items[:, :1] * width
        margins = at_nodes(self.sign * stretch, self.sign * middle, z[None])
        miss, tilt = moments(shares / (1 + namespace(margins).exp(margins)), z)
        return -self.sign * self.weights * miss, -self.sign * self.weights * tilt

    def design(self, features: Array, ones: Array) -> "GatheredDesign":
        return GatheredDesign(self.lookup(features), ones)


Cells = FullCells | ListedCells


def at_nodes(slope: Array, intercept: Array, nodes: Array) -> Array:
    """Scores `(lines, width, nodes)`, for `nodes` of shape `(lines, nodes)`."""
    return slope[..., None] * nodes[:, None] + intercept[..., None]


def moments(values: Array, nodes: Array) -> tuple[Array, Array]:
    """The sums over the last axis of `values`, and of `values * nodes`."""
    sums = dot(values, namespace(nodes).stack([nodes**0, nodes], axis=1))
    return sums[..., 0], sums[..., 1]


def cells_at_once(most: int, depth: int, xp: Any) -> int:
    """NumPy makes an array of `depth` values a cell for each operation, so it takes fewer cells."""
    return min(most, 2 * TileCells.NUMPY // depth) if xp is np else most


def _both_losses(positive: Array, negative: Array, scores: Array, least: Array) -> Array:
    """From the `least` of the two labels' losses."""
    above = namespace(scores).maximum(scores, 0)
    return positive * (above - scores + least) + negative * (above + least)


def _sign(values: Array) -> Array:
    return 1 - 2 * (values < 0).astype(values.dtype)


def _log1p(x: Array) -> Array:
    """For x from 0 to 1. A polynomial is as good as float32, and takes half the time."""
    if x.dtype != np.float32:
        return namespace(x).log1p(x)
    return functools.reduce(
        lambda tail, c: (tail + c) * x, _LOG1P_OVER_X.coef.tolist()[::-1], 0 * x
    )


class SharedDesign(NamedTuple):
    matrix: Array

    def times(self, vectors: Array) -> Array:
        return dot(vectors, self.matrix.T)

    def transpose_times(self, values: Array) -> Array:
        return dot(values, self.matrix)

    def gram(self, weights: Array) -> Array:
        """For each line, the sum of `weights` times the outer product of a row with itself."""
        count, size = self.matrix.shape
        pairs = (self.matrix[:, :, None] * self.matrix[:, None]).reshape(count, -1)
        return dot(weights, pairs).reshape(-1, size, size)

    def squared(self) -> "SharedDesign":
        return SharedDesign(self.matrix**2)


class GatheredDesign(NamedTuple):
    """The ones are kept apart, because the rank is often a whole vector register."""

    features: Array
    ones: Array

    def times(self, vectors: Array) -> Array:
        return dot(self.features, vectors[:, :-1, None])[..., 0] + self.ones * vectors[:, -1:]

    def transpose_times(self, values: Array) -> Array:
        parts = [dot(values[:, None], self.features)[:, 0], self.ones * sum_last(values)]
        return namespace(values).column_stack(parts)

    def gram(self, weights: Array) -> Array:
        xp = namespace(weights)
        rows = xp.dstack([self.features, xp.broadcast_to(self.ones, weights.shape)])
        return dot(rows.mT * weights[:, None], rows)

    def squared(self) -> "GatheredDesign":
        return GatheredDesign(self.features**2, self.ones)
