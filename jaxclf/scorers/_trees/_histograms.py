"""Sums of the rows' statistics by bin, column and node, with a body for each engine."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core.backend import (
    MeshAxes,
    Tile,
    TileCells,
    by_platform,
    fold_tiles,
    hide_constants,
    host_tiles,
    indexed,
    namespace,
    searchsorted,
    sum_over_devices,
)
from jaxclf._core.base import Array
from jaxclf._core.order import sort_by_key

T = TypeVar("T")

_BLOCK_BINS = 4, 16, 80
"""NumPy takes columns with up to this many bins together, so that few bins cost few cells."""
_LEVEL_NODES, _LEVEL_CELLS = 2**7, 2**23
"""A level with no more than these is summed in one pass, and searched a few nodes at a time."""
_SEARCHED_NODES = 8
_SIDE_BY_SIDE = 2**19
"""XLA runs one scatter on one core, but two side by side. That pays from this many codes."""


class Histogram(NamedTuple):
    sums: Array
    """`(bins + 1, columns, nodes, statistics)`, perhaps without unused bins, and NaN last."""
    columns: Array
    """`(columns, nodes)`, or `(columns, 1)` if all nodes have the same."""


class _Level(NamedTuple):
    """What NumPy keeps of the last level, if its sums are exact."""

    nodes: Tile
    lanes: Array
    """Each row's place among the `nodes`, or their number if it has left them."""
    sums: list[Array]


class Histograms:
    """The sums of one tree, level after level. See `grow` for the arguments."""

    def __init__(
        self,
        codes: Array,
        statistics: Array,
        bins: int,
        subsets: Array | None,
        most_nodes: int,
        axes: MeshAxes,
    ) -> None:
        self.statistics, self.subsets = statistics, subsets
        self.most_nodes, self.axes = most_nodes, axes
        self.blocks = _in_blocks(codes, bins, whole=subsets is not None)
        self.by_row = hide_constants(codes.T)  # Else XLA gathers each row from d places.
        self.above: _Level | None = None

    def fill(
        self, table: T, search: Callable[[list[Histogram]], T], node: Array, start: Any, stop: Any
    ) -> T:
        """Write what `search` makes of each of the nodes from `start` to `stop` into `table`.

        `node` is each row's. NumPy overwrites `table`. XLA goes on past `stop`, through nodes that
        must be empty, so `table` needs `most_nodes` spare entries.
        """

        def run(sums_of: Callable[[Tile], list[Array]], size: int) -> T:
            def visit(nodes: Tile, table: T) -> T:
                found = [
                    Histogram(sum_over_devices(sums, self.axes), self._columns(columns, nodes))
                    for sums, (*_, columns) in zip(sums_of(nodes), self.blocks, strict=True)
                ]
                return jax.tree.map(nodes.put, table, search(found))

            return fold_tiles(visit, table, stop, min(max(1, size), self.most_nodes), start)

        cells = sum((bins + 1) * self._width(columns) for _, bins, columns in self.blocks)

        def in_one_pass(nodes: int) -> bool:
            return nodes <= _LEVEL_NODES and nodes * cells <= _LEVEL_CELLS

        if namespace(node) is np:
            above, self.above = self.above, None
            if (
                self.statistics.dtype.kind == "i"
                and self.subsets is None
                and in_one_pass(stop - start)
            ):
                on_host = self._by_subtraction(above, node, Tile(start, int(stop - start)))
            else:
                on_host = functools.partial(self._by_node_on_host, *sort_by_key(node))
            return run(on_host, TileCells.HOST_HISTOGRAMS // cells)
        if in_one_pass(self.most_nodes):
            return run(self._whole_level(node - start, start), _SEARCHED_NODES)
        by_node = functools.partial(self._by_node, *sort_by_key(node))
        return TileCells.HISTOGRAMS.tile(int, lambda most: run(by_node, most // cells))

    def _width(self, columns: Array) -> int:
        return len(columns) if self.subsets is None else self.subsets.shape[1]

    def _columns(self, columns: Array, nodes: Tile) -> Array:
        if self.subsets is None:
            return columns[:, None]
        return self.subsets[nodes.rows() % len(self.subsets)].T

    def _by_node_on_host(self, ascending: Array, order: Array, nodes: Tile) -> list[Array]:
        span = slice(*np.searchsorted(ascending, [nodes.start, nodes.start + nodes.size]))
        rows, lanes = order[span].astype(np.intp), ascending[span] - nodes.start
        return list(map(self._unpacked, self._packed_sums(rows, lanes, nodes)))

    def _by_subtraction(
        self, above: _Level | None, node: Array, nodes: Tile
    ) -> Callable[[Tile], list[Array]]:
        """A whole level. The larger part of a parent is not read: it is what the other leaves."""
        count = nodes.size
        lanes = np.minimum(node - nodes.start, count, dtype=np.intp)
        if above is None:
            rows = np.flatnonzero(lanes < count)
            level = self._packed_sums(rows, lanes[rows], nodes)
        else:
            steps = above.lanes * (count + 1) + lanes
            sizes = np.bincount(steps, minlength=(above.nodes.size + 1) * (count + 1))
            sizes = sizes.reshape(-1, count + 1)
            smaller = np.arange(count + 1)[None] != sizes.argmax(axis=1)[:, None]
            rows, (parent, child) = np.flatnonzero(smaller.take(steps)), sizes[:, :-1].nonzero()
            source = parent + above.nodes.size * smaller[parent, child]
            parts, level = self._packed_sums(rows, above.lanes[rows], above.nodes), []
            for whole, part in zip(above.sums, parts, strict=True):
                level.append(np.zeros((*whole.shape[:2], count, whole.shape[3]), whole.dtype))
                level[-1][:, :, child] = np.concatenate([whole - part, part], axis=2)[:, :, source]
        self.above = _Level(nodes, lanes, level)
        return lambda tile: [
            self._unpacked(sums[:, :, tile.start - nodes.start :][:, :, : tile.size])
            for sums in level
        ]

    def _packed_sums(self, rows: Array, lanes: Array, nodes: Tile) -> list[Array]:
        """For each block, `(pairs of statistics, columns, nodes, bins + 1)`."""
        # `add.at` is quick only for single numbers, so a pair passes as one of twice the size.
        pair = complex if self.statistics.dtype.kind == "f" else np.int64
        pairs = self.statistics.shape[1] // 2

        def of_block(codes: Array, bins: int, columns: Array) -> Array:
            chosen = self._columns(columns, nodes)
            sums = np.zeros((pairs, len(chosen), nodes.size, bins + 1), pair)
            for tile in host_tiles(len(rows)):
                own, lane = rows[tile], lanes[tile]
                width = min(len(chosen), TileCells.NUMPY // len(own))
                firsts = (nodes.size * np.arange(width)[:, None] + lane[None]) * (bins + 1)
                repeated = np.tile(self.statistics.take(own, axis=0).view(pair).T, width)
                for some in host_tiles(len(chosen), cells=width):
                    if self.subsets is None:
                        code = codes[some].take(own, axis=1)
                    else:
                        code = codes[chosen[some, lane], own]
                    cells = np.add(firsts[: len(code)], code, dtype=np.intp).ravel()
                    for total, values in zip(sums, repeated, strict=True):
                        np.add.at(total[some].ravel(), cells, values[: len(cells)])
            return sums

        return [of_block(*block) for block in self.blocks]

    def _unpacked(self, sums: Array) -> Array:
        return np.ascontiguousarray(sums.transpose(3, 1, 2, 0)).view(self.statistics.dtype)

    def _whole_level(self, lanes: Array, start: Array) -> Callable[[Tile], list[Array]]:
        """One pass over the rows as they lie."""
        codes, _, columns = self.blocks[0]
        level = Tile(start, self.most_nodes + -self.most_nodes % _SEARCHED_NODES)
        chosen, rows = self._columns(columns, level), jnp.arange(len(lanes), dtype=np.int32)

        def codes_of(place: Array) -> Array:
            if self.subsets is None:
                return lax.dynamic_index_in_dim(codes, place, keepdims=False)
            return codes[chosen[place, lanes], rows]

        parts = self._add(self._empty(level.size), codes_of, lanes, self.statistics)

        def window(nodes: Tile) -> list[Array]:
            own = nodes.start - start, nodes.size
            return [_joined([lax.dynamic_slice_in_dim(part, *own, axis=1) for part in parts])]

        return window

    def _by_node(self, ascending: Array, order: Array, nodes: Tile) -> list[Array]:
        """A pass over the rows of a few nodes, which the sort has brought together."""
        by_row, columns = self.by_row, self.blocks[0][2]
        start, stop = searchsorted(ascending, nodes.start + np.array([0, nodes.size], np.int32))
        chosen, size = self._columns(columns, nodes), min(len(order), TileCells.HISTOGRAM_ROWS)

        def add_tile(tile: Tile, parts: list[Array]) -> list[Array]:
            first = jnp.minimum(tile.start, len(order) - size)
            tile = Tile(first, size, tile.start - first)
            rows, node = tile.of((order, ascending))
            lanes = jnp.where(tile.own(node >= nodes.start), node - nodes.start, nodes.size)

            codes = by_row[rows if self.subsets is None else (rows[:, None], chosen.T[lanes])]
            return self._add(parts, lambda place: codes[:, place], lanes, self.statistics[rows])

        parts = fold_tiles(add_tile, self._empty(nodes.size), stop, size, start)
        return [_joined(parts)]

    def _empty(self, nodes: int) -> list[Array]:
        codes, bins, columns = self.blocks[0]
        width = self._width(columns)
        halves = width > 1 and width * codes.shape[1] > _SIDE_BY_SIDE and self.subsets is None
        return [
            jnp.zeros((len(part), nodes, bins + 1, self.statistics.shape[1]), self.statistics.dtype)
            for part in np.array_split(range(width), 1 + halves)
        ]

    @staticmethod
    def _add(
        parts: list[Array], codes_of: Callable[[Array], Array], lanes: Array, statistics: Array
    ) -> list[Array]:
        """Rows whose lane lies beyond the nodes are dropped."""

        def add_part(sums: Array, first: int) -> Array:
            width, nodes, bins, count = sums.shape

            start = jnp.where(lanes < nodes, lanes * bins, -(2**30))

            def cells(place: Array) -> Array:
                return place * nodes * bins + start + codes_of(first + place).astype(np.int32)

            def add(flat: Array, cells: Array, values: Array) -> Array:
                return indexed(flat)[cells].add(values, mode="drop", wrap_negative_indices=False)

            def in_turn(flat: Array) -> Array:
                def column(state: tuple[Array, Array]) -> tuple[Array, Array]:
                    return state[0] + 1, add(state[1], cells(state[0]), statistics)

                return lax.while_loop(lambda state: state[0] < width, column, (jnp.int32(0), flat))[
                    1
                ]

            def at_once(flat: Array) -> Array:
                return add(
                    flat, jax.vmap(cells)(jnp.arange(width, dtype=np.int32)), statistics[None]
                )

            return by_platform(in_turn, at_once, sums.reshape(-1, count)).reshape(sums.shape)

        return list(map(add_part, parts, [0, len(parts[0])]))


def _joined(parts: list[Array]) -> Array:
    """The scatter is quickest with a node's bins together, and the search with them apart."""
    return jnp.moveaxis(jnp.concatenate(parts), 2, 0)


def _in_blocks(codes: Array, bins: int, *, whole: bool) -> Sequence[tuple[Array, int, Array]]:
    """The codes, bins and numbers of each of a few sets of columns, or of the `whole`."""
    if isinstance(codes, jax.Array):
        return [(codes, bins, jnp.arange(len(codes), dtype=np.int32))]
    used = (codes * (codes < bins)).max(axis=1).astype(int) + 1
    block, blocks = np.searchsorted(() if whole else _BLOCK_BINS, used), []
    for each in set(block.tolist()):
        columns = np.flatnonzero(block == each).astype(np.int32)
        most = int(used[columns].max())
        blocks.append((codes[columns].clip(max=most), most, columns))
    return blocks


def first_least(values: Array, tie: float = 0.0) -> tuple[Array, Array]:
    """The least value along the first axis, and its place as int32.

    Values that differ by a share `tie` or less count as equal, and the first is taken.
    """

    def at_most(ours: Any, theirs: Any) -> Array:
        return ours <= (theirs + tie * abs(theirs) if tie else theirs)

    if not isinstance(values, jax.Array):
        least = values.min(axis=0)
        return least, at_most(values, least).argmax(axis=0).astype(np.int32)

    def pick(a: tuple, b: tuple) -> tuple:
        wins = lax.select(a[1] < b[1], at_most(a[0], b[0]), ~at_most(b[0], a[0]))
        return lax.select(wins, a[0], b[0]), lax.select(wins, a[1], b[1])

    places = lax.broadcasted_iota(np.int32, values.shape, 0)
    return lax.reduce(
        (values, places), (np.array(np.inf, values.dtype), np.int32(2**31 - 1)), pick, (0,)
    )
