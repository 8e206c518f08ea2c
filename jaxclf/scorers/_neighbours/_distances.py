"""Distances, in pieces: `finish(sum(term(embed(a) - embed(b))))`."""

import numpy as np

from jaxclf._core.backend import (
    namespace,
    round_mantissa,
    stop_gradient,
    sum_last,
)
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


def rough_totals(points: Array, rows: Array, metric: str) -> Array:
    """The sum of the `term` over the last axis, or a little less. NumPy overwrites `rows`."""
    rows -= points
    totals = sum_last(term(rows, metric)) if metric == "manhattan" else squared_lengths(rows)
    limits = np.finfo(rows.dtype)
    return totals.clip(max=float(limits.max)) * (1 - (rows.shape[-1] + 4) * float(limits.eps))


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


def squared_lengths(points: Array) -> Array:
    return np.vecdot(points, points) if isinstance(points, np.ndarray) else (points**2).sum(axis=-1)


def finish(totals: Array, metric: str) -> Array:
    xp = namespace(totals)
    if metric == "cosine":
        return xp.where(totals < _PARALLEL, 0, totals / 2)
    return xp.sqrt(totals) if metric == "euclidean" else totals
