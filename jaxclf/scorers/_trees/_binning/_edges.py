"""Bins that many trees share: a table's codes, the edges between them, and later rows' codes."""

import jax
import numpy as np

from jaxclf._core.backend import (
    IN_BOUNDS,
    MeshAxes,
    aligned_zeros,
    by_shard,
    fori_loop,
    hide_constants,
    indexed,
    namespace,
    program,
    row_axes,
    unbatched,
)
from jaxclf._core.base import Array
from jaxclf._core.inputs import Parts
from jaxclf._core.order import parts_at_most
from jaxclf.scorers._trees._binning._bins import Bins, bin_columns, bin_shard
from jaxclf.scorers._trees._binning._sorting import SortedColumns, each_sorted_column, sort_columns
from jaxclf.scorers._trees._binning._thresholds import thresholds_between, values_at


def bin_table(x: Array, live: Array | None, bins: int) -> tuple[Array, Array, Array]:
    """The codes `(d, n)`, the edges `(3, d, bins - 1)` in parts, and which of those are blurred.

    Only `live` rows count. The work is done where the arrays lie.
    """
    if namespace(x, live) is np:
        codes, ends = _bin_on_host(x, live, bins)
    else:
        axes = row_axes(len(x)) if isinstance(x, jax.Array) else ()
        codes, ends = _bin(x if axes else sort_columns(x), live, bins=bins, axes=axes)
    xp, columns = namespace(codes), x.shape[1]
    rows = xp.stack([ends[:, :-1, 1], ends[:, 1:, 0]], axis=-1).reshape(-1, 2)
    column, edge = np.divmod(np.arange(len(rows), dtype=np.int32), bins - 1)
    low, high = codes[column[:, None], rows].astype(np.int32).T
    # The other edges have rows on one side only.
    between = (low <= edge) & (edge < high) & (high < bins)
    first, rest, apart = thresholds_between(values_at(x, rows, column), between)
    edges = xp.concatenate([xp.where((low > edge) & (low < bins), -np.inf, first)[None], rest.T])
    return codes, edges.reshape(3, columns, bins - 1), ~apart.reshape(columns, bins - 1)


def _bin_on_host(x: Array, live: Array | None, bins: int) -> Bins:
    """A column at a time, since the sorted order of them all would take as much memory as `x`."""
    codes = aligned_zeros(x.shape[::-1], np.min_scalar_type(bins))
    ends = np.zeros((x.shape[1], bins, 2), np.int32)

    def fill(place: int, column: SortedColumns) -> None:
        one = jax.tree.map(lambda array: array[None], column)
        codes[place : place + 1], ends[place : place + 1] = _bin(one, live, bins=bins, axes=())

    each_sorted_column(x, fill)
    return Bins(codes, ends)


@program("bins", "axes")
def _bin(columns: SortedColumns | Array, live: Array | None, *, bins: int, axes: MeshAxes) -> Bins:
    def on_device(columns: SortedColumns | Array, live: Array | None) -> tuple[Array, Array]:
        mass = None if live is None else live.astype(float)
        if isinstance(columns, SortedColumns):
            codes, ends = bin_columns(columns, mass, bins)
        else:
            codes, ends = bin_shard(columns, mass, bins, axes)
        return ends, codes.T

    @unbatched
    @jax.enable_x64(True)
    def one(rows: tuple) -> Bins:
        ends, codes = by_shard(on_device, axes, *rows)
        return Bins(codes.T, ends)

    return one(hide_constants((columns, live)))


def find_bins(edges: Array, x: Parts) -> Array:
    """The codes `(d, n)` of values `(n, d)`, by bisection."""
    xp, (_, columns, count) = namespace(edges, x), edges.shape
    values, flat = [part.T for part in x], edges.reshape(3, -1)
    before = count * xp.arange(columns, dtype=np.int32)[:, None] - 1

    def halve(step: Array, passed: Array) -> Array:
        trial = xp.minimum(passed + (2 ** (count.bit_length() - 1) >> step), count)
        edge = [indexed(part)[before + trial].get(**IN_BOUNDS) for part in flat]
        return xp.where(parts_at_most(values, edge), passed, trial)

    passed = fori_loop(
        xp.int32(0), xp.int32(count.bit_length()), halve, xp.zeros(values[0].shape, np.int32)
    )
    return xp.where(xp.isnan(values[0]), count + 1, passed).astype(np.min_scalar_type(count + 1))
