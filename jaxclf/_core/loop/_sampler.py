"""Drawing each step's rows, by weight and by class."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import indexed, is_float, namespace, program, row_axes
from jaxclf._core.base import Array
from jaxclf._core.loop._shuffle import Cursor, hash_bits
from jaxclf._core.order import cumulative, rows_reaching


class Stratum(NamedTuple):
    """Some rows, of which an epoch is as many draws as there are rows."""

    size: Array
    total: Array
    running: Array
    """How many members, or how much of their weight, there is up to each row."""
    members: Array | None
    """Without weights, on one device, a list of them spares the search."""

    def draw(self, cursor: Cursor, slots: Array, taken: Any) -> tuple[Array, Cursor]:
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
    positives_per_batch: Array | None

    def draw(self, cursors: tuple[Cursor, ...], size: int) -> tuple[Array, tuple[Cursor, ...]]:
        slots, first = jnp.arange(size, dtype=jnp.int32), self.positives_per_batch
        if first is None:
            index, cursor = self.strata[0].draw(cursors[0], slots, size)
            return index, (cursor, cursors[1])
        hits, hit_cursor = self.strata[0].draw(cursors[0], slots, first)
        misses, miss_cursor = self.strata[1].draw(cursors[1], slots - first, size - first)
        return jnp.where(slots < first, hits, misses), (hit_cursor, miss_cursor)


@program()
def stratum_of(mask: Array, weights: Array | None) -> Stratum:
    xp, members = namespace(mask), None
    running = cumulative(mask if weights is None else xp.where(mask, weights, 0))
    if weights is None and not row_axes(len(mask)):
        rows = xp.arange(len(mask), dtype=np.int32)
        places = xp.where(mask, running - 1, len(mask))
        members = indexed(xp.zeros_like(rows))[places].set(rows, mode="drop")
    return Stratum(mask.sum(dtype=np.int32), running.max(), running, members)
