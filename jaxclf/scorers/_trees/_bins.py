"""Columns as bin numbers. Only the order of values counts, so no dtype loses any."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core.backend import TileCells, aligned_zeros, host_tiles, is_float, namespace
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


class SortedColumns(NamedTuple):
    order: Array
    """`(d, n)`: each column's rows by ascending value, and those with NaN last."""
    rises: Array
    """`(d, n - 1)`: whether the next of those values is greater."""
    present: Array
    """`(d,)`: how many values are not NaN."""


class Bins(NamedTuple):
    codes: jax.Array
    """`(d, n)`: each row's bin. NaN has the bin after the last."""
    lowest: jax.Array
    """`(d, bins)`: a row that holds the bin's least value; likewise `highest`."""
    highest: jax.Array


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

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as threads:
        list(threads.map(fill, range(0, columns, _COLUMNS_AT_ONCE)))
    return jax.device_put(result)


@jax.jit
def _sort_on_device(x: jax.Array) -> SortedColumns:
    return lax.map(_sort_column, x.T)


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


def bin_columns(columns: SortedColumns, weights: jax.Array | None, bins: int) -> Bins:
    """A bin for each distinct value if there are enough, and else cuts at weighted quantiles.

    Rows without weight do not count, and get any bin.
    """
    return lax.map(lambda column: _bin_column(column, weights, bins), columns)


def _bin_column(column: SortedColumns, weights: jax.Array | None, bins: int) -> Bins:
    order, rises, present = map(jnp.asarray, column)
    # `value` numbers the distinct values from 0, and `start` finds the first place of each.
    value, places = running_total(rises), jnp.arange(len(order), dtype=jnp.int32)
    if weights is None:
        total = present.astype(float)
    else:
        mass = jnp.where(places < present, take(weights, order), 0)
        latest = running_max(jnp.where(mass > 0, value + 1, 0))
        value = running_total(jnp.diff(latest, prepend=0) > 0)[1:] - 1
        mass_before = running_sum(jnp.pad(mass, (1, 0)))
        total = mass_before[-1]
    distinct = jnp.where(present > 0, value[present - 1] + 1, 0)

    def start(number: jax.Array) -> jax.Array:
        return jnp.minimum(jnp.searchsorted(value, number), present.astype(jnp.int32))

    def value_at(quantiles: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The value that each falls in, and the mass before and after that value's rows."""
        if weights is None:
            hit = value[jnp.ceil(quantiles).astype(jnp.int32) - 1]
            return hit, start(jnp.stack([hit, hit + 1])).astype(float)
        hit = value[jnp.searchsorted(mass_before, quantiles) - 1]
        return hit, mass_before[start(jnp.stack([hit, hit + 1]))]

    hit, after = quantile_cuts(value_at, total, bins)
    cuts = lax.cummax(jnp.where(after, hit + 1, hit))
    cuts = jnp.where(distinct <= bins, jnp.arange(1, bins, dtype=jnp.int32), cuts)
    first = jnp.minimum(jnp.concatenate([jnp.zeros(1, jnp.int32), cuts, distinct[None]]), distinct)
    starts, lasts = start(jnp.stack([first, first - 1]))
    return Bins(codes_from(order, starts), order[starts[:-1]], order[lasts[1:]])


def quantile_cuts(
    value_at: Callable[[jax.Array], tuple[jax.Array, jax.Array]], total: jax.Array, bins: int
) -> tuple[jax.Array, jax.Array]:
    """The value beside which each cut falls, and whether it falls after it."""

    def spare_heavy_values(_: int, state: tuple) -> tuple:
        """A value that holds many rows needs two cuts. The other values share the rest."""
        hit, (before, after) = value_at(state[0])
        heavy = jnp.pad(hit[1:] != hit[:-1], (1, 0), constant_values=True) & (
            after - before > 2 * state[1]
        )
        light = total - jnp.sum(after - before, where=heavy)
        gap = light / jnp.maximum(bins - 2 * heavy.sum(dtype=total.dtype), 1)
        skipped = running_sum(jnp.pad(jnp.where(heavy, after - before - 2 * gap, 0), (1, 0)))
        middles = lax.cummax(jnp.where(heavy, before - skipped[:-1] + gap, 0))
        # A light entry repeats the middle before it, and skips nothing.
        return gap * numbers + skipped[jnp.searchsorted(middles, gap * numbers)], gap

    numbers = jnp.arange(1, bins, dtype=total.dtype)
    quantiles, _ = lax.fori_loop(0, 3, spare_heavy_values, (total * numbers / bins, total / bins))
    # Each quantile falls among the rows of one value, and moves to the nearer end of those.
    hit, ends = value_at(quantiles)
    return hit, quantiles >= ends.mean(axis=0)


def codes_from(order: jax.Array, starts: jax.Array) -> jax.Array:
    """Each row's bin, given the place in `order` at which each bin starts."""
    steps = jnp.zeros(len(order), jnp.int32).at[starts[1:]].add(1, mode="drop")
    codes = running_sum(steps).astype(np.min_scalar_type(len(starts) - 1))
    by_row = jnp.zeros_like(codes).at[order]
    return by_row.set(codes, mode="promise_in_bounds", wrap_negative_indices=False)
