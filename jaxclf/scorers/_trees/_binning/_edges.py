"""Bins that many trees share: a table's codes, the edges between them, and later rows' codes."""

import jax
import numpy as np

from jaxclf._core.backend import (
    IN_BOUNDS,
    MeshAxes,
    by_shard,
    fori_loop,
    hide_constants,
    indexed,
    namespace,
    row_axes,
    unbatched,
)
from jaxclf._core.base import Array
from jaxclf._core.inputs import MOST_PARTS, Parts
from jaxclf._core.order import parts_at_most
from jaxclf.scorers._trees._binning._bins import Bins, bin_columns, bin_shard
from jaxclf.scorers._trees._binning._host import bin_on_host
from jaxclf.scorers._trees._binning._sorting import SortedColumns, sort_columns
from jaxclf.scorers._trees._binning._thresholds import thresholds_between, values_at


def bin_rows(x: Array, weights: Array | None, bins: int) -> Bins:
    """Bin `(n, d)` values where they lie. `weights` may be a mask."""
    if namespace(x, weights) is np:
        return bin_on_host(x, weights, bins)
    axes = row_axes(len(x)) if isinstance(x, jax.Array) else ()
    # Under `vmap`, all weightings share a sort that comes first.
    return _bin(x if axes or weights is None else sort_columns(x), weights, bins=bins, axes=axes)


def bin_table(x: Array, live: Array | None, bins: int) -> tuple[Array, Array, Array]:
    """The codes `(d, n)`, the edges `(3, d, bins - 1)` in parts, and which of those are blurred.

    Only `live` rows count.
    """
    codes, ends = bin_rows(x, live, bins)
    xp, columns = namespace(codes), x.shape[1]
    rows = xp.stack([ends[:, :-1, 1], ends[:, 1:, 0]], axis=-1).reshape(-1, 2)
    column, edge = np.divmod(np.arange(len(rows), dtype=np.int32), bins - 1)
    low, high = codes[column[:, None], rows].astype(np.int32).T
    # The other edges have rows on one side only.
    between = (low <= edge) & (edge < high) & (high < bins)
    first, rest, apart = thresholds_between(values_at(x, rows, column), between)
    edges = xp.concatenate([xp.where((low > edge) & (low < bins), -np.inf, first)[None], rest.T])
    return codes, edges.reshape(3, columns, bins - 1), ~apart.reshape(columns, bins - 1)


def bin_knots(x: Array, live: Array | None, bins: int) -> Array:
    """`(3, d, bins + 1)` in parts: each bin's least value, and then the column's greatest.

    They are finite. An empty bin repeats the next knot, and a column of gaps has zeros.
    """
    ends = bin_rows(x, live, bins).ends
    xp, column = namespace(ends), np.arange(x.shape[1], dtype=np.int32)
    parts = list(values_at(x, xp.concatenate([ends[:, :, 0], ends[:, -1:, 1]], axis=1), column))
    knots = xp.stack(parts + [xp.zeros_like(parts[0])] * (MOST_PARTS - len(parts)))
    inside = parts_at_most(list(knots), list(knots[..., -1:])) & ~xp.isnan(knots[0])
    return xp.nan_to_num(xp.where(inside[None], knots, knots[..., -1:]))


@jax.jit(static_argnames=("bins", "axes"))
def _bin(x: SortedColumns | Array, weights: Array | None, *, bins: int, axes: MeshAxes) -> Bins:
    def on_device(x: SortedColumns | Array, weights: Array | None) -> tuple[Array, Array]:
        mass = None if weights is None else weights.astype(float)
        columns = x if isinstance(x, SortedColumns) else x.T
        if axes:
            codes, ends = bin_shard(columns, mass, bins, axes)
        else:
            codes, ends = bin_columns(columns, mass, bins)
        return ends, codes.T

    @unbatched
    @jax.enable_x64(True)
    def one(rows: tuple) -> Bins:
        ends, codes = by_shard(on_device, axes, *rows)
        return Bins(codes.T, ends)

    return one(hide_constants((x, weights)))


def find_bins(edges: Array, x: Parts) -> Array:
    """The codes `(d, n)` of values `(n, d)`, by bisection."""
    xp, (_, columns, count) = namespace(edges, x), edges.shape
    values, flat = [part.T for part in x], edges.reshape(len(edges), -1)
    before = count * xp.arange(columns, dtype=np.int32)[:, None] - 1

    def halve(step: Array, passed: Array) -> Array:
        trial = xp.minimum(passed + (2 ** (count.bit_length() - 1) >> step), count)
        edge = [indexed(part)[before + trial].get(**IN_BOUNDS) for part in flat]
        return xp.where(parts_at_most(values, edge), passed, trial)

    passed = fori_loop(
        xp.int32(0), xp.int32(count.bit_length()), halve, xp.zeros(values[0].shape, np.int32)
    )
    return xp.where(xp.isnan(values[0]), count + 1, passed).astype(np.min_scalar_type(count + 1))
