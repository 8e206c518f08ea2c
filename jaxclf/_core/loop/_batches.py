"""Choosing each step's rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import divided, is_float, is_too_wide, namespace, row_axes
from jaxclf._core.base import Array
from jaxclf._core.inputs import Table, require_finite
from jaxclf._core.loop._shuffle import Cursor, hash_bits
from jaxclf._core.order import cumulative, rows_reaching


class Rows(NamedTuple):
    """What a loss is given. A row without weight holds zeros."""

    x: jax.Array
    labels: jax.Array
    weights: jax.Array | None

    def take(self, index: Array) -> "Rows":
        return divided(jax.tree.map(lambda a: a.at[index].get(mode="promise_in_bounds"), self))


def rows_of(table: Table, *, weighted: bool) -> tuple[Rows, Any]:
    """The table on the device, and whether it is valid."""
    x, live = table.x, table.weights > 0
    if table.weighted:
        xp = namespace(x, live)
        x = xp.where(live.reshape(-1, *[1] * (x.ndim - 1)), x, xp.zeros((), x.dtype))
    valid = table.valid & require_finite(x.reshape(len(x), -1))
    if is_too_wide(x) and not is_float(x) and (x != x.astype(np.int32)).any():
        x = x.astype(float)  # JAX would wrap them around.
    weights = jnp.asarray(table.weights, float) if weighted else None
    return Rows(jnp.asarray(x), jnp.asarray(table.positive).astype(float), weights), valid


class Stratum(NamedTuple):
    """Some rows, of which an epoch is as many draws as there are rows."""

    size: jax.Array
    total: jax.Array
    running: Array
    """How many members, or how much of their weight, there is up to each row."""
    members: jax.Array | None
    """Without weights, on one device, a list of them spares the search."""

    def draw(self, cursor: Cursor, slots: jax.Array, taken: Any) -> tuple[Array, Cursor]:
        """With weights, a place stands for an equal slice of their total, as if rows repeated."""
        places, after = cursor.draw(self.size, slots, taken)
        if self.members is not None:
            return self.members[places], after
        if not is_float(self.running):
            return rows_reaching(self.running, places + 1), after
        bits = hash_bits(hash_bits(cursor.seed) + (cursor.offset + slots).astype(jnp.uint32))
        within = ((bits >> 9).astype(float) + 0.5) * 2.0**-23
        share = jnp.minimum((places.astype(float) + within) / self.size.astype(float), 1)
        return rows_reaching(self.running, share * self.total), after


class Sampler(NamedTuple):
    """The live rows, in one stratum or in one for each class."""

    strata: tuple[Stratum, ...]
    positives_per_batch: jax.Array | None

    def draw(self, cursors: tuple[Cursor, ...], size: int) -> tuple[Array, tuple[Cursor, ...]]:
        slots, first = jnp.arange(size, dtype=jnp.int32), self.positives_per_batch
        if first is None:
            index, cursor = self.strata[0].draw(cursors[0], slots, size)
            return index, (cursor, cursors[1])
        hits, hit_cursor = self.strata[0].draw(cursors[0], slots, first)
        misses, miss_cursor = self.strata[1].draw(cursors[1], slots - first, size - first)
        return jnp.where(slots < first, hits, misses), (hit_cursor, miss_cursor)


def sampler_of(table: Table, size: int, positive_share: Any, *, weighted: bool) -> Sampler:
    live, weights = table.weights > 0, table.weights / table.weights.max() if weighted else None
    if positive_share is None:
        return Sampler((_stratum(live, weights),), None)
    positives = jnp.clip(jnp.round(positive_share * size), 1, size - 1).astype(jnp.int32)
    classes = live & table.positive, live & ~table.positive
    return Sampler(tuple(_stratum(rows, weights) for rows in classes), positives)


@jax.jit
def _stratum(mask: jax.Array, weights: jax.Array | None) -> Stratum:
    running = cumulative(mask if weights is None else jnp.where(mask, weights, 0))
    members = None
    if weights is None and not row_axes(len(mask)):
        members = jnp.flatnonzero(mask, size=len(mask)).astype(jnp.int32)
    return Stratum(mask.sum(dtype=jnp.int32), running.max(), running, members)
