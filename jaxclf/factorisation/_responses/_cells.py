"""What a kernel sees of a table: some of its cells, as matrices `(lines, width)`."""

from typing import NamedTuple

from jaxclf._core.backend import dot, indexed, namespace, sum_last, within_shard
from jaxclf._core.base import Array
from jaxclf._core.solver import Logistic

_SATURATED = 60


class Cells(NamedTuple):
    """The weight of each label. The cells of a line belong to one group: a row, or a column."""

    positive: Array
    negative: Array
    partners: Array | None = None
    """Each cell's index on the other side. None if each line meets every partner, in order."""

    def lookup(self, table: Array) -> Array:
        """For each cell, its partner's entry in `table`."""
        if self.partners is None:
            return table[None]
        entries = indexed(within_shard(table))[self.partners]
        return entries.get(mode="promise_in_bounds", wrap_negative_indices=False)

    def losses(self, scores: Array, least: Array) -> Array:
        """The logistic loss, given the `least` that either label would have at these scores."""
        above = namespace(scores).maximum(scores, 0)
        return self.positive * (above - scores + least) + self.negative * (above + least)

    def logistic(self, scores: Array) -> Logistic:
        """As `logistic_terms`, for both labels at once."""
        xp, (positive, negative, _) = namespace(scores), self
        tail = xp.exp(-xp.minimum(xp.abs(scores), _SATURATED))
        pull = xp.where(scores < 0, negative * tail - positive, negative - positive * tail)
        return Logistic(
            value=self.losses(scores, xp.log1p(tail)),
            slope=pull / (1 + tail),
            curvature=(positive * tail + negative * tail) / (1 + tail) ** 2,
        )

    def design(self, features: Array, ones: Array) -> "SharedDesign | GatheredDesign":
        """Each line's matrix of `[*features[partner], ones]`."""
        if self.partners is not None:
            return GatheredDesign(self.lookup(features), ones)
        xp = namespace(features)
        return SharedDesign(xp.column_stack([features, xp.broadcast_to(ones, len(features))]))


class SharedDesign(NamedTuple):
    matrix: Array

    def times(self, vectors: Array) -> Array:
        return dot(vectors, self.matrix.T)

    def transpose_times(self, values: Array) -> Array:
        return dot(values, self.matrix)

    def gram(self, weights: Array) -> Array:
        """For each line, the sum of `weights` times the outer product of a row with itself."""
        count, size = self.matrix.shape
        if len(weights) < size:  # This then takes less memory.
            return dot(self.matrix.T[None] * weights[:, None], self.matrix)
        pairs = (self.matrix[:, :, None] * self.matrix[:, None]).reshape(count, -1)
        return dot(weights, pairs).reshape(-1, size, size)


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
        """As `SharedDesign.gram`, without the column of the ones."""
        left = [self.features.mT * weights[:, None], self.ones * weights[:, None]]
        return dot(namespace(weights).concatenate(left, axis=1), self.features)
