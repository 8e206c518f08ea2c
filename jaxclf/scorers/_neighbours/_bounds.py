"""Lower bounds on the distances from queries to groups of consecutive rows.

Each is `(queries, groups)`, and is worked out for at most `most` rows at a time. A group with no
live row has inf. Inexact bounds are rounded to float32, which alone has a fast `top_k`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxclf._core.backend import Tile, dot, even_size, fold_tiles, namespace
from jaxclf._core.base import Array
from jaxclf.scorers._neighbours._distances import (
    finish,
    grid_for,
    manhattan_totals,
    pair_totals,
    squared_lengths,
)
from jaxclf.scorers._neighbours._points import Rows


def by_matmul(
    rows: Rows, points: Array, centre: Array, precision: Any, group: int, most: int
) -> Array:
    """From |q - x|^2 = |q|^2 - 2 q.x + |x|^2, less all that its rounding could add."""
    xp, limits = namespace(points), np.finfo(precision)
    far = float(limits.max) / 2  # A matmul may spoil infinities.

    def centred(points: Array) -> tuple[Array, Array]:
        wide = np.result_type(points.dtype, precision)
        points = points.astype(wide, copy=False) - centre.astype(wide)
        points = points.astype(precision, copy=False)
        squares = squared_lengths(points)
        fits = squares < far / 8
        # A row's square is rounded by d / 2 eps as it is summed, and by d eps more in the matmul.
        terms = 1.5 * points.shape[1] + 10
        squares = squares * (1 - terms * float(limits.eps)) - 4 * terms * float(limits.tiny)
        return xp.where(fits[:, None], points, 0), xp.where(fits, squares, -np.inf)

    # As one more column, the rows' squares cost no pass of their own.
    queries, their_squares = centred(points)
    queries = xp.pad(queries, ((0, 0), (0, 1)), constant_values=1)

    def of_tile(tile: Array, live: Array) -> Array:
        tile, squares = centred(tile)
        squares = xp.where(live, squares.clip(min=-far), far)
        totals = dot(xp.column_stack([xp.where(live[:, None], -2 * tile, 0), squares]), queries.T)
        totals = totals.reshape(-1, group, len(queries)).min(axis=1).T + their_squares[:, None]
        totals = xp.where(totals > 0.75 * far, np.inf, xp.where(totals > 0, totals, 0))
        return finish(totals, rows.metric)

    return _over_tiles(of_tile, rows, len(points), group, most, np.float32)


def by_differences(rows: Rows, points: Array, unroll: int, group: int, most: int) -> Array:
    """For the Manhattan distance, which has no square to expand."""

    def of_tile(tile: Array, live: Array) -> Array:
        totals = manhattan_totals(points.astype(np.float64), tile.astype(np.float64), unroll)
        return _least_live(totals, live, group)

    return _over_tiles(of_tile, rows, len(points), group, most, np.float32)


def by_measuring(rows: Rows, points: Array, unroll: int, group: int, most: int) -> Array:
    """The exact distance to each group's nearest row."""

    def of_tile(tile: Array, live: Array) -> Array:
        pairs = points.astype(np.float64), tile.astype(np.float64), rows.metric, unroll
        totals = pair_totals(*pairs, grid_for(pair_totals(*pairs)))
        return rows.ranked(_least_live(totals, live, group))

    return _over_tiles(of_tile, rows, len(points), group, most, np.float64)


def _least_live(totals: Array, live: Array, group: int) -> Array:
    totals = namespace(live).where(live[None], totals, np.inf)
    return totals.reshape(len(totals), -1, group).min(axis=2)


def _over_tiles(
    of_tile: Callable[[Array, Array], Array],
    rows: Rows,
    queries: int,
    group: int,
    most: int,
    dtype: Any,
) -> Array:
    xp, groups = namespace(rows.live), -(-len(rows.live) // group)
    width = even_size(groups, most // group)
    groups += -groups % width
    if width == groups:
        return of_tile(*rows.take(xp.arange(groups * group, dtype=np.int32))).astype(dtype)

    def visit(tile: Tile, bounds: Array) -> Array:
        least = of_tile(*rows.take(tile.rows())).astype(dtype)
        return Tile(tile.start // group, width).put(bounds, least, axis=1)

    bounds = xp.zeros((queries, groups), dtype)
    return fold_tiles(visit, bounds, groups * group, width * group)
