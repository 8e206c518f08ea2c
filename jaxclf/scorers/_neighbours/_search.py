"""Exact nearest neighbours, in bounded memory.

Training rows form small groups of consecutive rows. A pass over the rows bounds each group's
distance to a query from below, and the few groups with the least bounds are measured row by row.
The nearest of those rows are measured again, in float64. The query is settled if no other bound
reaches its k-th neighbour. If one does, it goes on to a slower pass with tighter bounds.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core.backend import (
    Tile,
    TileCells,
    ascending,
    dot,
    even_size,
    fold_tiles,
    hide_constants,
    indexed,
    join_tiles,
    namespace,
    round_mantissa,
    scan,
    smallest,
    stop_gradient,
    sum_last,
)
from jaxclf._core.base import Array
from jaxclf._core.inputs import Parts
from jaxclf._core.order import column_medians, running_total, sample_rows, take

METRICS = ("euclidean", "manhattan", "cosine")

_PARALLEL = 1e-29
"""A cosine distance below this is the rounding of float64 unit vectors."""


class _Pass(NamedTuple):
    matmul: type | None
    """The precision in which to expand the square. None takes differences."""
    spare: int
    """How many groups, and then rows, to keep beyond k. With none, all is measured exactly."""
    queries: int
    """The most to take at a time; likewise `rows`."""
    rows: int


_LAST = _Pass(None, 0, 32, 1024)
_BY_MATMUL = _Pass(np.float32, 6, 700, 4096), _Pass(np.float64, 30, 256, 2048)
"""A power of two in place of 700 would make the transposed bounds share a few cache sets."""
_BY_DIFFERENCES = (_Pass(None, 30, 32, 1024),)


def search(rows: Parts, live: Array, queries: Parts, k: int, metric: str) -> tuple[Array, Array]:
    """The indices and distances `(queries, k)` of each finite query's nearest live rows.

    Ties go to the earlier row. Where live rows run out, the index is -1 and the distance inf.
    """
    return (_search if namespace(live) is np else _search_in_jax)(rows, live, queries, k, metric)


def _search(rows: Parts, live: Array, queries: Parts, k: int, metric: str) -> tuple[Array, Array]:
    rows, live, queries = hide_constants((rows, live, queries))
    centre = column_medians(sample_rows(rows[0], live))
    origin = _origin(rows[0], live) if len(rows) > 1 else namespace(live).zeros_like(centre)
    dtype = np.promote_types(rows[0].dtype, queries[0].dtype)

    def run(room: int) -> tuple[Array, Array]:
        with jax.enable_x64(True):
            return _Search(rows, live, centre, origin, k, metric, dtype, room).settle(queries)

    few = len(live) <= 1024 and len(queries[0]) <= 256
    return TileCells.NEIGHBOURS.tile(lambda room: 1 if few else room, run, namespace(live))


@functools.partial(jax.custom_jvp, nondiff_argnums=(3, 4))
def _search_in_jax(
    rows: Parts, live: Array, queries: Parts, k: int, metric: str
) -> tuple[Array, Array]:
    @jax.custom_batching.custom_vmap
    def run(rows: Parts, live: Array, queries: Parts) -> tuple[Array, Array]:
        return _search(rows, live, queries, k, metric)

    # Batched loops would all run as long as the longest, and multiply the memory.
    @run.def_vmap
    def run_many(size: int, batched: list, rows: Parts, live: Array, queries: Parts) -> Any:
        if any(jax.tree.leaves(batched[:2])) or not all(batched[2]):
            axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
            found = jax.vmap(jax.custom_batching.sequential_vmap(run), axes)(rows, live, queries)
        else:
            found = run(rows, live, tuple(part.reshape(-1, part.shape[-1]) for part in queries))
        return tuple(array.reshape(size, queries[0].shape[-2], k) for array in found), (True, True)

    return run(rows, live, queries)


@_search_in_jax.defjvp
def _search_jvp(k: int, metric: str, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """Small moves keep the neighbours, and change only their distances."""
    rows, live, queries = primals
    indices, distances = _search_in_jax(*lax.stop_gradient((rows, live, queries)), k, metric)
    apart = (distances > 0) & (indices >= 0)

    def measure(rows: Array, queries: Array) -> Array:
        near = jnp.where(apart[..., None], rows[indices], 0).astype(distances.dtype)
        gaps = _embed(queries[:, None].astype(near.dtype), metric, 0) - _embed(near, metric, 1)
        totals = _term(gaps, metric).sum(axis=-1)
        return jnp.where(apart, _finish(jnp.where(totals > 0, totals, 1), metric), 0)

    _, change = jax.jvp(measure, (rows[0], queries[0]), (tangents[0][0], tangents[2][0]))
    return (indices, distances), (np.zeros(indices.shape, jax.dtypes.float0), change)


def _origin(rows: Array, live: Array) -> Array:
    """What to subtract from columns of int64, such as nanoseconds, so that they fit a float64."""
    xp = namespace(rows)
    low = rows.min(axis=0, where=live[:, None], initial=np.inf)
    high = rows.max(axis=0, where=live[:, None], initial=-np.inf)
    nearest = xp.maximum(low, 0) + xp.minimum(high, 0)
    return xp.where((xp.abs(nearest) >= 2.0**53) & (xp.abs(nearest) <= 2.0**64), nearest, 0)


def _embed(points: Array, metric: str, side: int) -> Array:
    """1 - cos is half the squared chord between unit vectors, which suffers no cancellation."""
    xp = namespace(points)
    if metric != "cosine":
        return points
    squares = _sum_in_any_order(points**2)[..., None]
    # A zero vector is orthogonal to everything, so each side gives it an axis of its own.
    blank = [((squares == 0) & (side == axis)).astype(points.dtype) for axis in range(2)]
    return xp.concatenate([points * (1 / xp.sqrt(xp.where(squares > 0, squares, 1))), *blank], -1)


def _term(gaps: Array, metric: str) -> Array:
    return namespace(gaps).abs(gaps) if metric == "manhattan" else gaps * gaps


def _rough_totals(points: Array, rows: Array, metric: str) -> Array:
    """The sum of the `_term` over the last axis, or a little less. NumPy overwrites `rows`."""
    rows -= points
    totals = sum_last(_term(rows, metric)) if metric == "manhattan" else _squared_lengths(rows)
    limits = np.finfo(rows.dtype)
    return totals.clip(max=float(limits.max)) * (1 - (rows.shape[-1] + 4) * float(limits.eps))


def _grid_for(totals: Array) -> Array:
    """A power of two above each float64 total. Terms rounded to its last digit add up exactly."""
    # Round totals are common, and the odd factor keeps them from lying on the edge between two.
    return round_mantissa(stop_gradient(totals) * 5**0.5, 0)


def _sum_in_any_order(terms: Array) -> Array:
    """Over the last axis. In float64 the order of the columns changes no bit, so breaks no tie."""
    totals = terms.sum(axis=-1, keepdims=True)
    if terms.dtype != np.float64:
        return totals[..., 0]
    grid = _grid_for(totals)
    return ((terms + grid) - grid).sum(axis=-1)


def _squared_lengths(points: Array) -> Array:
    return np.vecdot(points, points) if isinstance(points, np.ndarray) else (points**2).sum(axis=-1)


def _finish(totals: Array, metric: str) -> Array:
    xp = namespace(totals)
    if metric == "cosine":
        return xp.where(totals < _PARALLEL, 0, totals / 2)
    return xp.sqrt(totals) if metric == "euclidean" else totals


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

    def settle(self, queries: Parts) -> tuple[Array, Array]:
        xp = namespace(queries)
        count = len(queries[0])
        found = xp.zeros((count, self.k), np.int32), xp.zeros((count, self.k), self.dtype)
        state = (*found, xp.zeros(count, bool))
        quick = _BY_DIFFERENCES if self.metric == "manhattan" else _BY_MATMUL
        for step in (*quick, _LAST) if count else ():
            if step is _LAST or len(self.live) > 32 * (self.k + step.spare):
                state = self._run_pass(step, queries, state)
        return state[:2]

    def _run_pass(self, step: _Pass, queries: Parts, state: tuple) -> tuple:
        """Update `(indices, distances, settled)` for the queries not yet settled."""
        xp = namespace(queries)
        (rows, columns), count = self.rows[0].shape, len(queries[0])
        kept = self.k + step.spare
        # This size balances ranking all the groups against measuring those that are kept.
        group = 2 ** max(0, round(math.log2(8 * rows / (kept * max(columns, 32))) / 2))
        taller = min(self.room, 4) if step is not _LAST else 1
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
        return _embed(lead, self.metric, side)

    def _suits_float32(self, step: _Pass) -> bool:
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

    def _bounds(self, step: _Pass, points: Array, group: int) -> Array:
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

        dtype = np.float64 if step is _LAST else np.float32
        bounds = xp.zeros((len(points), tiles * width), dtype)
        return fold_tiles(visit, bounds, tiles * width * group, width * group)

    def _least_distances(
        self, step: _Pass, points: Array, group: int, rows: Array, live: Array
    ) -> Array:
        xp = namespace(points)

        def summed(rounded: Callable[[Array], Array]) -> Array:
            def add_column(totals: Array, column: tuple) -> tuple[Array, None]:
                return totals + rounded(
                    _term(column[0][:, None] - column[1][None], self.metric)
                ), None

            start = xp.zeros((len(points), len(rows)), np.float64)
            return scan(add_column, start, (points.T, rows.T), unroll=8 * min(self.room, 8))[0]

        totals = summed(lambda terms: terms)
        if step is _LAST:
            grid = _grid_for(totals)
            totals = summed(lambda terms: (terms + grid) - grid)
        totals = xp.where(live[None], totals, np.inf).reshape(len(points), -1, group).min(axis=2)
        return self._ranked(totals).astype(np.float64 if step is _LAST else np.float32)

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
        return _finish(totals, self.metric).astype(np.float32)

    def _centred(self, points: Array, dtype: Any) -> tuple[Array, Array]:
        """Points for the matmul, and their squared lengths less all that rounding could add."""
        xp = namespace(points)
        centre = self._points((self.centre[None],), xp.arange(1), side=1)
        centred = (points - centre.astype(points.dtype)).astype(dtype)
        # A row's square is rounded by d / 2 eps as it is summed, and by d eps more in the matmul.
        limits, terms = np.finfo(dtype), 1.5 * centred.shape[1] + 10
        squares = _squared_lengths(centred)
        fits = squares < float(limits.max) / 16
        squares = squares * (1 - terms * float(limits.eps)) - 4 * terms * float(limits.tiny)
        return xp.where(fits[:, None], centred, 0), xp.where(fits, squares, -np.inf)

    def _ranked(self, totals: Array) -> Array:
        """Distances less their last digits, so that float64's own rounding breaks no tie."""
        distances = _finish(totals, self.metric)
        return round_mantissa(distances, 40) if self.dtype == np.float32 else distances

    def _nearest(
        self, step: _Pass, group: int, parts: int, points: Array, groups: Array
    ) -> tuple[Array, Array, Array]:
        """Each point's k nearest rows among its ascending groups, and a bound on the rest."""
        xp = namespace(points)
        index = groups[..., None] * group + xp.arange(group, dtype=np.int32)[None, None]
        index, rest = index.reshape(len(points), -1), xp.full(len(points), np.inf, np.float32)
        if (short := self.k - index.shape[1]) > 0:
            index = xp.pad(index, ((0, 0), (0, short)), constant_values=len(self.live))
        if step is not _LAST and index.shape[1] > (kept := self.k + step.spare):
            least, places = smallest(self._rough(step, parts, points, index), kept + 1)
            index, rest = ascending(take(index, places[:, :kept])), least[:, -1]
        rows, live = self._rows(index)
        totals = _sum_in_any_order(_term(rows - points[:, None], self.metric))
        distances, places = smallest(self._ranked(xp.where(live, totals, np.inf)), self.k)
        distances = distances.astype(self.dtype)
        return xp.where(distances < np.inf, take(index, places), -1), distances, rest

    def _rough(self, step: _Pass, parts: int, points: Array, index: Array) -> Array:
        """No more than the distances to these rows, in float32, which alone has a fast `top_k`."""
        xp = namespace(points)
        rows, live = self._rows(index, narrow=parts == 1 and self._suits_float32(step))
        totals = _rough_totals(points[:, None].astype(rows.dtype), rows, self.metric)
        totals = xp.where(live, totals, np.inf)
        return _finish(totals, self.metric).astype(np.float32)
