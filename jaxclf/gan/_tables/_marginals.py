"""Each column's distribution as a few hundred cells, and its values as normal scores.

A cell is a *spike*, one value that several rows share, or else a range around the mean of several
rows. So the summary is bounded, and holds no value that is one row's alone.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import (
    TileCells,
    ascending,
    default_float,
    indexed,
    map_rows,
    namespace,
    searchsorted,
    special_functions,
    stop_gradient,
)
from jaxclf._core.base import Array
from jaxclf._core.inputs import to_parts
from jaxclf.scorers._trees._binning import bin_table

_FEWEST_ROWS, _BINS = 5, 255
_LEAK = 0.1
_VOID = 6.0
"""In the networks' units, the width of an empty stretch of one deviation or more."""


def fewest_rows(rows: int) -> int:
    """How many rows must stand behind each number or level that is kept."""
    return min(_FEWEST_ROWS, rows)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Marginals:
    """The cells of `d` columns, in rising order. Empty ones at its top fill a column up."""

    parts: Array
    """`(3, d, cells, 2)`: each cell's least and greatest value, as floats that add up to it."""
    places: Array
    """`(d, cells, 2)`: those values in the networks' units."""
    shares: Array
    """`(d, cells, 2)`: the share of the column's values before the cell, and up to its end."""
    whole: Array

    @property
    def values(self) -> Array:
        return self.parts.astype(float).sum(axis=0)

    @property
    def spikes(self) -> Array:
        used = self.shares[..., 0] < self.shares[..., 1]
        return used & (self.parts[..., 0] == self.parts[..., 1]).all(axis=0)

    def scores(self, x: Array) -> Array:
        """`(n, d)` values in the networks' units. A column without cells is all gaps."""
        xp = namespace(self, x)
        flat = (each.reshape(len(each), -1) for each in (self.values, self.places))
        scores = _by_column(xp.interp, x.T.astype(float), *flat).T
        return xp.where(xp.isnan(self.parts[0, :, 0, 0])[None], np.nan, scores)

    def clipped(self, scores: Array) -> jax.Array:
        """Scores beyond a spike at an end of the range fall almost onto it.

        Were they to fall right onto it, a column that strayed there whole could never come back.
        """
        low, high = self.places[:, 0, 0], self.places[:, -1, 1]
        low = jnp.where(self.spikes[:, 0], low, -jnp.inf)
        high = jnp.where(
            (self.spikes & (self.places[..., 1] == high[:, None])).any(1), high, jnp.inf
        )
        return (1 - _LEAK) * jnp.clip(scores, low[None], high[None]) + _LEAK * scores

    def restored(self, scores: Array) -> Array:
        """Each score takes a value in its nearest cell."""
        x = _by_column(_in_nearest_cell, scores.T.astype(float), self.places, self.values).T
        return namespace(x).where(self.whole[None], x.round(), x)

    def matched(self, scores: Array) -> "Marginals":
        """With the cells moved to the quantiles of these scores, in which NaN is a gap.

        A smooth generator cannot give a spike its exact share. It does learn the rest, so columns
        without spikes stay as they are.
        """
        xp, ordered = namespace(self, scores), ascending(scores.T.astype(self.places.dtype))
        last = xp.maximum((ordered == ordered).sum(axis=1) - 1, 0).astype(self.shares.dtype)
        ranks = (self.shares.reshape(len(last), -1) * last[:, None]).round().astype(np.int32)
        found = xp.take_along_axis(ordered, ranks, axis=1).reshape(self.places.shape)
        moved = (self.spikes.any(axis=1) & (last > 0))[:, None, None]
        return dataclasses.replace(self, places=xp.where(moved, found, self.places))


def _by_column(function: Callable, *columns: Array) -> Any:
    return map_rows(lambda one: function(*one), columns, TileCells.TREE_COLUMNS, columns[0][0].size)


def _in_nearest_cell(scores: Array, places: Array, values: Array) -> Array:
    xp, cell = namespace(scores), searchsorted((places[:-1, 1] + places[1:, 0]) / 2, scores)
    (start, stop), (low, high) = places[cell].T, values[cell].T
    along = xp.clip((scores - start) / xp.where(stop > start, stop - start, 1), 0, 1)
    return low + along * (high - low)


def marginals_of(x: Array) -> Marginals:
    """Of `(n, d)` floats, in which NaN is a gap. Host data is summarised on the host."""
    xp = namespace(x)
    bins = bin_table(stop_gradient(x), None, min(_BINS, max(len(x), 2)))[0]
    with np.errstate(all="ignore"):
        values, places, shares = _by_column(_summary, x.T, bins.astype(np.int32))
    parts = to_parts(values.reshape(len(values), -1), default_float())
    parts = xp.stack([*parts, *[xp.zeros_like(parts[0])] * (3 - len(parts))])
    return Marginals(
        parts=parts.reshape(3, *values.shape),
        places=places.astype(default_float()),
        shares=shares.astype(default_float()),
        whole=((x == x.round()) | (x != x)).all(axis=0),
    )


def _summary(x: Array, bins: Array) -> tuple[Array, Array, Array]:
    xp, size = namespace(x), 2 * min(_BINS, max(len(x), 2))
    present, x = x == x, xp.where(x == x, x, 0)
    # Halving a bin's range parts the two sides of an empty stretch, and the outliers from the rest.
    low, high = _extremes(x, bins, size)
    halves = xp.where(present, 2 * bins + (x > (low / 2 + high / 2)[bins]).astype(np.int32), size)
    cells = _merged(_total(halves, present.astype(np.int32), size), len(x))[halves]

    counts = _total(cells, xp.ones_like(x), size)[:-1]
    low, high = (ends[:-1] for ends in _extremes(x, cells, size))
    used, last = counts > 0, xp.maximum((counts > 0).sum() - 1, 0)

    def mean(terms: Array) -> Array:
        return _total(cells, terms, size)[:-1] / xp.maximum(counts, 1)

    own = xp.minimum(cells, size - 1)
    # Measured from a value of its own, a spike's mean is exact.
    means = xp.where(used, low, 0) + mean(x - xp.where(cells < size, low[own], 0))
    # As for values that are spread evenly. A mean distance would give away a lone row on one side.
    span = xp.where(high > low, high - low, 1)
    reach = span * xp.sqrt(3 * mean(xp.where(cells < size, (x - means[own]) / span[own], 0) ** 2))
    reach = xp.where(counts < _FEWEST_ROWS, 0, reach)  # It would give a tiny table's rows away.
    values = _ranges(means, reach, used, low[0], high[last])
    values = xp.where(used[:, None], values, values[last, 1])
    ranks = xp.stack([counts.cumsum() - counts, counts.cumsum()], axis=1)
    places = _places(values, ranks)
    places = xp.where(used[:, None], places, places[last, 1])
    return xp.where(used[0], values, np.nan), places, ranks / xp.maximum(counts.sum(), 1)


def _total(cells: Array, terms: Array, size: int) -> Array:
    """The cell after the last takes the rows that have none."""
    return indexed(namespace(terms).zeros(size + 1, terms.dtype))[cells].add(terms)


def _extremes(x: Array, cells: Array, size: int) -> tuple[Array, Array]:
    start = indexed(namespace(x).full(size + 1, -np.inf, x.dtype))[cells]
    return -start.max(-x), start.max(x)


def _merged(counts: Array, rows: int) -> Array:
    """The cell of each half of a bin. Small neighbours share one, and stray rows get none."""
    xp, size, fewest = namespace(counts), len(counts) - 1, fewest_rows(rows)
    counts, outermost = counts[:-1], min(fewest - 1, 1 + rows // 200, (rows - fewest) // 2)
    inward = xp.minimum(counts.cumsum(), counts[::-1].cumsum()[::-1])
    counts = xp.where(inward > outermost, counts, 0)

    large, small = (counts >= fewest).astype(np.int32), xp.where(counts < fewest, counts, 0)
    turns = 2 * large.cumsum() - large + (small.cumsum() - small) // (2 * fewest)
    groups = (xp.diff(turns, prepend=turns[:1]) > 0).cumsum()
    kept = _total(groups, counts, size) >= fewest
    cells = xp.where(kept[groups] & (counts > 0), kept.cumsum()[groups] - 1, size)
    return xp.append(cells, size).astype(np.int32)


def _ranges(means: Array, reach: Array, used: Array, least: Array, most: Array) -> Array:
    """`(cells, 2)`. None touches its neighbour, or passes the column's extremes."""
    xp = namespace(means)
    both = reach[:-1] + reach[1:]
    room = xp.where(used[1:] & (both > 0), 0.99 * xp.diff(means) / xp.where(both > 0, both, 1), 1)
    room = xp.pad(xp.minimum(room, 1), 1, constant_values=1)
    reach = reach * xp.minimum(room[:-1], room[1:])
    low, high = means - reach, means + reach
    return xp.stack([xp.where(low < least, means, low), xp.where(high > most, means, high)], axis=1)


def _places(values: Array, ranks: Array) -> Array:
    """Standardised normal scores. A spike is a point, and clusters stay apart."""
    xp, total, (low, high) = namespace(values), ranks[-1, 1], values.T
    weights = (ranks[:, 1] - ranks[:, 0]) / xp.maximum(total, 1)

    def moments(points: Array, least: float) -> tuple[Array, Array]:
        mean = (weights * points).sum()
        return mean, xp.sqrt(xp.maximum((weights * (points - mean) ** 2).sum(), least**2))

    ranks = xp.where((low == high)[:, None], ranks.mean(axis=1, keepdims=True), ranks)
    scores = special_functions(values).ndtri((ranks + 2) / (total + 4))
    span = high[-1] - low[0]
    low, high = ((ends - low[0]) / xp.where(span > 0, span, 1) for ends in (low, high))
    widths, deviation = high - low, moments((low + high) / 2, 1e-9)[1]
    voids = xp.clip((low[1:] - high[:-1] - widths[1:] - widths[:-1]) / deviation, 0, 1)
    voids = xp.where((widths[1:] > 0) & (widths[:-1] > 0), voids, 0)
    scores = scores + _VOID * xp.pad(voids, (1, 0)).cumsum()[:, None]
    mean, deviation = moments(scores.mean(axis=1), 0.5)
    return (scores - mean) / deviation
