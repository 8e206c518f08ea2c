"""Responses grouped by their row (or column), so that sums over a group are small matmuls.

Each group is cut into blocks of one width, and only its last block is padded. Work is therefore
linear in the responses, however unequal the groups.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxclf._core.backend import (
    MeshAxes,
    Tile,
    TileCells,
    by_shard,
    fold_tiles,
    hide_constants,
    indexed,
    join_tiles,
    move,
    namespace,
    row_axes,
    searchsorted,
    shard_count,
    sum_over_devices,
    within_shard,
)
from jaxclf._core.base import Array
from jaxclf._core.order import running_total, sort_by_key
from jaxclf.factorisation._responses._cells import Cells
from jaxclf.factorisation._responses._triples import Triples

_NARROWEST, _WIDEST = 8, 64

_Visit = Callable[[Cells, Any], tuple[Any, Array | None]]
"""Gives each block's terms, and perhaps a new weight for each response."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Groups:
    """Shapes depend only on the numbers of responses and groups, so all this can be traced.

    On a mesh, each device groups the responses that it holds, and their arrays are joined.
    """

    first_block: Array
    """`(groups + 1,)`."""
    owners: Array
    """`(blocks,)`: each block's group. Spare blocks come last and have none."""
    partners: Array
    """`(blocks, width)`: each response's index on the other side."""
    signed: Array
    """`(blocks, width)`."""
    axes: MeshAxes = dataclasses.field(metadata={"static": True})

    @property
    def size(self) -> int:
        return len(self.first_block) // shard_count(self.axes) - 1

    def total(self, value: Callable[[Array, Array], Array] = operator.add) -> Array:
        """Each group's sum of `value(positive, negative)`. By default, its total weight."""
        values = value(*_by_label(self.signed)).sum(axis=1)
        empty = indexed(namespace(self).zeros(self.size, values.dtype))[self.owners]
        return empty.add(values, mode="drop", wrap_negative_indices=False)

    def scaled(self, factor: Callable[[Array, Array], Array]) -> "Groups":
        """Multiply each response's weight by `factor(group, partner)`."""
        return dataclasses.replace(
            self,
            signed=self.signed
            * factor(self.owners.clip(max=self.size - 1)[:, None], self.partners),
        )

    def dense(self, groups: Array, partners: int) -> tuple[Array, Array]:
        """The weights of positives and of negatives, with a line for each of these groups."""
        empty = namespace(self).zeros((len(groups), partners), self.signed.dtype)
        positive = self.add_to(empty, groups, lambda signed: _by_label(signed)[0])
        return positive, self.add_to(empty, groups, lambda signed: _by_label(signed)[1])

    def add_to(self, table: Array, groups: Array, value: Callable[[Array], Array]) -> Array:
        """Add `value(signed)` to `table[i, partner]`, for each response of `groups[i]`.

        The value of padding, which is 0, must be 0. A group past the last has no responses.
        """
        xp = namespace(table)
        if self.axes:
            added, _ = self._by_device(
                lambda own: (own.add_to(0 * table, within_shard(groups), value), ())
            )
            return table + added
        first, last = (indexed(self.first_block)[groups + end].get(mode="clip") for end in (0, 1))
        ends = xp.cumsum(last - first)
        size = min(len(self.owners), 4 * len(groups) + 16)

        def add(tile: Tile, table: Array) -> Array:
            places = tile.rows()
            line = searchsorted(ends, places, side="right")
            blocks = (last - ends)[line] + places
            cells = indexed(table)[line[:, None], self.partners[blocks]]
            return cells.add(value(self.signed[blocks]), mode="drop")

        return fold_tiles(add, table, ends[-1], size)

    def sum(
        self,
        visit: Callable[[Cells, Any], Any],
        own: Any,
        finish: Callable[[Any, Any], Any] = lambda totals, own: totals,
        *,
        width: int = 0,
    ) -> Any:
        """For each group, `finish` of the sum over its blocks of `visit`.

        `own` is a pytree with an entry for each group, and both functions get the entries that
        concern them. Totals of `width` cells exist for only a tile of groups at a time.
        """
        xp = namespace(self)

        def sizes(cells: tuple[int, int]) -> tuple[int, int]:
            groups = cells[1] // max(width, 1)
            at_once = min(self.size, groups) if width else self.size
            return at_once, self._blocks_at_once(cells[0], groups)

        def run(size: tuple[int, int]) -> Any:
            def sum_tile(groups: Tile) -> Any:
                totals, _ = self._sweep(lambda *both: (visit(*both), None), own, groups, size[1])
                return finish(totals, groups.of(own))

            return join_tiles(sum_tile, self.size, size[0], xp)

        return TileCells.GROUP_SUMS.tile(sizes, run, xp)

    def sum_and_reweigh(self, visit: _Visit, own: Any) -> tuple[Any, "Groups"]:
        """`sum`, where `visit` also gives each response a new weight, and the groups with those."""
        run = functools.partial(self._sweep, visit, own, Tile(0, self.size))
        totals, signed = TileCells.GROUP_SUMS.tile(
            lambda cells: self._blocks_at_once(*cells), run, namespace(self)
        )
        return totals, dataclasses.replace(self, signed=signed)

    def _blocks_at_once(self, responses: int, groups: int) -> int:
        blocks, length = self.partners.shape
        blocks = -(-blocks // (2 * shard_count(self.axes)))
        return max(1, min(blocks, responses // length, max(1024, groups // 2)))

    def _by_device(self, local: Callable[["Groups"], tuple[Any, Any]]) -> tuple[Any, Any]:
        """Sum the first of what `local` makes of each device's responses, and join the second."""

        def total(part: Groups) -> tuple[Any, Any]:
            totals, values = local(part)
            return sum_over_devices(totals, self.axes), values

        return by_shard(total, self.axes, dataclasses.replace(self, axes=()))

    def _sweep(self, visit: _Visit, own: Any, groups: Tile, size: int) -> tuple[Any, Any]:
        """The totals of these groups, `size` blocks at a time, and any new weights."""
        return self._by_device(
            lambda part: part._totals(visit, *within_shard((own, groups.start)), groups.size, size)
        )

    def _totals(self, visit: _Visit, own: Any, first: Any, groups: int, size: int) -> tuple:
        xp = namespace(self)

        def visit_chunk(tile: Tile) -> tuple[Array, Any]:
            owners, partners, signed = tile.of((self.owners, self.partners, self.signed))
            chunk = Cells(*_by_label(signed), partners)
            return owners, visit(
                chunk, jax.tree.map(lambda a: indexed(a)[owners].get(mode="clip"), own)
            )

        def add(tile: Tile, state: tuple) -> tuple:
            start = xp.minimum(tile.start, len(self.owners) - tile.size)
            inside = Tile(start, tile.size, tile.start - start)
            owners, (terms, weights) = visit_chunk(inside)
            index = xp.where(inside.own(xp.ones(tile.size, bool)), owners - first, -1)
            totals = jax.tree.map(functools.partial(_add_sorted, index), state[0], terms)
            return totals, None if weights is None else inside.put(state[1], weights)

        like, reweighs = (
            visit_chunk(Tile(0, 1))[1]
            if xp is np
            else jax.eval_shape(lambda: visit_chunk(Tile(0, size))[1])
        )
        empty = jax.tree.map(lambda leaf: xp.zeros((groups, *leaf.shape[1:]), leaf.dtype), like)
        weights = None if reweighs is None else xp.zeros_like(self.signed)
        start, stop = self.first_block[first], self.first_block[first + groups]
        return fold_tiles(add, (empty, weights), stop, size, start)


def group(responses: Triples, count: int, engine: Any) -> Groups:
    """Group by row, in NumPy if the responses are on the host. Those of weight 0 are left out."""
    if namespace(responses) is np:
        return move(_group(responses, count), engine)
    return _group_on_devices(responses, count)


@jax.jit(static_argnums=1)
def _group_on_devices(responses: Triples, count: int) -> Groups:
    axes = row_axes(len(responses.rows))
    _, groups = by_shard(lambda own: ((), _group(own, count)), axes, responses)
    return dataclasses.replace(groups, axes=axes)


def _group(responses: Triples, count: int) -> Groups:
    xp, n = namespace(responses), len(responses.rows)
    responses = hide_constants(responses)
    width = _block_width(n / count)
    blocks = n // width + min(count, n) + 1
    keys, order = sort_by_key(xp.where(responses.signed != 0, responses.rows, count))
    starts = searchsorted(keys, xp.arange(count + 1, dtype=np.int32))
    first_block = running_total((starts[1:] - starts[:-1] + (width - 1)) // width)
    block = xp.arange(blocks, dtype=np.int32)
    owners = searchsorted(first_block, block, side="right") - 1
    spans = xp.stack([starts - first_block * width, xp.append(starts[1:], starts[-1])], axis=1)
    spans = indexed(spans)[owners].get(mode="clip")
    slots = spans[:, :1] + block[:, None] * width + xp.arange(width, dtype=np.int32)[None]
    filled = slots < spans[:, 1:]
    source = xp.take(order, slots, mode="clip")
    return Groups(
        first_block=first_block,
        owners=owners,
        partners=xp.take(responses.columns, source, mode="clip"),
        signed=xp.where(filled, xp.take(responses.signed, source, mode="clip"), 0),
        axes=(),
    )


def _by_label(signed: Array) -> tuple[Array, Array]:
    positive = namespace(signed).maximum(signed, 0)
    return positive, positive - signed


def _block_width(mean_length: float) -> int:
    """A group of the mean length fills two or more blocks, with little left over."""
    blocks = max(2, math.ceil(mean_length / _WIDEST))
    return max(_NARROWEST, 4 * math.ceil(mean_length / blocks / 4))


def _add_sorted(index: Array, totals: Array, terms: Array) -> Array:
    """Blocks that lie outside the tile are dropped here."""
    options = {"indices_are_sorted": True, "mode": "drop", "wrap_negative_indices": False}
    return indexed(totals)[index].add(terms, **options)
