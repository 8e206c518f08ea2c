"""Choosing each step's rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxclf._core import Cursor, Table, namespace, require_finite


class Rows(NamedTuple):
    """What a loss is given. A row without weight holds zeros."""

    x: jax.Array
    labels: jax.Array
    weights: jax.Array | None

    def take(self, index: jax.Array) -> "Rows":
        return jax.tree.map(lambda array: array.at[index].get(mode="promise_in_bounds"), self)


def rows_of(table: Table, *, weighted: bool) -> tuple[Rows, Any]:
    """The table on the device, and whether it is valid."""
    x, live = table.x, table.weights > 0
    if table.weighted:
        xp = namespace(x, live)
        x = xp.where(live.reshape(-1, *[1] * (x.ndim - 1)), x, xp.zeros((), x.dtype))
    valid = table.valid & require_finite(x.reshape(len(x), -1))
    weights = jnp.asarray(table.weights, float) if weighted else None
    return Rows(jnp.asarray(x), jnp.asarray(table.positive).astype(float), weights), valid


class Pools(NamedTuple):
    """The live rows, in one pool or in one for each class."""

    members: tuple[jax.Array, ...]
    counts: tuple[jax.Array, ...]
    positives_per_batch: jax.Array | None

    def draw(self, cursors: tuple[Cursor, ...], size: int) -> tuple[jax.Array, tuple[Cursor, ...]]:
        slots, first = jnp.arange(size, dtype=jnp.int32), self.positives_per_batch
        if first is None:
            places, cursor = cursors[0].draw(self.counts[0], slots, size)
            return self.members[0][places], (cursor, cursors[1])
        hits, hit_cursor = cursors[0].draw(self.counts[0], slots, first)
        misses, miss_cursor = cursors[1].draw(self.counts[1], slots - first, size - first)
        index = jnp.where(slots < first, self.members[0][hits], self.members[1][misses])
        return index, (hit_cursor, miss_cursor)


def pools_of(table: Table, size: int, positive_share: Any) -> Pools:
    live = table.weights > 0
    if positive_share is None:
        return _pools([live], None)
    positives = jnp.clip(jnp.round(positive_share * size), 1, size - 1).astype(jnp.int32)
    return _pools([live & table.positive, live & ~table.positive], positives)


@jax.jit
def _pools(masks: list[jax.Array], positives_per_batch: jax.Array | None) -> Pools:
    members = tuple(jnp.flatnonzero(mask, size=len(mask)).astype(jnp.int32) for mask in masks)
    return Pools(members, tuple(mask.sum(dtype=jnp.int32) for mask in masks), positives_per_batch)
