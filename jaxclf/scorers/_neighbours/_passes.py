"""One pass of the search over the queries not yet settled, in tiles that bound its memory."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxclf._core.backend import TileCells, even_size, namespace, program
from jaxclf._core.base import Array
from jaxclf._core.inputs import Parts
from jaxclf._core.order import column_medians
from jaxclf.scorers._neighbours._bounds import by_differences, by_matmul, by_measuring
from jaxclf.scorers._neighbours._branch_and_bound import (
    Found,
    Sizes,
    best_first,
    exhaustive,
    shortlist,
)
from jaxclf.scorers._neighbours._pending import pick, update_unless
from jaxclf.scorers._neighbours._points import Rows, origin_of

_FEW_ROUNDS = 3
_SAMPLE = 31


class Pass(NamedTuple):
    """A method of `_branch_and_bound`, the bounds that it is given, and its tiles."""

    method: Callable[..., Found]
    precision: type = np.float64
    """Of the bounds."""
    share: float = 1
    """Of the rows, which `best_first` measures before it gives a query up."""
    spare: int = 0
    """How many groups to measure at a time, beyond k."""
    balance: int = 2
    """More of it makes larger groups, which are quicker to rank and slower to measure."""
    queries: int = 256
    """The most to bound at a time; likewise `rows`, and their `cells`."""
    rows: int = 2048
    cells: int = TileCells.DISTANCES
    points_ahead: bool = False
    """Whether to work all rows' points out first, and not in each gather."""


QUICK = Pass(shortlist, np.float32, spare=6, balance=8, queries=700, rows=4096)
"""It settles nearly every query, unless the data are awkward or full of ties."""
THOROUGH = Pass(best_first, spare=30)
MANHATTAN = Pass(best_first, spare=6, queries=32, rows=1024)
EXHAUSTIVE = Pass(exhaustive, balance=8, queries=32, rows=1024)
"""Where a query ties with much of the table, this is several times quicker than rounds."""
ALL_IN_ONE = Pass(best_first, spare=1, balance=1, rows=8192, cells=2**20)
"""For a small search, which need not compile `QUICK` as well."""


@program("step", "metric")
def run_pass(
    parts: Parts, live: Array, queries: Parts, found: Found, *, step: Pass, metric: str
) -> Found:
    """Search anew for the queries that `found` leaves unsettled."""
    xp = namespace(live)
    rows = Rows(parts, live, origin_of(parts, live, metric), metric, found.distances.dtype)
    if step.points_ahead:
        rows = rows._replace(points=rows.to_points(parts, side=1))

    def run(room: int) -> Found:
        with jax.enable_x64(True):
            return _sweep(rows, queries, found, step, room)

    few = len(live) <= 1024 and len(queries[0]) <= 256
    return TileCells.NEIGHBOURS.tile(lambda room: 1 if few else room, run, xp)


def _sweep(rows: Rows, queries: Parts, found: Found, step: Pass, room: int) -> Found:
    """`room` is how many times a CPU's tiles to take at once."""
    count, k = found.indices.shape
    size, sizes = _sizes(step, len(rows.live), queries[0].shape[1], count, k, room)
    bounds_of = _bounding(rows, queries, step, sizes.group, room)
    to_measure = step.share * len(rows.live)
    most_rounds = max(_FEW_ROUNDS, math.ceil(to_measure / (sizes.kept * sizes.group)))

    def settle(which: Array, _: Found) -> Found:
        points = rows.to_points(pick(queries, which), side=0)
        bounds = bounds_of(points)
        if step.method is best_first:
            new = best_first(rows, points, bounds, sizes, most_rounds, skipped=which == count)
        else:
            new = step.method(rows, points, bounds, sizes)
        return new._replace(distances=new.distances.astype(rows.dtype))

    return update_unless(found.settled, settle, found, size)


def _sizes(
    step: Pass, rows: int, columns: int, queries: int, k: int, room: int
) -> tuple[int, Sizes]:
    """How many queries to bound at a time, and how to measure them."""
    kept = k + step.spare
    group = 2 ** round(math.log2(max(1, step.balance * rows / (kept * max(columns, 32)))) / 2)
    most = min(step.queries, TileCells.DISTANCE_BOUNDS * group // rows)
    size = even_size(queries, most if step.method is exhaustive else min(room, 4) * most)
    at_once = even_size(size, room * TileCells.DISTANCES // (kept * group * columns))
    return size + -size % at_once, Sizes(k, group, kept, at_once)


def _bounding(
    rows: Rows, queries: Parts, step: Pass, group: int, room: int
) -> Callable[[Array], Array]:
    """The function that bounds the distances of some points."""
    count, columns = queries[0].shape
    most, unroll = min(step.rows, step.cells // columns), 8 * min(room, 8)
    if step.method is exhaustive:
        return lambda points: by_measuring(rows, points, unroll, group, room * most)
    if rows.metric == "manhattan":
        return lambda points: by_differences(rows, points, unroll, group, room * most)
    # A matmul's rounding grows with the points' distance from its centre.
    median = column_medians(queries[0][:: math.ceil(count / _SAMPLE)])
    centre = rows.to_points((median[None].astype(rows.parts[0].dtype),), side=1)
    most *= max(1, room // 4)
    return lambda points: by_matmul(rows, points, centre, step.precision, group, most)
