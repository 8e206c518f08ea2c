"""Rows and queries as points in the space where they are compared."""

from typing import NamedTuple

import numpy as np

from jaxclf._core.backend import any_of, cond, namespace
from jaxclf._core.base import Array
from jaxclf._core.inputs import Parts
from jaxclf.scorers._neighbours._distances import embed, ranked
from jaxclf.scorers._neighbours._pending import pick


class Rows(NamedTuple):
    """The training rows. They become points a few at a time, so that no copy of all is made."""

    parts: Parts
    live: Array
    origin: Array | None
    metric: str
    dtype: np.dtype
    """That of the distances returned. They are ranked with more digits than that."""
    points: Array | None = None
    """All the points, if they were worked out in advance."""

    def take(self, index: Array) -> tuple[Array, Array]:
        """The points of these rows, and which are live. None past the end is."""
        live = pick(self.live, index) & (index < len(self.live))
        if self.points is not None:
            return pick(self.points, index), live
        return self.to_points(pick(self.parts, index), side=1), live

    def to_points(self, parts: Parts, side: int) -> Array:
        """Queries (side 0) or rows (side 1). If that takes any arithmetic, it is in float64."""
        if len(parts) == 1 and self.origin is None and self.metric != "cosine":
            return parts[0]
        total = parts[0].astype(np.float64)
        if self.origin is not None:
            total -= self.origin[(None,) * (total.ndim - 1)].astype(np.float64)
        for part in parts[1:]:
            total += part.astype(np.float64)
        return embed(total, self.metric, side)

    def ranked(self, totals: Array) -> Array:
        return ranked(totals, self.metric, self.parts[0].shape[1], self.dtype)


def origin_of(parts: Parts, live: Array, metric: str) -> Array | None:
    """What to subtract from columns of int64, such as nanoseconds, so that they fit a float64."""
    if len(parts) == 1 or metric == "cosine":
        return None
    xp, rows = namespace(live), parts[0]

    def nearest_to_zero() -> Array:
        low = rows.min(axis=0, where=live[:, None], initial=np.inf)
        high = rows.max(axis=0, where=live[:, None], initial=-np.inf)
        nearest = xp.maximum(low, 0) + xp.minimum(high, 0)
        return xp.where((abs(nearest) >= 2.0**53) & (abs(nearest) <= 2.0**64), nearest, 0)

    # A column with one small value needs no origin.
    first = rows[live.argmax()]
    return cond(any_of(abs(first) >= 2.0**53), nearest_to_zero, lambda: xp.zeros_like(first))


def gaps(rows: Array, points: Array, dtype: type) -> Array:
    """`(queries, m, d)` rows less their query's point, in `dtype` at least. NumPy reuses `rows`."""
    wide = np.result_type(rows.dtype, points.dtype, dtype)
    rows = rows.astype(wide, copy=False)
    rows -= points[:, None].astype(wide)
    return rows
