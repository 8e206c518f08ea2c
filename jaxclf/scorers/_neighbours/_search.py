"""Exact nearest neighbours, in bounded memory.

Training rows form small groups of consecutive rows. A pass over the rows bounds each group's
distance to a query from below, and the few groups with the least bounds are measured row by row,
from differences in float64. The query is settled if no other group's bound reaches its k-th
neighbour. If one does, it goes on to a slower pass with tighter bounds.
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
    dot,
    even_size,
    fold_tiles,
    hide_constants,
    map_rows,
)
from jaxclf._core.base import Array
from jaxclf._core.inputs import Parts
from jaxclf._core.order import running_total
from jaxclf._core.solver import standardise

METRICS = ("euclidean", "manhattan", "cosine")

_PARALLEL = 1e-29
"""A cosine distance below this is the rounding of float64 unit vectors."""


class _Pass(NamedTuple):
    matmul: type | None
    """The precision in which to expand the square. None takes differences, and is exact."""
    spare_groups: int
    queries: int
    """The most to take at a time; likewise `rows`."""
    rows: int


_PASSES = (
    _Pass(np.float32, 6, 512, 4096),
    _Pass(np.float64, 30, 256, 2048),
    _Pass(None, 0, 32, 1024),
)


@functools.partial(jax.custom_jvp, nondiff_argnums=(3, 4))
def search(
    rows: Parts, live: jax.Array, queries: Parts, k: int, metric: str
) -> tuple[jax.Array, jax.Array]:
    """The indices and distances `(queries, k)` of each finite query's nearest live rows.

    Ties go to the earlier row. Where live rows run out, the index is -1 and the distance inf.
    """

    @jax.custom_batching.custom_vmap
    def run(rows: Parts, live: jax.Array, queries: Parts) -> tuple[jax.Array, jax.Array]:
        rows, live, queries = hide_constants((rows, live, queries))
        centre = standardise(rows[0], live, intercept=True).centre
        origin = _origin(rows[0], live) if len(rows) > 1 else jnp.zeros_like(centre)
        dtype = np.promote_types(rows[0].dtype, queries[0].dtype)
        with jax.enable_x64(True):
            return _Search(rows, live, centre, origin, k, metric, dtype).settle(queries)

    # Batched loops would all run as long as the longest, and multiply the memory.
    @run.def_vmap
    def run_many(size: int, batched: list, rows: Parts, live: jax.Array, queries: Parts) -> Any:
        if any(jax.tree.leaves(batched[:2])) or not all(batched[2]):
            axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
            found = jax.vmap(jax.custom_batching.sequential_vmap(run), axes)(rows, live, queries)
        else:
            found = run(rows, live, tuple(part.reshape(-1, part.shape[-1]) for part in queries))
        return tuple(array.reshape(size, queries[0].shape[-2], k) for array in found), (True, True)

    return run(rows, live, queries)


@search.defjvp
def _search_jvp(k: int, metric: str, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """Small moves keep the neighbours, and change only their distances."""
    rows, live, queries = primals
    indices, distances = search(*lax.stop_gradient((rows, live, queries)), k, metric)
    apart = (distances > 0) & (indices >= 0)

    def measure(rows: jax.Array, queries: jax.Array) -> jax.Array:
        near = jnp.where(apart[..., None], rows[indices], 0).astype(distances.dtype)
        gaps = _embed(queries[:, None].astype(near.dtype), metric, 0) - _embed(near, metric, 1)
        totals = _term(gaps, metric).sum(axis=-1)
        return jnp.where(apart, _finish(jnp.where(totals > 0, totals, 1), metric), 0)

    _, change = jax.jvp(measure, (rows[0], queries[0]), (tangents[0][0], tangents[2][0]))
    return (indices, distances), (np.zeros(indices.shape, jax.dtypes.float0), change)


def _origin(rows: jax.Array, live: jax.Array) -> jax.Array:
    """What to subtract from columns of int64, such as nanoseconds, so that they fit a float64."""
    low = rows.min(axis=0, where=live[:, None], initial=np.inf)
    return jnp.where((low >= 2.0**53) & (low < 2.0**64), low, 0)


def _embed(points: jax.Array, metric: str, side: int) -> jax.Array:
    """1 - cos is half the squared chord between unit vectors, which suffers no cancellation."""
    if metric != "cosine":
        return points
    squares = jnp.sum(points**2, axis=-1, keepdims=True)
    # A zero vector is orthogonal to everything, so each side gives it an axis of its own.
    blank = [((squares == 0) & (side == axis)).astype(points.dtype) for axis in range(2)]
    return jnp.concatenate(
        [points * (1 / jnp.sqrt(jnp.where(squares > 0, squares, 1))), *blank], -1
    )


def _term(gaps: jax.Array, metric: str) -> jax.Array:
    return jnp.abs(gaps) if metric == "manhattan" else gaps * gaps


def _finish(totals: jax.Array, metric: str) -> jax.Array:
    if metric == "cosine":
        return jnp.where(totals < _PARALLEL, 0, totals / 2)
    return jnp.sqrt(totals) if metric == "euclidean" else totals


def _smallest(values: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """The least values and their places, the earlier first in a tie."""
    # XLA on a CPU sorts everything instead if it can merge a later slice into `top_k`.
    # One barrier around both would crash its partitioner.
    negated, places = map(lax.optimization_barrier, lax.top_k(-values, count))
    return -negated, places


@dataclasses.dataclass(frozen=True)
class _Search:
    """Call its methods with x64 on."""

    rows: Parts
    live: jax.Array
    centre: Array
    origin: jax.Array
    k: int
    metric: str
    dtype: np.dtype
    """That of the distances returned. They are ranked with more digits than that."""

    def settle(self, queries: Parts) -> tuple[jax.Array, jax.Array]:
        count = len(queries[0])
        found = jnp.zeros((count, self.k), jnp.int32), jnp.zeros((count, self.k), self.dtype)
        state = (*found, jnp.zeros(count, bool))
        for step in _PASSES if count else ():
            rules_out_many = len(self.live) > 32 * (self.k + step.spare_groups)
            if step.matmul is None or (rules_out_many and self.metric != "manhattan"):
                state = self._run_pass(step, queries, state)
        return state[:2]

    def _run_pass(self, step: _Pass, queries: Parts, state: tuple) -> tuple:
        """Update `(indices, distances, settled)` for the queries not yet settled."""
        (rows, columns), count = self.rows[0].shape, len(queries[0])
        kept = self.k + step.spare_groups
        # This size balances ranking all the groups against measuring those that are kept.
        group = 2 ** max(0, round(math.log2(8 * rows / (kept * max(columns, 32))) / 2))
        size = even_size(count, min(step.queries, TileCells.DISTANCE_BOUNDS * group // rows))
        at_once = even_size(size, TileCells.DISTANCES // (kept * group * columns))
        size += -size % at_once
        earlier = running_total(~state[2])
        pending = jnp.full(count + -count % size, count, jnp.int32)
        places = jnp.where(state[2], len(pending), earlier[:-1])
        pending = pending.at[places].set(jnp.arange(count, dtype=jnp.int32), mode="drop")

        def visit(tile: Tile, state: tuple) -> tuple:
            index = tile.of(pending)
            points = self._points(queries, index, side=0)
            bounds = self._bounds(step, points, group)
            least, groups = _smallest(bounds, min(kept + 1, bounds.shape[1]))
            indices, distances, clear = map_rows(
                lambda query: self._nearest(step, group, *query),
                (points, jnp.sort(groups[:, :kept])),
                at_once,
            )
            beyond = least[:, -1].astype(self.dtype)
            settled = (distances[:, -1] < beyond * (1 - 2**-21)) | (beyond == np.inf)
            updates = zip(state, (indices, distances, settled & clear), strict=True)
            return tuple(old.at[index].set(new, mode="drop") for old, new in updates)

        return fold_tiles(visit, state, earlier[-1], size)

    def _points(self, parts: Parts, index: Array, side: int) -> jax.Array:
        lead, *rest = (part.at[index].get(mode="clip").astype(np.float64) for part in parts)
        if self.metric != "cosine" and len(self.rows) > 1:
            lead -= self.origin[None].astype(np.float64)
        return _embed(sum(rest, lead), self.metric, side)

    def _rows(self, index: Array) -> tuple[jax.Array, jax.Array]:
        """Training rows in float64, and whether each is live. None past the end is."""
        live = self.live.at[index].get(mode="fill", fill_value=False)
        return self._points(self.rows, index, side=1), live

    def _bounds(self, step: _Pass, points: jax.Array, group: int) -> jax.Array:
        """`(queries, groups)`: no live row of a group is nearer than this."""
        groups = -(-len(self.live) // group)
        width = even_size(groups, min(step.rows, TileCells.DISTANCES // points.shape[1]) // group)
        tiles = -(-groups // width)
        of_tile: Callable[[jax.Array, jax.Array], jax.Array] = (
            functools.partial(self._least_distances, points, group)
            if step.matmul is None
            else functools.partial(
                self._least_expansions, self._centred(points, step.matmul), group
            )
        )

        def visit(tile: Tile, bounds: jax.Array) -> jax.Array:
            least = of_tile(*self._rows(tile.rows()))
            return lax.dynamic_update_slice_in_dim(bounds, least, tile.start // group, 1)

        dtype = np.float64 if step.matmul is None else np.float32
        bounds = jnp.zeros((len(points), tiles * width), dtype)
        return fold_tiles(visit, bounds, len(self.live), width * group)

    def _least_distances(
        self, points: jax.Array, group: int, rows: jax.Array, live: jax.Array
    ) -> jax.Array:
        def add_column(totals: jax.Array, column: tuple) -> tuple[jax.Array, None]:
            return totals + _term(column[0][:, None] - column[1][None], self.metric), None

        start = jnp.zeros((len(points), len(rows)), np.float64)
        totals = lax.scan(add_column, start, (points.T, rows.T), unroll=8)[0]
        totals = jnp.where(live[None], totals, np.inf).reshape(len(points), -1, group)
        return self._ranked(totals.min(axis=2))

    def _least_expansions(
        self, queries: tuple[jax.Array, jax.Array], group: int, rows: jax.Array, live: jax.Array
    ) -> jax.Array:
        points, their_squares = queries
        rows, squares = self._centred(rows, points.dtype)
        totals = dot(jnp.where(live[:, None], -2 * rows, 0), points.T)
        totals += jnp.where(live, squares, np.inf)[:, None]
        totals = totals.reshape(-1, group, len(points)).min(axis=1).T + their_squares[:, None]
        return _finish(jnp.where(totals > 0, totals, 0), self.metric).astype(np.float32)

    def _centred(self, points: jax.Array, dtype: Any) -> tuple[jax.Array, jax.Array]:
        """Points for the matmul, and their squared lengths less all that rounding could add."""
        centre = self._points((jnp.asarray(self.centre)[None],), jnp.arange(1), side=1)
        centred = (points - centre).astype(dtype)
        limits, terms = np.finfo(dtype), centred.shape[1] + 8
        squares = jnp.sum(centred**2, axis=1)
        fits = squares < float(limits.max) / 16
        squares = squares * (1 - terms * float(limits.eps)) - 4 * terms * float(limits.tiny)
        return jnp.where(fits[:, None], centred, 0), jnp.where(fits, squares, -np.inf)

    def _ranked(self, totals: jax.Array) -> jax.Array:
        """Distances less their last digits, so that the order of a sum does not break a tie."""
        distances = _finish(totals, self.metric)
        return lax.reduce_precision(distances, 11, 40) if self.dtype == np.float32 else distances

    def _nearest(
        self, step: _Pass, group: int, point: jax.Array, groups: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """One point's k nearest rows among some ascending groups, and whether that is certain."""
        index = (groups[:, None] * group + jnp.arange(group, dtype=jnp.int32)[None]).ravel()
        index = jnp.pad(index, (0, max(0, self.k - len(index))), constant_values=len(self.live))
        rows, live = self._rows(index)
        totals = jnp.where(live, _term(point[None] - rows, self.metric).sum(axis=1), np.inf)
        exact = self._ranked(totals)
        # Only float32 has a fast `top_k`, and it may merge the k-th distance with a later one.
        quick = exact.astype(step.matmul or np.float64)
        chosen, places = _smallest(quick, self.k)
        last = exact[places[-1]]
        clear = jnp.all((quick != chosen[-1]) | (exact == last))
        distances, places = lax.sort_key_val(exact[places], places)
        distances = distances.astype(self.dtype)
        return jnp.where(distances < np.inf, index[places], -1), distances, clear
