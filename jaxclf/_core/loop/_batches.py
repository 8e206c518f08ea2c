"""Choosing each step's rows."""

import functools
import math
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import (
    HostLimit,
    choose_engine,
    divided,
    indexed,
    is_float,
    is_traced,
    move,
    namespace,
    program,
    row_axes,
    with_zero_rows,
)
from jaxclf._core.base import Array
from jaxclf._core.inputs import Table, fit_for_jax, require_finite, rescale
from jaxclf._core.loop._features import leaf_name
from jaxclf._core.loop._shuffle import Cursor, hash_bits
from jaxclf._core.order import cumulative, rows_reaching

_SHARED_ROWS, _MOST_PADDED_CELLS = 2**14, 2**24
_CHEAP_PRODUCTS = 2**20
"""Up to this many rows x parameters, thousands of steps take less time than one compilation."""


class Rows(NamedTuple):
    """What a loss is given. A row without weight holds zeros."""

    x: Any
    labels: Array
    weights: Array | None

    def take(self, index: Array) -> "Rows":
        return divided(jax.tree.map(lambda a: a.at[index].get(mode="promise_in_bounds"), self))

    def padded(self, size: int) -> "Rows":
        return _padded(self, size)


def features_for_jax(table: Table) -> tuple[Any, Any]:
    """The table's pytree of features, with zeros in masked rows, and whether it is valid."""
    live, verdicts = table.weights > 0, []

    def clean(path: tuple, x: Array) -> Array:
        if table.weighted and (is_traced(live) or not live.all()):
            xp = namespace(x, live)
            x = xp.where(live.reshape(-1, *[1] * (x.ndim - 1)), x, xp.zeros((), x.dtype))
        if is_float(x):
            verdicts.append(require_finite(x.reshape(len(x), -1), name=leaf_name(path)))
        return fit_for_jax(x, 1e-2, live)

    x = jax.tree.map_with_path(clean, table.x)
    return x, functools.reduce(operator.and_, verdicts, True)


def cells_per_row(x: Any) -> int:
    return max(1, sum(math.prod(array.shape[1:]) for array in jax.tree.leaves(x)))


def is_small_table(table: Table) -> bool:
    cells = len(table.weights) * cells_per_row(table.x)
    return choose_engine(cells, HostLimit.PADDED, vars(table)) is np


def shared_size(table: Table) -> int:
    """Rows to pad a small table to, so that other row counts find their program compiled.

    Batches never draw the padding, so it costs no time.
    """
    rows, cells = len(table.weights), cells_per_row(table.x)
    if not is_small_table(table):
        return rows
    return 2 ** (max(rows, min(_SHARED_ROWS, _MOST_PADDED_CELLS // cells)) - 1).bit_length()


def full_batch_size(rows: int, parameters: int) -> int:
    """As `shared_size`, but each step pays for the padding, so costly ones get at most 25% more."""
    doubled = 2 ** (rows - 1).bit_length()
    cheap = doubled * parameters <= _CHEAP_PRODUCTS
    return rows + -rows % max(16, doubled if cheap else doubled // 8)


def _padded(rows: Any, size: int) -> Any:
    return jax.tree.map(
        lambda each: each if len(each) == size else with_zero_rows(each, size), rows
    )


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


def sampler_of(
    table: Table, rows: int, size: int, positive_share: Any, *, weighted: bool
) -> Sampler:
    """For batches of `size`, from the table padded to `rows` rows."""
    weights, positive = _padded((table.weights, table.positive), rows)
    engine = choose_engine(rows, HostLimit.ROWS, weights, positive)
    shares = weights / weights.max() if weighted else None
    if shares is not None and positive_share is not None and isinstance(shares, np.ndarray):
        shares = rescale(shares, classes=positive)
    live, weights = move((weights > 0, shares), engine)
    if positive_share is None:
        return Sampler((_stratum(live, weights),), None)
    positives = (positive_share * size).round().clip(1, size - 1).astype(np.int32)
    classes = live & positive, live & ~positive
    return Sampler(tuple(_stratum(each, weights) for each in classes), positives)


@program()
def _stratum(mask: Array, weights: Array | None) -> Stratum:
    xp, members = namespace(mask), None
    running = cumulative(mask if weights is None else xp.where(mask, weights, 0))
    if weights is None and not row_axes(len(mask)):
        rows = xp.arange(len(mask), dtype=np.int32)
        places = xp.where(mask, running - 1, len(mask))
        members = indexed(xp.zeros_like(rows))[places].set(rows, mode="drop")
    return Stratum(mask.sum(dtype=np.int32), running.max(), running, members)
