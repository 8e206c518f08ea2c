"""Distances, in pieces: `finish(sum(term(embed(a) - embed(b))))`."""

import jax
import numpy as np

from jaxclf._core.backend import namespace, round_mantissa, scan, stop_gradient
from jaxclf._core.base import Array

METRICS = ("euclidean", "manhattan", "cosine")

_PARALLEL = 1e-29
"""A cosine distance below this is the rounding of float64 unit vectors."""


def embed(points: Array, metric: str, side: int) -> Array:
    """1 - cos is half the squared chord between unit vectors, which suffers no cancellation."""
    xp = namespace(points)
    if metric != "cosine":
        return points
    squares = sum_in_any_order(points**2)[..., None]
    # A zero vector is orthogonal to everything, so each side gives it an axis of its own.
    blank = [((squares == 0) & (side == axis)).astype(points.dtype) for axis in range(2)]
    return xp.concatenate([points * (1 / xp.sqrt(xp.where(squares > 0, squares, 1))), *blank], -1)


def term(gaps: Array, metric: str) -> Array:
    return namespace(gaps).abs(gaps) if metric == "manhattan" else gaps * gaps


def finish(totals: Array, metric: str) -> Array:
    xp = namespace(totals)
    if metric == "cosine":
        return xp.where(totals < _PARALLEL, 0, totals / 2)
    return xp.sqrt(totals) if metric == "euclidean" else totals


def ranked(totals: Array, metric: str, columns: int, dtype: np.dtype) -> Array:
    """`finish` less the last digits, so that float64's own rounding breaks no tie in `dtype`."""
    if metric == "cosine":  # A zero vector is at a right angle to all, however they round.
        xp = namespace(totals)
        totals = xp.where(xp.abs(totals - 2) < 2e-15 * (columns + 50), 2, totals)
    distances = finish(totals, metric)
    return round_mantissa(distances, 40) if dtype == np.float32 else distances


def rough_distances(gaps: Array, metric: str) -> Array:
    """Euclidean or cosine distances, or a little less, in the precision of the gaps."""
    totals, limits = squared_lengths(gaps), np.finfo(gaps.dtype)
    rounding = (gaps.shape[-1] + 4) * float(limits.eps)
    return finish(totals.clip(max=float(limits.max)) * (1 - rounding), metric)


def grid_for(totals: Array) -> Array:
    """A power of two above each float64 total. Terms rounded to its last digit add up exactly."""
    # Round totals are common, and the odd factor keeps them from lying on the edge between two.
    return round_mantissa(stop_gradient(totals) * 5**0.5, 0)


def sum_in_any_order(terms: Array) -> Array:
    """Over the last axis. In float64 the order of the columns changes no bit, so breaks no tie."""
    totals = terms.sum(axis=-1, keepdims=True)
    if terms.dtype != np.float64:
        return totals[..., 0]
    grid = grid_for(totals)
    return ((terms + grid) - grid).sum(axis=-1)


def pair_totals(
    points: Array, rows: Array, metric: str, unroll: int, grid: Array | None = None
) -> Array:
    """`(points, rows)` sums of the `term`, a column at a time. Terms are rounded to any `grid`."""

    def add_column(totals: Array, column: tuple[Array, Array]) -> tuple[Array, None]:
        terms = term(column[0][:, None] - column[1][None], metric)
        return totals + (terms if grid is None else (terms + grid) - grid), None

    start = namespace(points).zeros((len(points), len(rows)), points.dtype)
    columns = points.T, rows.T.copy()  # NumPy vectorises only along contiguous numbers.
    return scan(add_column, start, columns, unroll=unroll)[0]


def manhattan_totals(points: Array, rows: Array, unroll: int) -> Array:
    """`pair_totals`, for which the host has a compiled loop."""
    if namespace(points, rows) is not np:
        return pair_totals(points, rows, "manhattan", unroll)
    from scipy.spatial.distance import cdist  # Slow to import.

    return cdist(rows, points, "cityblock").T  # A group's minimum then runs along the queries.


def squared_lengths(points: Array) -> Array:
    with jax.default_matmul_precision("highest"):
        return namespace(points).vecdot(points, points)
