"""Columns as bin numbers: a bin for each value if there are enough, and else weighted quantiles.

A column's distinct values that have weight are numbered from 0, and a *cut* is the number of the
first value in a bin. Rows without weight get any bin. Sums are float64: call with x64 on.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclf._core.backend import (
    IN_BOUNDS,
    MeshAxes,
    TileCells,
    indexed,
    map_rows,
    namespace,
    searchsorted,
    sum_over_devices,
    totals,
    while_loop,
)
from jaxclf._core.base import Array
from jaxclf._core.order import running_max, running_sum, running_total, take
from jaxclf.scorers._trees._binning._shards import Shard
from jaxclf.scorers._trees._binning._sorting import SortedColumns, sort_column

_ROUNDS = 4
"""Each round of placing the quantiles finds further values that hold many rows."""
_HALF = 0.5 - 2.0**-45
"""A quantile midway through a value goes after it, however an engine has rounded."""
_SHORT = 2**13
"""Up to this many rows, a table of the values' starts is quick, and compiles sooner than search."""


class Bins(NamedTuple):
    codes: Array
    """`(d, n)`: each row's bin. NaN has the bin after the last."""
    ends: Array
    """`(d, bins, 2)`: a row that holds the bin's least value, and one that holds its greatest."""


def bin_columns(columns: SortedColumns | Array, weights: Array | None, bins: int) -> Bins:
    """Of sorted columns, or of values `(d, n)`."""

    def one(column: SortedColumns | Array) -> Bins:
        ordered = column if isinstance(column, SortedColumns) else sort_column(column)[0]
        return bin_column(ordered, weights, bins)

    return map_rows(one, columns, TileCells.TREE_COLUMNS, jax.tree.leaves(columns)[0].shape[1])


def bin_shard(columns: Any, weights: Array | None, bins: int, axes: MeshAxes) -> Bins:
    """The same, within `by_shard`. All columns go together, so that they share each message."""

    def one(values: Array) -> Bins:
        column, keys = sort_column(values)
        return bin_column(column, weights, bins, keys, axes)

    return jax.vmap(one)(columns)


def bin_column(
    column: SortedColumns,
    weights: Array | None,
    bins: int,
    keys: Array | None = None,
    axes: MeshAxes = (),
) -> Bins:
    """`keys` are given if other devices hold further rows of the column."""
    xp, (starts, ends) = namespace(column), cut_column(column, weights, bins, keys, axes)
    steps = indexed(xp.zeros(len(column.order), np.int32))[starts]
    codes = running_sum(steps.add(1, mode="drop", wrap_negative_indices=False))
    codes = indexed(xp.zeros_like(codes))[column.order].set(codes, **IN_BOUNDS)
    return Bins(codes.astype(np.min_scalar_type(bins)), ends)


def cut_column(
    column: SortedColumns,
    weights: Array | None,
    bins: int,
    keys: Array | None = None,
    axes: MeshAxes = (),
) -> tuple[Array, Array]:
    """The place in the order at which each bin but the first starts, and `Bins.ends`."""
    xp, (order, rises, has_nan) = namespace(column), column
    rows, numbers = len(order), xp.arange(bins + 1, dtype=np.int32)

    # `value` numbers each place in `order`, with NaN as one more value.
    value = running_total(rises)
    if weights is not None:
        missing = has_nan & (value == value[-1])
        mass = xp.where(missing, 0, take(weights, order))
        running_mass = running_sum(xp.concatenate([xp.zeros(1, mass.dtype), mass]))
        latest = running_max(xp.where(missing | (mass > 0), value + 1, 0))
        value = running_total(xp.diff(latest, prepend=0) > 0)[1:] - 1
    distinct, start = value[-1] + 1 - has_nan.astype(np.int32), _inverse(value)

    def mass_before(cuts: Array) -> Array:
        own = start(cuts).astype(float) if weights is None else take(running_mass, start(cuts))
        return sum_over_devices(own, axes)

    def cuts_around(quantiles: Array) -> Array:
        """`(2, quantiles)`: the cuts before and after the value that each falls in."""
        reached = xp.ceil(quantiles) if weights is None else searchsorted(running_mass, quantiles)
        hit = take(value, _clip(reached.astype(np.int32) - 1, 0, rows - 1))
        return xp.maximum(hit, 0)[None] + np.array([[0], [1]], np.int32)

    if keys is None:
        cuts, exact, around = numbers, distinct <= bins, cuts_around
    else:
        shard = Shard(keys, value, start, distinct, axes)
        cuts, exact = shard.exact_cuts(bins)
        around = functools.partial(shard.cuts_around, mass_before)
    cuts = _at_quantiles(cuts, ~exact, around, mass_before, mass_before(distinct[None])[0])

    bounds = xp.minimum(xp.concatenate([cuts[:-1], distinct[None]]), distinct)
    extremes = xp.maximum(xp.stack([bounds[:-1], bounds[1:] - 1], axis=1), 0)
    ends = take(order, xp.minimum(start(extremes), rows - 1))
    return start(bounds[1:]), ends if keys is None else shard.outermost(ends, bounds)


def _inverse(value: Array) -> Callable[[Array], Array]:
    """From a value's number, up to one past the last, to its first place in the column."""
    xp, rows = namespace(value), len(value)
    if rows > _SHORT:
        return functools.partial(searchsorted, value)
    after = xp.arange(rows, dtype=np.int32) + 1
    return functools.partial(take, indexed(xp.zeros(rows + 1, np.int32))[value + 1].max(after))


def _at_quantiles(
    cuts: Array,
    wanted: Array,
    cuts_around: Callable[[Array], Array],
    mass_before: Callable[[Array], Array],
    total: Array,
) -> Array:
    """If `wanted`, move the cuts a `gap` of mass apart, where no value counts as over two gaps."""
    xp, bins = namespace(total), len(cuts) - 1

    def place(state: tuple) -> tuple:
        rounds_left, _, gap, skipped = state
        # Each quantile falls among the rows of one value, and moves to the nearer end of those.
        quantiles = xp.minimum(gap * xp.arange(bins + 1, dtype=gap.dtype) + skipped, total)
        around = cuts_around(quantiles)
        before, after = mass_before(around)
        cuts = xp.where(quantiles >= (before + after) * _HALF, around[1], around[0])

        # A heavy value needs two cuts. The other values share the rest.
        first_hit = after > xp.concatenate([xp.zeros(1, after.dtype), after[:-1]])
        heavy = xp.where(first_hit & (after - before > 2 * gap), after - before, 0)
        mass, count = totals(heavy, (heavy > 0).astype(heavy.dtype))
        narrower = xp.maximum(total - mass, 0) / xp.maximum(bins - 2 * count, 1)
        excess = xp.maximum(heavy - 2 * narrower, 0)
        # From the middle of a heavy value on, the quantiles skip its excess.
        middle = _clip(((after - running_sum(excess)) / narrower).astype(np.int32), 1, bins)
        skipped = running_sum(indexed(xp.zeros_like(skipped))[middle].add(excess))
        return xp.where(narrower < gap, rounds_left - 1, 0), cuts, narrower, skipped

    state = _ROUNDS * wanted.astype(np.int32), cuts, total / bins, xp.zeros(bins + 1, total.dtype)
    return while_loop(lambda state: state[0] > 0, place, state)[1]


def _clip(index: Array, first: int, last: int) -> Array:
    """NumPy's own takes several times as long on a short array."""
    xp = namespace(index)
    return xp.maximum(xp.minimum(index, last), first)
