"""The one tiler: work on a few rows at a time, to stay in cache and to bound memory."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core.backend._arrays import namespace
from jaxclf._core.backend._control import map_in_turn
from jaxclf._core.backend._platform import by_platform
from jaxclf._core.base import Array

T = TypeVar("T")
Size = TypeVar("Size")
_UNLIMITED = 2**62


class Budget(NamedTuple):
    """The cells in one tile, for work that is tiled differently on each platform."""

    cpu: Any
    accelerator: Any

    def tile(self, size_for: Callable[[Any], Size], run: Callable[[Size], T], xp: Any = jnp) -> T:
        """`run(size_for(cells))`, with the cells of the platform that it is lowered for."""
        small, large = map(size_for, self)
        if xp is np or small == large:
            return run(small)
        return by_platform(lambda: run(small), lambda: run(large))


class TileCells:
    """Every tile size, as the number of cells in the largest array that a tile makes."""

    NUMPY = 2**15
    """NumPy makes an array for each operation. Long ones cost more to allocate than to fill."""
    TRANSPOSE = 2**13
    DESIGN = Budget(2**19, _UNLIMITED)
    SPARSE_STRETCH = 2**18
    """Of the vector that a sparse matrix multiplies."""
    HOST_HISTOGRAMS = 2**18
    HOST_RESAMPLES = 2**18
    HISTOGRAMS = Budget(2**16, 2**23)
    HISTOGRAM_ROWS = 2**11
    RESAMPLES = Budget(0, 2**24)
    VALIDATION = 2**17
    """Of the features. A network's layers are many times that."""
    TRANSFER = 2**26
    """Of the host features that an accelerator holds at once, to score them."""
    SHAPLEY = 2**24
    LEAVES = 2**15
    """Trees x the rows that go through them."""
    TREE_COLUMNS = Budget(0, 2**26)
    NEIGHBOURS = Budget(1, 2**9)
    """How many times `DISTANCES` and `DISTANCE_BOUNDS` a search may take."""
    DISTANCES = 2**18
    DISTANCE_BOUNDS = 2**23
    GROUP_SUMS = Budget((2**15, 2**18), (2**21, 2**27))
    """Of the responses in a chunk, and of the totals of a tile of groups."""
    ITEM_INFORMATION = Budget(2**19, 2**25)
    TABLE_SCORES = Budget(2**21, 2**27)


class Tile(NamedTuple):
    """`size` rows from `start`, of which the first `overlap` belong to the tile before."""

    start: Any
    size: int
    overlap: Any = None

    def of(self, rows: T) -> T:
        """This tile's part of a pytree of arrays."""

        def window(array: Array) -> Array:
            if not (isinstance(array, jax.Array) or isinstance(self.start, jax.Array)):
                return array[self.start : self.start + self.size]
            return lax.dynamic_slice_in_dim(
                array, self.start, self.size, allow_negative_indices=False
            )

        return jax.tree.map(window, rows)

    def put(self, whole: Array, part: Array, axis: int = 0) -> Array:
        """Write `part` from `start` on. NumPy overwrites `whole`."""
        if isinstance(whole, jax.Array):
            return lax.dynamic_update_slice_in_dim(whole, part, self.start, axis)
        whole[*[slice(None)] * axis, self.start : self.start + part.shape[axis]] = part
        return whole

    def rows(self) -> Array:
        return self.start + namespace(self.start).arange(self.size, dtype=np.int32)

    def own(self, mask: Array) -> Array:
        """The tile's `mask` without the overlap, so that a total counts each row once."""
        return mask if self.overlap is None else mask & (self.rows() >= self.start + self.overlap)


def even_size(count: int, most: int) -> int:
    """The size of the fewest tiles of at most `most` rows, made even so that little is wasted."""
    return math.ceil(count / math.ceil(count / max(1, most)))


def fold_tiles(add: Callable[[Tile, T], T], state: T, stop: Any, size: int, start: Any = 0) -> T:
    """Update `state` with each tile from `start` to `stop`, which may be traced.

    In XLA the last tile may run past `stop`. In NumPy it is cut short.
    """

    if namespace(start, stop, state) is np:
        for first in range(start, stop, size):
            state = add(Tile(first, min(size, int(stop) - first)), state)
        return state

    def step(carry: tuple[Array, T]) -> tuple[Array, T]:
        return carry[0] + size, add(Tile(carry[0], size), carry[1])

    start, stop = (jnp.asarray(end, np.int32) for end in (start, stop))
    return lax.while_loop(lambda carry: carry[0] < stop, step, (start, state))[1]


def map_tiles(
    visit: Callable[[Tile], tuple[Any, Any]],
    count: int,
    most: int,
    xp: Any = jnp,
    combine: Callable[..., Array] | None = None,
) -> tuple[Any, Any]:
    """Cover `count` rows. `visit` returns `(totals, row_values)`, to be summed and joined."""
    size = even_size(count, most)
    if size == count:
        return visit(Tile(xp.zeros((), np.int32), count))

    def visit_from(first: Array) -> tuple[Any, Any]:
        # The last tile overlaps the one before. A shorter one would be compiled apart.
        start = xp.minimum(first, count - size)
        return visit(Tile(start, size, first - start))

    def joined(parts: Array) -> Array:
        whole = parts[:-1].reshape((len(parts) - 1) * size, *parts.shape[2:])
        return xp.concatenate([whole, parts[-1, -count % size :]])

    totals, values = map_in_turn(visit_from, xp.arange(0, count, size, dtype=np.int32))
    combine = combine or xp.sum
    return jax.tree.map(lambda parts: combine(parts, axis=0), totals), jax.tree.map(joined, values)


def join_tiles(compute: Callable[[Tile], T], count: int, most: int, xp: Any = jnp) -> T:
    """`map_tiles` without totals."""
    return map_tiles(lambda tile: ((), compute(tile)), count, most, xp)[1]


def map_rows(function: Callable[[Any], T], rows: Any, budget: Budget, width: int) -> T:
    """`vmap(function)(rows)`, on as many rows of `width` cells at a time as the budget allows."""
    count = len(jax.tree.leaves(rows)[0])

    def run(most: int) -> T:
        if most == 1:
            return map_in_turn(function, rows)
        return join_tiles(lambda tile: jax.vmap(function)(tile.of(rows)), count, most)

    if (xp := namespace(rows)) is jnp:
        function = jax.jit(function)  # It is then traced once for both platforms.
    return budget.tile(lambda cells: min(count, max(1, cells // width)), run, xp)


def host_tiles(
    count: int, width: int = 1, cells: int = TileCells.NUMPY, xp: Any = np
) -> Iterator[slice]:
    """Slices of `count` rows of `width` cells, for a loop in Python. XLA fuses, and takes one."""
    size = max(count, 1) if xp is jnp else max(1, cells // max(width, 1))
    return (slice(start, start + size) for start in range(0, count, size))
