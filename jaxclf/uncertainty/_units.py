"""What was drawn independently: groups of rows, rows with sampling weights, or counted rows."""

import dataclasses
from typing import Any, NamedTuple

from jaxclf._core.backend import bincount, known_or, namespace, ratio, special_functions
from jaxclf._core.base import Array, Ids
from jaxclf._core.inputs import Examples, kish
from jaxclf._core.order import read_groups

_MOST_FREEDOM = 1e9


class Units(NamedTuple):
    groups: Array | None = None
    """`(n,)`, each row's group."""
    sampled: Array | None = None
    """`(...)`: whether a row is one unit whatever its weight. None if it is sure not to be."""

    @classmethod
    def read(cls, examples: Examples, groups: Ids | None) -> "Units":
        """Weights count rows if they are all whole and there are no `groups`."""
        weights, where = examples.weights, examples.where
        if groups is not None:
            kept: Any = None if where is None else where.any(axis=tuple(range(where.ndim - 1)))
            return cls(groups=read_groups(groups, examples.scores.shape[-1], kept))
        if weights is None:
            return cls()
        fractional = weights != namespace(weights).floor(weights)
        sampled: Any = examples.fill_masked(fractional, False).any(axis=-1)
        return cls(sampled=sampled) if known_or(sampled.any(), True) else cls()

    @property
    def are_counted(self) -> bool:
        return self.groups is None and self.sampled is None

    def in_range(self, examples: Examples, *, by_class: bool = False) -> Examples:
        """Only counts have a scale. Other weights are brought to one that float32 can hold."""
        if self.are_counted:
            return examples
        rescaled = examples.rescaled(by_class=by_class)
        if self.sampled is None:
            return rescaled
        xp = namespace(rescaled.weights, self.sampled)
        weights = xp.where(self.sampled[..., None], rescaled.weights, examples.weights)
        return dataclasses.replace(examples, weights=weights)

    def variance(self, mass: Array, deviations: Array) -> Array:
        """That of a weighted mean, from the rows' deviations from it."""
        xp, total = namespace(self, mass), mass.sum(axis=-1, keepdims=True)
        pulls = ratio(mass, total) * deviations
        if self.groups is not None:
            return (bincount(self.groups, pulls, len(self.groups)) ** 2).sum(axis=-1)
        counted = ratio((pulls * deviations).sum(axis=-1), total[..., 0])
        if self.sampled is None:
            return counted
        return xp.where(self.sampled, (pulls**2).sum(axis=-1), counted)

    def effective_count(self, mass: Array) -> Array:
        """Kish's effective number: as many equal units would give as precise a mean."""
        return 1 / self.variance(mass, namespace(mass).ones_like(mass))

    def effective_rows(self, mass: Array, ranks: Array) -> Array:
        """How many independent rows these are worth.

        That lies between the number of groups and that of rows, by how alike the `ranks` of a
        group's scores are. Unlike mistakes, ranks show it in a perfect sample too.
        """
        if self.groups is None:
            return self.effective_count(mass)
        xp, shares = namespace(self, mass), ratio(mass, mass.sum(axis=-1, keepdims=True))
        deviations = ranks - (shares * ranks).sum(axis=-1, keepdims=True)
        spread = (shares * deviations**2).sum(axis=-1)
        groups, rows = self.effective_count(mass), kish(mass)
        # One or two groups cannot show how alike their rows are, and then count as one row each.
        worth = 1 / (ratio(self.variance(mass, deviations), spread) + groups**-3)
        return xp.where(spread > 1e-9, xp.maximum(groups, xp.minimum(worth, rows)), groups)


def root(variance: Array) -> Array:
    """The square root. Its infinite slope at 0 would turn every gradient to NaN."""
    xp, none = namespace(variance), variance == 0
    return xp.where(none, 0, xp.where(none, 1, variance) ** 0.5)[()]


def normal_quantile(level: Array) -> Array:
    """How many standard errors a two-sided interval reaches to each side."""
    return -special_functions(level).ndtri((1 - level) / 2)


def to_student(z: Array, freedom: Array) -> Array:
    """The quantile of Student's t that matches the normal's `z`, by Wallace's approximation."""
    xp = namespace(z, freedom)
    freedom = xp.clip(freedom, 1, _MOST_FREEDOM)
    return xp.sqrt(freedom * xp.expm1((z * (8 * freedom + 3) / (8 * freedom + 1)) ** 2 / freedom))


def from_student(t: Array, freedom: Array) -> Array:
    """Undo `to_student`."""
    xp = namespace(t, freedom)
    freedom = xp.clip(freedom, 1, _MOST_FREEDOM)
    return xp.sqrt(freedom * xp.log1p(t * t / freedom)) * (8 * freedom + 1) / (8 * freedom + 3)
