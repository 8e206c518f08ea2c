"""Sums within groups, once rows are sorted so that each group is one segment."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int

from jaxclf._core.backend import is_float, known_or, namespace, scan
from jaxclf._core.base import Array
from jaxclf._core.order._host_sort import sort_by_two_on_host
from jaxclf._core.order._running import between_ties, running_max, running_total
from jaxclf._core.order._sort import sort_by_key, take


class Segments(NamedTuple):
    first: Bool[Array, " n"]
    """Whether a row starts its group."""

    def starts(self) -> Int[Array, " n"]:
        """Where each row's group starts."""
        xp = namespace(self.first)
        return running_max(xp.arange(len(self.first), dtype=np.int32) * self.first.astype(np.int32))

    def mirrored(self) -> "Segments":
        return Segments(namespace(self.first).roll(self.first[::-1], 1))

    def heads(self, values: Array) -> Array:
        """The first value of each group. XLA cannot drop the others, and makes them 0."""
        if namespace(values, self.first) is np:
            return values[self.first]
        return jnp.where(self.first, values, 0)

    def before(self, values: Array) -> Array:
        """The sum over the earlier rows of each row's group."""
        xp = namespace(values, self.first)
        if not is_float(values):
            totals = running_total(values)[:-1]
            return totals - take(totals, self.starts())
        return self.running(xp.where(self.first, 0, xp.roll(values, 1)))

    def running(self, values: Array, combine: str = "add") -> Array:
        """Sums or maxima up to and with each row, by doubling. No group rounds another's away."""
        xp, count = namespace(values, self.first), len(values)
        depth = xp.arange(count, dtype=np.int32) - self.starts()

        def reach_back(values: Array, shift: Array) -> tuple[Array, None]:
            both = getattr(xp, combine)(values, xp.roll(values, shift))
            return xp.where(depth >= shift, both, values), None

        longest = known_or(depth.max(), count)
        shifts = 2 ** xp.arange(max(1, longest.bit_length()), dtype=np.int32)
        return scan(jax.checkpoint(reach_back) if xp is jnp else reach_back, values, shifts)[0]

    def totals(self, values: Array, combine: str = "add") -> Array:
        """For each row, the sum or the maximum over its group."""
        if namespace(values, self.first) is jnp:
            return take(self.mirrored().running(values[::-1], combine)[::-1], self.starts())
        starts = np.flatnonzero(self.first)
        totals = getattr(np, combine).reduceat(values, starts)
        return np.repeat(totals, np.diff(starts, append=len(values)))


def changes(sorted_keys: Array) -> Array:
    """Whether each row's key differs from the one before. The first does."""
    return between_ties(sorted_keys)[:-1]


def by_group(order: Array, groups: Array) -> tuple[Array, Segments]:
    """Bring each group's rows together. Returns places in `order`, still rising within a group."""
    groups, places = sort_by_key(take(groups, order))
    return places, Segments(changes(groups))


def sort_within_groups(keys: Array, groups: Array) -> tuple[Array, Array, Segments]:
    """Sort vectors by group, and within it by key. Returns the keys, the order and the groups."""
    if namespace(keys, groups) is np:
        keys, rows, groups = sort_by_two_on_host(np.asarray(groups), np.asarray(keys))
        return keys, rows, Segments(changes(groups))
    keys, order = sort_by_key(keys)
    places, segments = by_group(order, groups)
    return take(keys, places), take(order, places), segments
