"""The part of binning that no weight affects, so that the trees of a forest share it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxclf._core.backend import (
    TileCells,
    aligned_zeros,
    host_tiles,
    is_float,
    map_in_threads,
    map_rows,
    namespace,
)
from jaxclf._core.base import Array
from jaxclf._core.order import order_keys, sort_by_key

_CELLS_AT_ONCE = 2**20
"""A larger table is sorted in parts, which takes less memory but longer to compile."""
_COLUMNS_AT_ONCE = 4
_ROWS_PER_THREAD = 2**14
"""On shorter columns, threads would mostly wait for the GIL."""


class SortedColumns(NamedTuple):
    """Only the order of values is kept, so no dtype loses any digits."""

    order: Array
    """`(d, n)`: each column's rows by ascending value, and those with NaN last."""
    rises: Array
    """`(d, n - 1)`: whether the next of those values differs."""
    has_nan: Array
    """`(d,)`."""


def column_keys(values: Array) -> Array:
    """`order_keys`, with the greatest for NaN."""
    values = values.astype(np.float32) if values.dtype.itemsize < 4 else values
    keys = order_keys(values)
    if is_float(values) and (isinstance(values, jax.Array) or np.isnan(values.min())):
        return namespace(keys).where(values == values, keys, np.iinfo(keys.dtype).max)
    return keys


def in_order(order: Array, keys: Array, values: Array) -> SortedColumns:
    """The column of these `values`, from its sorted `keys`."""
    has_nan = (keys[-1] == np.iinfo(keys.dtype).max) & is_float(values)
    return SortedColumns(order, keys[1:] != keys[:-1], has_nan)


def sort_column(values: Array) -> tuple[SortedColumns, Array]:
    """One column, and its sorted keys."""
    keys, order = sort_by_key(column_keys(values))
    return in_order(order, keys, values), keys


def sort_columns(x: Array) -> SortedColumns:
    """Sort `(n, d)` values where they lie. Host data keeps its 64 bits although x64 is off."""
    return _sort_on_device(x) if isinstance(x, jax.Array) else _sort_on_host(x)


@jax.jit
def _sort_on_device(x: Array) -> SortedColumns:
    if x.size <= _CELLS_AT_ONCE:
        return jax.vmap(sort_column)(x.T)[0]
    return map_rows(lambda values: sort_column(values)[0], x.T, TileCells.TREE_COLUMNS, len(x))


def _sort_on_host(x: np.ndarray) -> SortedColumns:
    rows, columns = x.shape
    result = SortedColumns(
        aligned_zeros((columns, rows), np.int32),
        aligned_zeros((columns, rows - 1), bool),
        np.zeros(columns, bool),
    )

    def fill(place: int, values: Array) -> None:
        for array, filled in zip(result, sort_column(values)[0], strict=True):
            array[place] = filled

    each_column(x, fill)
    return result


def each_column(x: Array, visit: Callable[[int, Array], None]) -> None:
    """Give `visit` the number and the values of each column of a host table, on several threads."""
    rows, columns = x.shape

    def of_part(first: int) -> None:
        # Reading several columns at once spares most of the passes over a row-major table.
        part = x[:, first : first + _COLUMNS_AT_ONCE]
        own = np.empty(part.shape[::-1], x.dtype)
        for tile in host_tiles(rows, _COLUMNS_AT_ONCE, TileCells.TRANSPOSE):
            own[:, tile] = part[tile].T
        for place, values in enumerate(own, first):
            visit(place, values)

    map_in_threads(of_part, range(0, columns, _COLUMNS_AT_ONCE), 1 + rows // _ROWS_PER_THREAD)
