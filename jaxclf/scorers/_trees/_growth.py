"""Grow a tree over binned columns, level by level.

The rows of open nodes stay sorted by node. A level takes a few nodes at a time and visits only
their rows, so histograms have one small size at any depth. Sums are float64: call with x64 on.
"""

import dataclasses
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core.backend import MeshAxes, Tile, TileCells, fold_tiles, shard_count
from jaxclf._core.order import running_total
from jaxclf.scorers._trees._splits import Splits, best_splits

_UNCHECKED: dict = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class Nodes(NamedTuple):
    """Node 0 is the root. The fields shared with `Splits` mean the same."""

    feature: jax.Array
    """-1 for leaves and unused nodes, as are their `children`."""
    below: jax.Array
    above: jax.Array
    missing_left: jax.Array
    children: jax.Array
    classes: jax.Array
    """`(nodes, 2)`: the weight of the negatives and of the positives."""


class _Level(NamedTuple):
    """A level's open nodes have *slots* 0, 1, ..., and `node` gives their numbers in the tree."""

    depth: jax.Array
    used_nodes: jax.Array
    open_nodes: jax.Array
    node: jax.Array
    rows: jax.Array
    slots: jax.Array
    """The slot of each of `rows`, ascending. Those in no open node have one past the last."""


def pack_rows(codes: jax.Array) -> jax.Array:
    """Each row's codes as 32-bit words, which XLA gathers faster than bytes."""
    per_word = 4 // codes.dtype.itemsize
    rows = jnp.pad(codes, [(0, -len(codes) % per_word), (0, 0)]).T
    if per_word == 1:
        return rows
    return lax.bitcast_convert_type(rows.reshape(len(rows), -1, per_word), jnp.uint32)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Grower:
    codes: jax.Array
    """`(d, n)` bin numbers, where `bins` stands for NaN."""
    words: jax.Array
    """The same, from `pack_rows`."""
    positive: jax.Array
    weights: jax.Array
    min_leaf: jax.Array
    max_depth: jax.Array
    depth_limit: int
    """No less than `max_depth`, and never traced."""
    bins: int
    criterion: str
    axes: MeshAxes
    """If there are any, the arrays hold one device's rows."""

    @property
    def _most_leaves(self) -> int:
        return min(2**self.depth_limit, len(self.positive) * shard_count(self.axes))

    @property
    def width(self) -> int:
        """The most nodes that a level can have open. Each holds a row of either class."""
        return max(1, self._most_leaves // 2)

    def grow(self) -> tuple[Nodes, jax.Array]:
        """The tree and its depth."""
        rows = len(self.positive)
        chex.assert_shape(self.codes, (None, rows))
        chex.assert_equal_shape([self.positive, self.weights])
        capacity = 2 * self._most_leaves - 1
        root = jnp.stack([self.weights.sum(where=side) for side in (~self.positive, self.positive)])
        root = lax.psum(root, self.axes)
        nodes = Nodes(
            feature=jnp.full(capacity, -1, jnp.int32),
            below=jnp.zeros(capacity, jnp.int32),
            above=jnp.zeros(capacity, jnp.int32),
            missing_left=jnp.zeros(capacity, bool),
            children=jnp.full((capacity, 2), -1, jnp.int32),
            classes=jnp.zeros((capacity, 2)).at[0].set(root),
        )
        level = _Level(
            depth=jnp.int32(0),
            used_nodes=jnp.int32(1),
            open_nodes=self._can_split(root).astype(jnp.int32),
            node=jnp.zeros(self.width, jnp.int32),
            rows=jnp.arange(rows, dtype=jnp.int32),
            slots=jnp.zeros(rows, jnp.int32),
        )

        def unfinished(state: tuple[Nodes, _Level]) -> jax.Array:
            return (state[1].open_nodes > 0) & (state[1].depth < self.max_depth)

        nodes, level = lax.while_loop(
            unfinished, lambda state: self._deepen(*state), (nodes, level)
        )
        return nodes, level.depth

    def _can_split(self, classes: jax.Array) -> jax.Array:
        return (classes > 0).all(axis=-1) & (classes.sum(axis=-1) >= 2 * self.min_leaf)

    def _deepen(self, nodes: Nodes, level: _Level) -> tuple[Nodes, _Level]:
        splits, nowhere = self._search(level), len(nodes.feature)
        earlier = running_total(splits.found)
        children = level.used_nodes + 2 * earlier[:-1, None] + jnp.arange(2, dtype=jnp.int32)[None]
        parents = jnp.where(splits.found, level.node, nowhere)
        born = jnp.where(splits.found[:, None], children, nowhere)
        fields = splits.feature, splits.below, splits.above, splits.missing_left, children
        updates = [(parents, field) for field in fields] + [(born, splits.children)]
        nodes = Nodes(
            *(
                old.at[index].set(new, mode="drop")
                for old, (index, new) in zip(nodes, updates, strict=True)
            )
        )

        # All left children take their slots before all right ones, as their rows will.
        stays_open = (splits.found[:, None] & self._can_split(splits.children)).T.ravel()
        opened = running_total(stays_open)
        slots = jnp.where(stays_open, opened[:-1], self.width)
        rows, row_slots = self._descend(level, splits, slots.reshape(2, -1))
        return nodes, _Level(
            depth=level.depth + splits.found.any().astype(jnp.int32),
            used_nodes=level.used_nodes + 2 * earlier[-1],
            open_nodes=opened[-1],
            node=level.node.at[slots].set(children.T.ravel(), mode="drop"),
            rows=rows,
            slots=row_slots,
        )

    def _descend(
        self, level: _Level, splits: Splits, child_slots: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """A stable partition into left and right keeps the rows sorted by slot."""
        slot = jnp.minimum(level.slots, self.width - 1)
        feature, below, missing_left = (
            array.at[slot].get(**_UNCHECKED)
            for array in (splits.feature, splits.below, splits.missing_left)
        )
        code = self.codes.at[feature, level.rows].get(**_UNCHECKED).astype(jnp.int32)
        left = jnp.where(code == self.bins, missing_left, code <= below)
        slot = child_slots.at[(~left).astype(jnp.int32), slot].get(**_UNCHECKED)
        weighs = self.weights.at[level.rows].get(**_UNCHECKED) > 0
        stays = (level.slots < self.width) & (slot < self.width) & weighs
        lefts, rights = running_total(stays & left), running_total(stays & ~left)
        places = jnp.where(stays, jnp.where(left, lefts[:-1], lefts[-1] + rights[:-1]), len(slot))

        def moved(values: jax.Array, fill: int) -> jax.Array:
            empty = jnp.full_like(values, fill).at[places]
            return empty.set(values, mode="drop", wrap_negative_indices=False)

        return moved(level.rows, 0), moved(slot, self.width)

    def _search(self, level: _Level) -> Splits:
        """The best split for each slot."""
        return TileCells.HISTOGRAMS.tile(
            lambda cells: cells // max(len(self.codes), 16),
            lambda cells_per_column: self._search_tiles(level, cells_per_column),
        )

    def _search_tiles(self, level: _Level, cells_per_column: int) -> Splits:
        # An odd count keeps the bins of one node from falling into the same few cache sets.
        count = min(self.width, cells_per_column // (self.bins + 1) | 1)
        rows_at_once = min(len(self.positive), max(32, cells_per_column))

        def of_slots(first: jax.Array) -> Splits:
            histograms = self._histograms(level, first, count, rows_at_once)
            return best_splits(lax.psum(histograms, self.axes), self.criterion, self.min_leaf)

        def visit(tile: Tile, splits: Splits) -> Splits:
            found = of_slots(tile.start)
            return jax.tree.map(
                lambda old, new: old.at[tile.start // count].set(new), splits, found
            )

        tiles, shapes = -(-self.width // count), jax.eval_shape(of_slots, level.depth)
        splits = jax.tree.map(lambda one: jnp.zeros((tiles, *one.shape), one.dtype), shapes)
        splits = fold_tiles(visit, splits, level.open_nodes, count)
        return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:])[: self.width], splits)

    def _histograms(self, level: _Level, first: jax.Array, count: int, size: int) -> jax.Array:
        """`(bins + 1, class, count, d)` weights, for the slots from `first` on."""
        columns = len(self.codes)
        limits = jnp.minimum(jnp.stack([first, first + count]), self.width)
        start, stop = jnp.searchsorted(level.slots, limits)
        # XLA runs one scatter on one core, but two of them side by side.
        halves = [
            half for half in np.array_split(np.arange(columns, dtype=np.int32), 2) if len(half)
        ]

        def add_tile(tile: Tile, histograms: list[jax.Array]) -> list[jax.Array]:
            places = tile.rows()
            row, slot = (array.at[places].get(mode="clip") for array in (level.rows, level.slots))
            words, positive, weights = (
                array.at[row].get(**_UNCHECKED)
                for array in (self.words, self.positive, self.weights)
            )
            codes = lax.bitcast_convert_type(words, self.codes.dtype).reshape(size, -1)
            weights = jnp.where(places < stop, weights, 0)
            lane = positive.astype(jnp.int32) * count + jnp.minimum(slot - first, count - 1)

            def add(histogram: jax.Array, half: np.ndarray) -> jax.Array:
                bins = codes[:, half[0] : half[-1] + 1].astype(jnp.int32)
                cells = (bins * 2 * count + lane[:, None]) * len(half) + (half - half[0])[None]
                return histogram.at[cells.ravel()].add(weights.repeat(len(half)), **_UNCHECKED)

            return list(map(add, histograms, halves))

        empty = [jnp.zeros((self.bins + 1) * 2 * count * len(half)) for half in halves]
        filled = fold_tiles(add_tile, empty, stop, size, start)
        return jnp.concatenate([half.reshape(self.bins + 1, 2, count, -1) for half in filled], -1)
