"""One pass of the search for nearest neighbours, in bounded memory.

Training rows form small groups of consecutive rows. A pass bounds each group's distance to a query
from below, and the few groups with the least bounds are measured row by row. The nearest of those
rows are measured again, in float64. The query is settled if no other bound reaches its k-th
neighbour.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclf._core.backend import (
    Tile,
    TileCells,
    ascending,
    dot,
    even_size,
    fold_tiles,
    indexed,
    join_tiles,
    namespace,
    program,
    round_mantissa,
    scan,
    smallest,
)
from jaxclf._core.base import Array
from jaxclf._core.inputs import Parts
from jaxclf._core.order import running_total, take
from jaxclf.scorers._neighbours._distances import (
    embed,
    finish,
    grid_for,
    rough_totals,
    squared_lengths,
    sum_in_any_order,
    term,
)


class Pass(NamedTuple):
    matmul: type | None
    """The precision in which to expand the square. None takes differences."""
    spare: int
    """How many groups, and then rows, to keep beyond k. With none, all is measured exactly."""
    queries: int
    """The most to take at a time; likewise `rows`."""
    rows: int


LAST = Pass(None, 0, 32, 1024)
BY_MATMUL = Pass(np.float32, 6, 700, 4096), Pass(np.float64, 30, 256, 2048)
"""A power of two in place of 700 would make the transposed bounds share a few cache sets."""
BY_DIFFERENCES = (Pass(None, 30, 32, 1024),)
"""For the Manhattan distance, which has no square to expand."""


@program("step", "metric")
def run_pass(
    rows: Parts,
    live: Array,
    centre: Array,
    origin: Array,
    queries: Parts,
    state: tuple,
    *,
    step: Pass,
    metric: str,
) -> tuple:
    """Update `(indices, distances, settled)` for the queries not yet settled."""
    k, dtype = state[1].shape[1], state[1].dtype

    def run(room: int) -> tuple:
        with jax.enable_x64(True):
            search = _Search(rows, live, centre, origin, k, metric, dtype, room)
            return search.settle(step, queries, state)

    few = len(live) <= 1024 and len(queries[0]) <= 256
    return TileCells.NEIGHBOURS.tile(lambda room: 1 if few else room, run, namespace(live))


@dataclasses.dataclass(frozen=True)
class _Search:
    """Call its methods with x64 on."""

    rows: Parts
    live: Array
    centre: Array
    origin: Array
    k: int
    metric: str
    dtype: np.dtype
    """That of the distances returned. They are ranked with more digits than that."""
    room: int
    """How many times a CPU's tiles to take at once."""

    def settle(self, step: Pass, queries: Parts, state: tuple) -> tuple:
        xp = namespace(queries)
        (rows, columns), count = self.rows[0].shape, len(queries[0])
        kept = self.k + step.spare
        # This size balances ranking all the groups against measuring those that are kept.
        group = 2 ** max(0, round(math.log2(8 * rows / (kept * max(columns, 32))) / 2))
        taller = min(self.room, 4) if step is not LAST else 1
        most = min(step.queries, TileCells.DISTANCE_BOUNDS * group // rows)
        size = even_size(count, taller * most)
        at_once = even_size(size, self.room * TileCells.DISTANCES // (kept * group * columns))
        size += -size % at_once
        earlier = running_total(~state[2])
        pending = xp.full(count + -count % size, count, np.int32)
        places = xp.where(state[2], len(pending), earlier[:-1])
        pending = indexed(pending)[places].set(xp.arange(count, dtype=np.int32), mode="drop")

        def visit(tile: Tile, state: tuple) -> tuple:
            index = tile.of(pending)
            points = self._points(queries, index, side=0)
            bounds = self._bounds(step, points, group)
            least, groups = smallest(bounds, min(kept + 1, bounds.shape[1]))
            candidates = points, ascending(groups[:, :kept])
            indices, distances, rest = join_tiles(
                lambda few: self._nearest(step, group, len(queries), *few.of(candidates)),
                len(points),
                at_once,
                xp,
            )
            beyond = xp.minimum(least[:, -1].astype(self.dtype), rest.astype(self.dtype))
            settled = (distances[:, -1] < beyond * (1 - 2**-21)) | (beyond == np.inf)
            updates = zip(state, (indices, distances, settled), strict=True)
            return tuple(indexed(old)[index].set(new, mode="drop") for old, new in updates)

        return fold_tiles(visit, state, earlier[-1], size)

    def _points(self, parts: Parts, index: Array, side: int) -> Array:
        lead, *rest = (indexed(part)[index].get(mode="clip").astype(np.float64) for part in parts)
        if self.metric != "cosine" and len(self.rows) > 1:
            lead -= self.origin[(None,) * index.ndim].astype(np.float64)
        for part in rest:
            lead += part
        return embed(lead, self.metric, side)

    def _suits_float32(self, step: Pass) -> bool:
        """Whether a pass may take the rows as they are held."""
        plain = len(self.rows) == 1 and self.metric != "cosine"
        return plain and step.matmul is np.float32 and self.dtype == np.float32

    def _rows(self, index: Array, *, narrow: bool = False) -> tuple[Array, Array]:
        """Training rows, in float64 unless `narrow`, and which are live. None past the end is."""
        live = indexed(self.live)[index].get(mode="fill", fill_value=False)
        if narrow:
            return indexed(self.rows[0])[index].get(mode="clip"), live
        if isinstance(index, np.ndarray) and (len(self.rows) > 1 or self.metric == "cosine"):
            return indexed(self._all_points)[index].get(), live
        return self._points(self.rows, index, side=1), live

    @functools.cached_property
    def _all_points(self) -> Array:
        """XLA fuses `_points` into each gather. NumPy does better to work them out once."""
        return self._points(self.rows, np.arange(len(self.live)), side=1)

    def _bounds(self, step: Pass, points: Array, group: int) -> Array:
        """`(queries, groups)`: no live row of a group is nearer than this."""
        xp = namespace(points)
        groups = -(-len(self.live) // group)
        wider = max(1, self.room // 4) if step.matmul else self.room
        width = even_size(
            groups, wider * min(step.rows, TileCells.DISTANCES // points.shape[1]) // group
        )
        tiles = -(-groups // width)
        of_tile: Callable[[Array, Array], Array] = (
            functools.partial(self._least_distances, step, points, group)
            if step.matmul is None
            else functools.partial(
                self._least_expansions, self._centred(points, step.matmul), group
            )
        )

        def visit(tile: Tile, bounds: Array) -> Array:
            least = of_tile(*self._rows(tile.rows(), narrow=self._suits_float32(step)))
            return Tile(tile.start // group, width).put(bounds, least, axis=1)

        dtype = np.float64 if step is LAST else np.float32
        bounds = xp.zeros((len(points), tiles * width), dtype)
        return fold_tiles(visit, bounds, tiles * width * group, width * group)

    def _least_distances(
        self, step: Pass, points: Array, group: int, rows: Array, live: Array
    ) -> Array:
        xp = namespace(points)

        def summed(rounded: Callable[[Array], Array]) -> Array:
            def add_column(totals: Array, column: tuple) -> tuple[Array, None]:
                return totals + rounded(
                    term(column[0][:, None] - column[1][None], self.metric)
                ), None

            start = xp.zeros((len(points), len(rows)), np.float64)
            columns = points.T, rows.T.copy()  # NumPy vectorises only along contiguous numbers.
            return scan(add_column, start, columns, unroll=8 * min(self.room, 8))[0]

        if xp is np and step is not LAST:
            from scipy.spatial.distance import cdist  # Slow to import.

            totals = cdist(rows, points, "cityblock").T  # Its minima then run along the queries.
        else:
            totals = summed(lambda terms: terms)
        if step is LAST:
            grid = grid_for(totals)
            totals = summed(lambda terms: (terms + grid) - grid)
        totals = xp.where(live[None], totals, np.inf).reshape(len(points), -1, group).min(axis=2)
        return self._ranked(totals).astype(np.float64 if step is LAST else np.float32)

    def _least_expansions(
        self, queries: tuple[Array, Array], group: int, rows: Array, live: Array
    ) -> Array:
        xp = namespace(rows)
        points, their_squares = queries
        rows, squares = self._centred(rows, points.dtype)
        # As one more column, the squares cost no pass of their own. A matmul may spoil infinities.
        far = float(np.finfo(points.dtype).max) / 2
        squares = xp.where(live, squares.clip(min=-far), far)
        rows = xp.column_stack([xp.where(live[:, None], -2 * rows, 0), squares])
        totals = dot(rows, xp.pad(points, ((0, 0), (0, 1)), constant_values=1).T)
        totals = totals.reshape(-1, group, len(points)).min(axis=1).T + their_squares[:, None]
        totals = xp.where(totals > 0.75 * far, np.inf, xp.where(totals > 0, totals, 0))
        return finish(totals, self.metric).astype(np.float32)

    def _centred(self, points: Array, dtype: Any) -> tuple[Array, Array]:
        """Points for the matmul, and their squared lengths less all that rounding could add."""
        xp = namespace(points)
        centre = self._points((self.centre[None],), xp.arange(1), side=1)
        centred = (points - centre.astype(points.dtype)).astype(dtype)
        # A row's square is rounded by d / 2 eps as it is summed, and by d eps more in the matmul.
        limits, terms = np.finfo(dtype), 1.5 * centred.shape[1] + 10
        squares = squared_lengths(centred)
        fits = squares < float(limits.max) / 16
        squares = squares * (1 - terms * float(limits.eps)) - 4 * terms * float(limits.tiny)
        return xp.where(fits[:, None], centred, 0), xp.where(fits, squares, -np.inf)

    def _ranked(self, totals: Array) -> Array:
        """Distances less their last digits, so that float64's own rounding breaks no tie."""
        if self.metric == "cosine":  # A zero vector is at a right angle to all, however they round.
            rounding = 2e-15 * (len(self.centre) + 50)
            totals = namespace(totals).where(abs(totals - 2) < rounding, 2, totals)
        distances = finish(totals, self.metric)
        return round_mantissa(distances, 40) if self.dtype == np.float32 else distances

    def _nearest(
        self, step: Pass, group: int, parts: int, points: Array, groups: Array
    ) -> tuple[Array, Array, Array]:
        """Each point's k nearest rows among its ascending groups, and a bound on the rest."""
        xp = namespace(points)
        index = groups[..., None] * group + xp.arange(group, dtype=np.int32)[None, None]
        index, rest = index.reshape(len(points), -1), xp.full(len(points), np.inf, np.float32)
        if (short := self.k - index.shape[1]) > 0:
            index = xp.pad(index, ((0, 0), (0, short)), constant_values=len(self.live))
        if step is not LAST and index.shape[1] > (kept := self.k + step.spare):
            least, places = smallest(self._rough(step, parts, points, index), kept + 1)
            index, rest = ascending(take(index, places[:, :kept])), least[:, -1]
        rows, live = self._rows(index)
        totals = sum_in_any_order(term(rows - points[:, None], self.metric))
        distances, places = smallest(self._ranked(xp.where(live, totals, np.inf)), self.k)
        distances = distances.astype(self.dtype)
        return xp.where(distances < np.inf, take(index, places), -1), distances, rest

    def _rough(self, step: Pass, parts: int, points: Array, index: Array) -> Array:
        """No more than the distances to these rows, in float32, which alone has a fast `top_k`."""
        xp = namespace(points)
        rows, live = self._rows(index, narrow=parts == 1 and self._suits_float32(step))
        totals = rough_totals(points[:, None].astype(rows.dtype), rows, self.metric)
        totals = xp.where(live, totals, np.inf)
        return finish(totals, self.metric).astype(np.float32)
