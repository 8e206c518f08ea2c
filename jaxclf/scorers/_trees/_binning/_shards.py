"""What the binner asks of the other devices when rows are sharded. No message grows with them."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxclf._core.backend import MeshAxes, searchsorted
from jaxclf._core.base import Array
from jaxclf._core.order import running_total


class Shard(NamedTuple):
    """One device's part of a column. Its cuts count its own values, and part all devices' alike."""

    keys: Array
    """Sorted."""
    value: Array
    """The number of the value at each place."""
    start: Callable[[Array], Array]
    """The first place of each value."""
    distinct: Array
    axes: MeshAxes

    def _keys_of(self, values: Array) -> Array:
        places = self.start(jnp.clip(values, 0, self.distinct))
        return jnp.take(self.keys, places, mode="clip")

    def _cuts_at(self, keys: Array, side: str = "left") -> Array:
        passed = searchsorted(self.keys, keys, side)
        return jnp.minimum(jnp.where(passed > 0, self.value[passed - 1] + 1, 0), self.distinct)

    def exact_cuts(self, bins: int) -> tuple[Array, Array]:
        """The cuts at the column's least values, and whether it has no more than `bins`."""
        numbers = jnp.arange(bins + 1, dtype=jnp.int32)
        own = numbers >= self.distinct, self._keys_of(numbers)
        absent, keys = lax.sort(
            [lax.all_gather(part, self.axes).ravel() for part in own], num_keys=2
        )
        value = running_total(keys[1:] != keys[:-1])
        last = value.max(where=~absent, initial=-1)
        cuts = self._cuts_at(keys[searchsorted(value, numbers)])
        return jnp.where(numbers <= last, cuts, self.distinct), last < bins

    def cuts_around(self, mass_before: Callable[[Array], Array], quantiles: Array) -> Array:
        """The cuts before and after the value that each quantile falls in, found bit by bit."""

        def halve(_: int, ends: tuple) -> tuple:
            low, high = ends
            middle = (low & high) + ((low ^ high) >> 1)
            reached = mass_before(self._cuts_at(middle, "right")) >= quantiles
            return jnp.where(reached, low, middle + 1), jnp.where(reached, middle, high)

        limits = jnp.iinfo(self.keys.dtype)
        ends = tuple(
            jnp.full(len(quantiles), end, limits.dtype) for end in (limits.min, limits.max)
        )
        _, hit = lax.fori_loop(0, limits.bits, halve, ends)
        return jnp.stack([self._cuts_at(hit), self._cuts_at(hit, "right")])

    def outermost(self, ends: Array, cuts: Array) -> Array:
        """Of every device's `Bins.ends`, the least and the greatest, as rows of the whole table."""
        oriented = jnp.stack([self._keys_of(cuts[:-1]), ~self._keys_of(cuts[1:] - 1)], axis=1)
        own = (cuts[1:] > cuts[:-1])[:, None], oriented, ends
        held, key, row = (lax.all_gather(part, self.axes) for part in own)
        key = jnp.where(held, key, jnp.iinfo(key.dtype).max)
        device = lax.argmax(held & (key == key.min(axis=0, keepdims=True)), 0, jnp.int32)
        return device * len(self.keys) + jnp.take_along_axis(row, device[None], axis=0)[0]
