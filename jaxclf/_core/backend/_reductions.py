"""Sums by bin, histograms, and reductions that compile to one kernel.

On a CPU, XLA splits a reduction of over 32 entries into three kernels or more, each of which takes
some 20 ms to compile. It leaves a reduction of several operands whole.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core.backend._arrays import is_float, namespace
from jaxclf._core.backend._indexing import IN_BOUNDS, indexed, searchsorted
from jaxclf._core.backend._mesh import MeshAxes, by_shard, row_axes, sum_over_devices
from jaxclf._core.backend._tiles import Tile, TileCells, fold_tiles, host_tiles
from jaxclf._core.base import Array

T = TypeVar("T")

_RUN = 1024
"""A float32 sum of more entries than this, taken one by one, would drift."""
_BLOCK_BINS = 4, 16, 64
"""NumPy takes columns with up to this many bins together, so that few bins cost few cells."""
_SHORT = 2**15
"""Up to this many rows, a pass over them all is quick, and compiles sooner than a bisection."""
_LARGE = 2**20
"""With more codes than this, histograms take longer to run than a faster way takes to compile."""


def totals(*terms: Array) -> tuple[Array, ...]:
    """The sum of each of several vectors of one length."""
    if namespace(terms) is np or len(terms[0]) > _RUN:
        return tuple(term.sum() for term in terms)
    return _totals(terms)


def _totals(terms: Sequence[Array]) -> tuple[Array, ...]:
    zeros = tuple(np.zeros((), term.dtype) for term in terms)
    return lax.reduce(tuple(terms), zeros, lambda a, b: tuple(map(operator.add, a, b)), (0,))


def any_of(mask: Array) -> Array:
    """`mask.any(axis=-1)`."""
    return _any_of(mask) if isinstance(mask, jax.Array) and mask.size else mask.any(axis=-1)


def all_of(mask: Array) -> Array:
    """`mask.all(axis=-1)`."""
    return ~any_of(~mask) if isinstance(mask, jax.Array) else mask.all(axis=-1)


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


@jax.jit(inline=True)
def _any_of(mask: jax.Array) -> jax.Array:
    some, every = lax.reduce(
        (mask, mask), (False, True), lambda a, b: (a[0] | b[0], a[1] & b[1]), (mask.ndim - 1,)
    )
    return some | every  # An unused operand would be dropped.


def bincount(bins: Array, values: Array, size: int) -> Array:
    """`(..., size)`: the sum of the `values` in each bin of the last axis. Booleans are counted."""
    xp = namespace(bins, values)

    def one(bins: Array, values: Array) -> Array:
        if xp is np:
            sums = np.bincount(bins, values, size)
            return sums if is_float(values) else sums.astype(int)
        axes = row_axes(len(bins))
        return by_shard(lambda *own: (lax.psum(_add_up(size, *own), axes), ()), axes, bins, values)[
            0
        ]

    return xp.vectorize(one, signature="(n),(n)->(k)")(*xp.broadcast_arrays(bins, values))


def _add_up(size: int, bins: Array, values: Array) -> Array:
    if not is_float(values):
        return jnp.zeros(size, jnp.int32).at[bins].add(values.astype(jnp.int32))
    run = max(_RUN, size)
    runs = jnp.zeros((len(bins) // run + 1, size), values.dtype)
    return runs.at[jnp.arange(len(bins)) // run, bins].add(values).sum(axis=0)


class Histograms:
    """Sums over the rows of a tree's nodes, by bin, class, node and column.

    `codes` has shape `(d, n)`, and holds integers up to `bins`, which stands for NaN. Each of
    `summed` is an `(n,)` array, or None to count rows in integers. With mesh `axes`, the arrays
    hold one device's rows, and the sums are over all devices.
    """

    def __init__(
        self,
        codes: Array,
        summed: Sequence[Array | None],
        *,
        bins: int,
        classes: int,
        most_nodes: int,
        axes: MeshAxes = (),
    ) -> None:
        self._summed, self._classes = summed, classes
        self._most_nodes, self._axes = most_nodes, axes
        self._blocks: Sequence[_HostBlock | _XlaBlock] = (
            [_XlaBlock(codes, bins)] if isinstance(codes, jax.Array) else _host_blocks(codes, bins)
        )

    def fill(
        self,
        table: T,
        function: Callable[[list[tuple[Array, Array]]], T],
        groups: Array,
        rows: Array,
        start: Array,
        stop: Array,
    ) -> T:
        """Write what `function` makes of the nodes from `start` to `stop` into `table`.

        `groups` ascend, and give `node * classes + class` for each of `rows`. `function` gets a few
        nodes at a time, as a list of `(sums, columns)` that covers all columns. `sums` has shape
        `(bins + 1, summed x classes, nodes, columns)`, perhaps without unused bins, and NaN last.
        NumPy overwrites `table`. XLA goes on past `stop`, through nodes that must be empty, so
        `table` needs `most_nodes` spare entries.
        """
        xp, classes, blocks = namespace(groups), self._classes, self._blocks

        def sums(block: _HostBlock | _XlaBlock, chosen: _Chosen) -> Array:
            each = [block.sums(values, chosen) for values in self._summed]
            if len(each) > 1:
                each = [xp.concatenate([part.astype(float) for part in each], axis=1)]
            return sum_over_devices(each[0], self._axes)

        def run(count: int, cells: int) -> T:
            def visit(nodes: Tile, table: T) -> T:
                first = classes * nodes.start
                span = _places(groups, first, first + classes * nodes.size)
                chosen = _Chosen(nodes.size, classes, first, groups, rows, *span, cells)
                results = function([(sums(block, chosen), block.columns) for block in blocks])
                return jax.tree.map(nodes.put, table, results)

            return fold_tiles(visit, table, stop, min(max(1, count), self._most_nodes), start)

        if xp is np:
            width = sum(classes * (block.bins + 1) * len(block.columns) for block in blocks)
            return run(TileCells.HOST_HISTOGRAMS // width, TileCells.HOST_HISTOGRAMS)
        columns, bins = max(len(blocks[0].columns), 16), blocks[0].bins + 1
        # An odd count keeps the bins of one node from falling into the same few cache sets.
        return TileCells.HISTOGRAMS.tile(
            int, lambda cells: run(cells // columns // bins | 1, cells)
        )


class _Chosen(NamedTuple):
    """The rows of `nodes` nodes lie from `start` to `stop`. They are read `cells` at a time."""

    nodes: int
    classes: int
    first: Any
    """The first group of those nodes."""
    groups: Array
    rows: Array
    start: Any
    stop: Any
    cells: int

    def lanes(self) -> np.ndarray:
        """The place of each group among the sums, in which the class comes before the node."""
        places = np.arange(self.classes * self.nodes, dtype=np.int32)
        return places.reshape(self.classes, self.nodes).T.ravel()


def _places(ascending: Array, first: Any, second: Any) -> tuple[Any, Any]:
    """How many entries lie below each of two numbers."""
    xp = namespace(ascending)
    if xp is np or len(ascending) > _SHORT:
        start, stop = searchsorted(ascending, xp.asarray([first, second], np.int32))
    else:
        start, stop = _totals([(ascending < limit).astype(np.int32) for limit in (first, second)])
    return start, stop


class _HostBlock(NamedTuple):
    codes: np.ndarray
    bins: int
    columns: np.ndarray

    def sums(self, values: Array | None, chosen: _Chosen) -> Array:
        part, width = slice(chosen.start, chosen.stop), len(self.columns)
        groups, rows = chosen.groups[part], chosen.rows[part].astype(np.intp)
        shape = self.bins + 1, chosen.classes, chosen.nodes, width
        lanes = (chosen.lanes().astype(np.intp) * width).take(groups - chosen.first)

        def add_up(tile: slice) -> Array:
            codes = self.codes.take(rows[tile], axis=1)
            cells = np.multiply(codes, math.prod(shape[1:]), dtype=np.intp)
            cells += lanes[tile]
            cells += np.arange(width)[:, None]
            weights = None if values is None else np.tile(values.take(rows[tile]), width)
            return np.bincount(cells.ravel(), weights, math.prod(shape))

        tiles = host_tiles(len(rows), width, chosen.cells)
        return functools.reduce(np.add, map(add_up, tiles)).reshape(shape)


def _host_blocks(codes: Array, bins: int) -> list[_HostBlock]:
    used = np.max(codes, axis=1, where=codes < bins, initial=0).astype(int) + 1
    block, blocks = np.searchsorted(_BLOCK_BINS, used), []
    for each in set(block.tolist()):
        columns = np.flatnonzero(block == each).astype(np.int32)
        most = int(used[columns].max())
        blocks.append(_HostBlock(np.minimum(codes[columns], most), most, columns))
    return blocks


class _XlaBlock:
    def __init__(self, codes: jax.Array, bins: int) -> None:
        self.bins, self.columns = bins, jnp.arange(len(codes), dtype=np.int32)
        self._dtype, self._large, self._by_row = codes.dtype, codes.size > _LARGE, codes.T
        if self._large and codes.dtype.itemsize < 4:  # XLA gathers words faster than bytes.
            per_word = 4 // codes.dtype.itemsize
            padded = jnp.pad(codes, [(0, -len(codes) % per_word), (0, 0)]).T
            words = padded.reshape(len(padded), -1, per_word)
            self._by_row = lax.bitcast_convert_type(words, np.uint32)

    def sums(self, values: Array | None, chosen: _Chosen) -> Array:
        width = len(self.columns)
        size = min(len(chosen.rows), max(32, chosen.cells // max(width, 16)))
        shape = self.bins + 1, chosen.classes, chosen.nodes
        # The rows of other nodes fall beyond the last bin, and are dropped.
        lanes = jnp.asarray(np.append(chosen.lanes(), np.int32(math.prod(shape))))
        # XLA runs one scatter on one core, but two of them side by side.
        parts = np.array_split(np.arange(width, dtype=np.int32), min(width, 1 + self._large))

        def add_tile(tile: Tile, sums: list[jax.Array]) -> list[jax.Array]:
            start = jnp.minimum(tile.start, len(chosen.rows) - size)
            tile = Tile(start, size, tile.start - start)
            row, group = tile.of((chosen.rows, chosen.groups))
            own = self._by_row.at[row].get(**IN_BOUNDS)
            codes = lax.bitcast_convert_type(own, self._dtype).reshape(size, -1)
            group = jnp.where(tile.own(tile.rows() < chosen.stop), group - chosen.first, -1)
            lane = lanes[group]
            weights = None if values is None else indexed(values)[row].get(**IN_BOUNDS)

            def add(sums: jax.Array, part: np.ndarray) -> jax.Array:
                bins = codes[:, part[0] : part[-1] + 1].astype(np.int32)
                cells = (bins * math.prod(shape[1:]) + lane[:, None]) * len(part)
                cells += (part - part[0])[None]
                added = 1 if weights is None else weights.repeat(len(part))
                return sums.at[cells.ravel()].add(added, mode="drop", wrap_negative_indices=False)

            return list(map(add, sums, parts))

        dtype = np.int32 if values is None else values.dtype
        empty = [jnp.zeros(math.prod(shape) * len(part), dtype) for part in parts]
        filled = fold_tiles(add_tile, empty, chosen.stop, size, chosen.start)
        return jnp.concatenate([part.reshape(*shape, -1) for part in filled], axis=-1)
