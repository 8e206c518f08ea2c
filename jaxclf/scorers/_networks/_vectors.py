"""From the cells of a table to vectors.

A number's vector is piecewise linear in it, between knots at its column's quantiles (Gorishniy,
Rubachev and Babenko, 2022). A level has a vector of its own. Both start with a mean of 0 over the
training rows, so 0 stands for what training never saw.
"""

from collections.abc import Sequence

import numpy as np

from jaxclf._core.backend import (
    IN_BOUNDS,
    default_float,
    indexed,
    namespace,
    random_normal,
    split_key,
)
from jaxclf._core.base import Array
from jaxclf._core.inputs import Parts
from jaxclf.scorers._trees import find_bins

GAP = -1.0
"""The position of a missing number."""
SAMPLE = 4096
"""Rows enough to centre a column."""
_SPREAD = 0.5
_RARE = 10.0
"""A level with about this many rows, or fewer, could not unlearn a random start."""


def locate(knots: Array, x: Parts) -> Array:
    """`(n, d)` positions: k at the knot k of `(parts, d, bins + 1)`, and in proportion between.

    A column that held only gaps has falling knots. There a number says no more than a gap.
    """
    xp, (_, columns, count) = namespace(knots, x), knots.shape
    below = find_bins(knots, x).T.astype(np.int32).clip(1, count - 1) - 1
    first = below + count * xp.arange(columns, dtype=np.int32)[None]
    low, high = (knots.reshape(len(knots), -1)[:, place] / 2 for place in (first, first + 1))
    width = (high - low).sum(axis=0)
    way = sum(part / 2 - end for part, end in zip(x, low, strict=False)) - low[len(x) :].sum(axis=0)
    inside = (way > 0) & (way < width)
    share = xp.where(inside, way / xp.where(inside, width, 1), (way > 0).astype(way.dtype))
    is_gap = xp.isnan(x[0]) | (knots[:1, :, -1] < knots[:1, :, 0])
    return xp.where(is_gap, GAP, below.astype(way.dtype) + share)


def mean_ramps(positions: Array, weights: Array, bins: int) -> Array:
    """`(d, bins + 1)`: how much of each bin lies below a number, and last the share of gaps."""
    xp, weights = namespace(positions, weights), weights.astype(positions.dtype)[:, None]
    known = xp.where(positions == GAP, 0, weights)
    ramps = (positions[..., None] - np.arange(bins, dtype=positions.dtype)[None, None]).clip(0, 1)
    means = (known[..., None] * ramps).sum(axis=0) / xp.maximum(known.sum(axis=0), 1e-30)[:, None]
    gaps = (weights - known).sum(axis=0) / xp.maximum(weights.sum(), 1e-30)
    return xp.concatenate([means, gaps[:, None]], axis=1)


def slots_of(codes: Array, levels: Sequence[int]) -> Array:
    """Each cell's row among the levels' vectors. Row 0 is for unseen levels; a gap is a level."""
    xp, counts = namespace(codes), np.array(levels, np.int32)[None]
    gaps = np.cumsum(counts + 1, axis=1, dtype=np.int32)
    known = (codes >= 0) & (codes < counts.astype(codes.dtype))
    own = xp.where(known, codes, 0).astype(np.int32) + (gaps - counts)
    return xp.where(known, own, xp.where(codes == codes, 0, gaps))


def embed(slopes: Array, vectors: Array, means: Array, positions: Array, slots: Array) -> Array:
    """`(n, columns, width)`: the numbers' vectors, and then the levels'."""
    xp, (columns, size, width) = namespace(slopes, positions), slopes.shape
    # A vector at the start of each bin, and its slope from there. A gap's stands last.
    below = np.tri(size - 1, k=-1, dtype=slopes.dtype)[None] - means[:, None, :-1]
    starts = xp.concatenate([below @ slopes[:, :-1], slopes[:, -1:]], axis=1)
    table = xp.concatenate([starts, slopes], axis=-1).reshape(columns * size, 2 * width)

    bins = xp.where(positions == GAP, size - 1, positions.clip(0, size - 2)).astype(np.int32)
    cells = indexed(table)[bins + size * np.arange(columns, dtype=np.int32)[None]].get(**IN_BOUNDS)
    way = xp.where(positions == GAP, 0, positions - bins.astype(positions.dtype))[..., None]
    return xp.concatenate([cells[..., :width] + way * cells[..., width:], vectors[slots]], axis=1)


def first_vectors(
    key: Array, means: Array, slots: Array, weights: Array, levels: Sequence[int], width: int
) -> tuple[Array, Array]:
    """Random `slopes` and `vectors`. A number's vector starts as a line in its position."""
    xp, dtype, keys = namespace(key, means, slots, weights), default_float(), split_key(key)
    ramps = means[:, :-1]
    covariance = xp.minimum(ramps[:, None], ramps[..., None]) - ramps[:, None] * ramps[..., None]
    deviation = xp.maximum(covariance.sum(axis=(1, 2)), 0.04) ** 0.5
    line, gap = _SPREAD * random_normal(keys[0], (2, len(means), 1, width), dtype)
    line = xp.repeat(line / deviation[:, None, None], ramps.shape[1], axis=1)
    slopes = xp.where((means > 0)[..., None], xp.concatenate([line, gap], axis=1), 0)

    column = np.repeat(np.arange(len(levels) + 1, dtype=np.int32), [1, *(n + 1 for n in levels)])
    mass = xp.broadcast_to(weights.astype(dtype)[:, None], slots.shape)
    rows = indexed(xp.zeros(len(column), dtype))[slots.ravel()].add(mass.ravel())[:, None]
    trust = xp.where(column[:, None] > 0, rows / (rows + _RARE), 0)
    vectors = _SPREAD * trust * random_normal(keys[1], (len(column), width), dtype)
    member = (np.arange(len(levels) + 1)[:, None] == column[None]).astype(dtype)
    centres = member @ (rows * vectors) / weights.astype(dtype).sum()
    return slopes, xp.where(trust > 0, vectors - centres[column], 0)
