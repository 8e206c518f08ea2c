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
        """As if all the weight had the likelier label, plus what the rest of it adds."""
        xp, sign = namespace(scores), _sign(scores)
        value, slope, curvature = logistic_terms(scores, sign, self.weights)
        pull = xp.where(scores < 0, -self.positive, self.negative)
        return Logistic(value + pull * scores, slope + pull, curvature)

    def log_likelihood(self, slope: Array, intercept: Array, nodes: Array) -> Array:
        """Each line's, `(lines, nodes)`, where its cells score `slope * nodes + intercept`."""
        scores = at_nodes(slope, intercept, nodes)
        xp, (positive, negative) = namespace(scores), (part[..., None] for part in self)
        terms = xp.minimum(positive * scores, -negative * scores)
        terms -= (positive + negative) * _log1p(xp.exp(-xp.abs(scores)))
        return dot(xp.ones((1, scores.shape[1]), scores.dtype), terms)[:, 0]

    def expected_slopes(
        self, slope: Array, intercept: Array, nodes: Array, shares: Array
    ) -> tuple[Array, Array]:
        """The loss's slope at those scores, summed over `shares` and over `shares * nodes`."""
        scores = at_nodes(slope, intercept, nodes[None])
        xp, (positive, negative) = namespace(scores), (part[..., None] for part in self)
        odds = xp.exp(xp.minimum(scores, 40))
        return moments((negative * odds - positive) / (1 + odds) * shares, nodes)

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
        self, slope: Array, intercept: Array, nodes: Array, shares: Array
    ) -> tuple[Array, Array]:
        margins = at_nodes(self.sign * slope, self.sign * intercept, nodes[None])
        miss, tilt = moments(shares / (1 + namespace(margins).exp(margins)), nodes)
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


def _sign(values: Array) -> Array:
    return 1 - 2 * (values < 0).astype(values.dtype)


def _log1p(x: Array) -> Array:
    """For x from 0 to 1. A polynomial is as good as float32, and saves a third of the pass."""
    xp = namespace(x)
    if x.dtype != np.float32 or isinstance(x, np.ndarray):
        return xp.log1p(x)
    return functools.reduce(
        lambda tail, c: (tail + c) * x, _LOG1P_OVER_X.coef.tolist()[::-1], 0 * x
    )


class SharedDesign(NamedTuple):
    matrix: Array

    def times(self, vectors: Array) -> Array:
        return dot(vectors, self.matrix.T)

    def transpose_times(self, values: Array) -> Array:
        return dot(values, self.matrix)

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

    def squared(self) -> "GatheredDesign":
        return GatheredDesign(self.features**2, self.ones)
