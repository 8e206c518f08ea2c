"""Columns as bin numbers. Only the order of values counts, so no dtype loses any."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import (
    IN_BOUNDS,
    TileCells,
    aligned_zeros,
    cond,
    fori_loop,
    host_tiles,
    indexed,
    is_float,
    map_rows,
    namespace,
    searchsorted,
)
from jaxclf._core.base import Array
from jaxclf._core.order import (
    order_keys,
    running_max,
    running_sum,
    running_total,
    sort_by_key,
    take,
)

_COLUMNS_AT_ONCE = 4
_ROWS_PER_THREAD = 2**14
"""On shorter columns, threads would mostly wait for the GIL."""


class SortedColumns(NamedTuple):
    order: Array
    """`(d, n)`: each column's rows by ascending value, and those with NaN last."""
    rises: Array
    """`(d, n - 1)`: whether the next of those values is greater."""
    present: Array
    """`(d,)`: how many values are not NaN."""


class Bins(NamedTuple):
    codes: Array
    """`(d, n)`: each row's bin. NaN has the bin after the last."""
    lowest: Array
    """`(d, bins)`: a row that holds the bin's least value; likewise `highest`."""
    highest: Array


def sort_columns(x: Array) -> SortedColumns:
    """The part of binning that no weight affects, so that the trees of a forest share it."""
    if isinstance(x, jax.Array):
        return _sort_on_device(x)
    rows, columns = x.shape
    result = SortedColumns(
        aligned_zeros((columns, rows), np.int32),
        aligned_zeros((columns, rows - 1), bool),
        np.zeros(columns, np.int32),
    )

    def fill(first: int) -> None:
        # Reading several columns at once spares most of the passes over a row-major table.
        part = x[:, first : first + _COLUMNS_AT_ONCE]
        blocks = [part[tile].T for tile in host_tiles(rows, _COLUMNS_AT_ONCE, TileCells.TRANSPOSE)]
        part = np.concatenate(blocks, axis=1, out=np.empty(part.shape[::-1], x.dtype))
        for column, values in enumerate(part, first):
            for array, filled in zip(result, _sort_column(values), strict=True):
                array[column] = filled

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8, 1 + rows // _ROWS_PER_THREAD)) as threads:
        list(threads.map(fill, range(0, columns, _COLUMNS_AT_ONCE)))
    return result


@jax.jit
def _sort_on_device(x: Array) -> SortedColumns:
    return map_rows(_sort_column, x.T, TileCells.TREE_COLUMNS, len(x))


def _sort_column(values: Array) -> SortedColumns:
    keys, order, present = sorted_keys(values)
    return SortedColumns(order, keys[1:] != keys[:-1], present)


def sorted_keys(values: Array) -> tuple[Array, Array, Array]:
    """A column's keys and rows in order, with NaN last, and how many are not NaN."""
    xp = namespace(values)
    values = values.astype(np.float32) if values.dtype.itemsize < 4 else values
    keys, present = order_keys(values), values == values
    if is_float(values) and (xp is jnp or not present.all()):
        keys = xp.where(present, keys, np.iinfo(keys.dtype).max)
    return *sort_by_key(keys), xp.count_nonzero(present)


def bin_columns(columns: SortedColumns, weights: Array | None, bins: int) -> Bins:
    """A bin for each distinct value if there are enough, and else cuts at weighted quantiles.

    Rows without weight do not count, and get any bin.
    """
    one = functools.partial(_bin_column, weights=weights, bins=bins)
    return map_rows(one, columns, TileCells.TREE_COLUMNS, columns.order.shape[1])


def _bin_column(column: SortedColumns, weights: Array | None, bins: int) -> Bins:
    xp = namespace(column)
    order, rises, present = column
    # `value` numbers the distinct values from 0, and `start` finds the first place of each.
    value, places = running_total(rises), xp.arange(len(order), dtype=np.int32)
    if weights is None:
        total = present.astype(float)
    else:
        mass = xp.where(places < present.astype(np.int32), take(weights, order), 0)
        latest = running_max(xp.where(mass > 0, value + 1, 0))
        value = running_total(xp.diff(latest, prepend=0) > 0)[1:] - 1
        mass_before = running_sum(xp.concatenate([xp.zeros(1), mass]))
        total = mass_before[-1]
    distinct = xp.where(present > 0, value[present - 1] + 1, 0)

    def start(number: Array) -> Array:
        return xp.minimum(searchsorted(value, number), present.astype(np.int32))

    def value_at(quantiles: Array) -> tuple[Array, Array]:
        """The value that each falls in, and the mass before and after that value's rows."""
        if weights is None:
            hit = indexed(value)[xp.ceil(quantiles).astype(np.int32) - 1].get()
            return hit, start(xp.stack([hit, hit + 1])).astype(float)
        hit = indexed(value)[searchsorted(mass_before, quantiles) - 1].get()
        return hit, mass_before[start(xp.stack([hit, hit + 1]))]

    def at_quantiles() -> Array:
        hit, after = quantile_cuts(value_at, total, bins)
        return running_max(xp.where(after, hit + 1, hit))

    cuts = cond(distinct <= bins, lambda: xp.arange(1, bins, dtype=np.int32), at_quantiles)
    first = xp.minimum(xp.concatenate([xp.zeros(1, np.int32), cuts, distinct[None]]), distinct)
    starts, lasts = start(xp.stack([first, first - 1]))
    lowest, highest = (indexed(order)[places].get() for places in (starts[:-1], lasts[1:]))
    return Bins(codes_from(order, starts), lowest, highest)


def quantile_cuts(
    value_at: Callable[[Array], tuple[Array, Array]], total: Array, bins: int
) -> tuple[Array, Array]:
    """The value beside which each cut falls, and whether it falls after it."""
    xp = namespace(total)

    def spare_heavy_values(_: int, state: tuple) -> tuple:
        """A value that holds many rows needs two cuts. The other values share the rest."""
        hit, (before, after) = value_at(state[0])
        heavy = xp.pad(hit[1:] != hit[:-1], (1, 0), constant_values=True) & (
            after - before > 2 * state[1]
        )
        light = total - xp.sum(after - before, where=heavy)
        gap = light / xp.maximum(bins - 2 * heavy.sum(dtype=total.dtype), 1)
        skipped = running_sum(xp.pad(xp.where(heavy, after - before - 2 * gap, 0), (1, 0)))
        middles = running_max(xp.where(heavy, before - skipped[:-1] + gap, 0))
        # A light entry repeats the middle before it, and skips nothing.
        return gap * numbers + skipped[searchsorted(middles, gap * numbers)], gap

    numbers = xp.arange(1, bins, dtype=total.dtype)
    quantiles, _ = fori_loop(0, 3, spare_heavy_values, (total * numbers / bins, total / bins))
    # Each quantile falls among the rows of one value, and moves to the nearer end of those.
    hit, ends = value_at(quantiles)
    return hit, quantiles >= ends.mean(axis=0)


def codes_from(order: Array, starts: Array) -> Array:
    """Each row's bin, given the place in `order` at which each bin starts."""
    xp = namespace(order)
    steps = indexed(xp.zeros(len(order), np.int32))[starts[1:]].add(1, mode="drop")
    codes = running_sum(steps).astype(np.min_scalar_type(len(starts) - 1))
    by_row = indexed(xp.zeros_like(codes))[order]
    return by_row.set(codes, **IN_BOUNDS)
