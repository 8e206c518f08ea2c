"""The same bins for rows on several devices. Each sorts its own, and they share only summaries."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxclf._core.backend import MeshAxes, from_all, searchsorted
from jaxclf._core.base import Array
from jaxclf._core.order import running_sum, running_total, take
from jaxclf.scorers._trees._bins import Bins, codes_from, quantile_cuts, sorted_keys


def bin_sharded_columns(x: Array, weights: Array, bins: int, axes: MeshAxes) -> Bins:
    """Call it within `by_shard`. All columns go together, so that they share each message."""
    return jax.vmap(lambda values: _bin_column(values, weights, bins, axes))(x.T)


def _bin_column(values: Array, weights: Array, bins: int, axes: MeshAxes) -> Bins:
    keys, order, present = map(jnp.asarray, sorted_keys(values))
    present, limits = present.astype(jnp.int32), jnp.iinfo(keys.dtype)
    mass = jnp.where(jnp.arange(len(keys), dtype=jnp.int32) < present, take(weights, order), 0)
    mass_before, live_before = running_sum(jnp.pad(mass, (1, 0))), running_total(mass > 0)

    def start(key: Array, side: str = "left") -> Array:
        return jnp.minimum(searchsorted(keys, key, side), present)

    def mass_until(key: Array, side: str) -> Array:
        return lax.psum(mass_before[start(key, side)], axes)

    def value_at(quantiles: Array) -> tuple[Array, Array]:
        def halve(_: int, ends: tuple) -> tuple:
            low, high = ends
            middle = (low & high) + ((low ^ high) >> 1)
            reached = mass_until(middle, "right") >= quantiles
            return jnp.where(reached, low, middle + 1), jnp.where(reached, middle, high)

        ends = tuple(jnp.full(len(quantiles), end, keys.dtype) for end in (limits.min, limits.max))
        _, hit = lax.fori_loop(0, limits.bits, halve, ends)
        return hit, jnp.stack([mass_until(hit, side) for side in ("left", "right")])

    hit, after = quantile_cuts(value_at, lax.psum(mass_before[-1], axes), bins)
    starts = lax.cummax(jnp.where(after, start(hit, "right"), start(hit)))

    least, found = _least_distinct(keys, mass > 0, bins + 1)
    least, missing = from_all(least, axes).ravel(), ~from_all(found, axes).ravel()
    missing, least = lax.sort((missing, least), num_keys=2)
    least, found = _least_distinct(least, ~missing, bins + 1)
    starts = jnp.where(found[-1], starts, jnp.where(found, start(least), present)[1:-1])
    starts = jnp.concatenate([jnp.zeros(1, jnp.int32), starts, present[None]])

    def extreme_rows(count: Array, oriented: Array) -> Array:
        """Of each device's `count`-th live row, the one whose `oriented` key is least."""
        place = searchsorted(live_before, count) - 1
        own = jnp.diff(live_before[starts]) > 0, oriented[place], order[place]
        held, key, row = (from_all(part, axes) for part in own)
        wins = held & (key == key.min(axis=0, keepdims=True, where=held, initial=limits.max))
        device = lax.argmax(wins, 0, jnp.int32)
        return device * len(keys) + take(row.T, device[:, None])[:, 0]

    counts = live_before[starts]
    lowest, highest = extreme_rows(counts[:-1] + 1, keys), extreme_rows(counts[1:], ~keys)
    return Bins(codes_from(order, starts), lowest, highest)


def _least_distinct(keys: Array, live: Array, count: int) -> tuple[Array, Array]:
    """The first `count` distinct keys among the live ones of sorted `keys`, and which exist."""
    value = running_total(keys[1:] != keys[:-1]) + 1
    distinct = running_total(jnp.diff(lax.cummax(jnp.where(live, value, 0)), prepend=0) > 0)
    numbers = jnp.arange(1, count + 1, dtype=jnp.int32)
    return keys[searchsorted(distinct, numbers) - 1], numbers <= distinct[-1]
