"""Grow a tree over binned columns, level by level.

The rows of open nodes stay sorted by node. A level takes a few nodes at a time and visits only
their rows, so histograms have one small size at any depth. Sums are float64: call with x64 on.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import numpy as np

from jaxclf._core.backend import (
    IN_BOUNDS,
    Tile,
    fold_tiles,
    indexed,
    namespace,
    searchsorted,
    shard_count,
    sum_over_devices,
    while_loop,
)
from jaxclf._core.base import Array
from jaxclf._core.order import running_total
from jaxclf.scorers._trees._histograms import Histograms, NumpyKernel, Sample, Selection, XlaKernel
from jaxclf.scorers._trees._splits import Rule, Splits, best_splits


class Nodes(NamedTuple):
    """Node 0 is the root. The fields shared with `Splits` mean the same."""

    feature: Array
    """-1 for leaves and unused nodes, as are their `children`."""
    below: Array
    above: Array
    missing_left: Array
    children: Array
    classes: Array
    """`(nodes, 2)`: the weight of the negatives and of the positives."""


class _Level(NamedTuple):
    """A level's open nodes have *slots* 0, 1, ..., and `node` gives their numbers in the tree."""

    depth: Array
    used_nodes: Array
    open_nodes: Array
    node: Array
    rows: Array
    slots: Array
    """The slot of each of `rows`, ascending. Those in no open node have one past the last."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Grower:
    sample: Sample
    rule: Rule
    max_depth: Array
    depth_limit: int
    """No less than `max_depth`, and never traced."""

    @property
    def _most_leaves(self) -> int:
        return min(2**self.depth_limit, len(self.sample.positive) * shard_count(self.sample.axes))

    @property
    def width(self) -> int:
        """The most nodes that a level can have open. Each holds a row of either class."""
        return max(1, self._most_leaves // 2)

    def grow(self) -> tuple[Nodes, Array]:
        """The tree and its depth."""
        xp = namespace(self.max_depth)
        rows = len(self.sample.positive)
        chex.assert_shape(self.sample.codes, (None, rows))
        chex.assert_equal_shape([self.sample.positive, self.sample.weights])
        capacity = 2 * self._most_leaves - 1
        root = xp.stack(
            [
                self.sample.weights.sum(where=side)
                for side in (~self.sample.positive, self.sample.positive)
            ]
        )
        root = sum_over_devices(root, self.sample.axes)
        nodes = Nodes(
            feature=xp.full(capacity, -1, np.int32),
            below=xp.zeros(capacity, np.int32),
            above=xp.zeros(capacity, np.int32),
            missing_left=xp.zeros(capacity, bool),
            children=xp.full((capacity, 2), -1, np.int32),
            classes=indexed(xp.zeros((capacity, 2)))[0].set(root),
        )
        level = _Level(
            depth=xp.int32(0),
            used_nodes=xp.int32(1),
            open_nodes=self._can_split(root).astype(np.int32),
            node=xp.zeros(self.width, np.int32),
            rows=xp.arange(rows, dtype=np.int32),
            slots=xp.zeros(rows, np.int32),
        )

        kernel = (NumpyKernel if xp is np else XlaKernel)(self.sample)

        def unfinished(state: tuple[Nodes, _Level]) -> Array:
            return (state[1].open_nodes > 0) & (state[1].depth < self.max_depth)

        nodes, level = while_loop(
            unfinished, lambda state: self._deepen(kernel, *state), (nodes, level)
        )
        return nodes, level.depth

    def _can_split(self, classes: Array) -> Array:
        return (classes > 0).all(axis=-1) & (classes.sum(axis=-1) >= 2 * self.rule.min_leaf)

    def _deepen(
        self, kernel: NumpyKernel | XlaKernel, nodes: Nodes, level: _Level
    ) -> tuple[Nodes, _Level]:
        xp = namespace(level)
        splits, nowhere = self._search(kernel, level), len(nodes.feature)
        earlier = running_total(splits.found)
        children = level.used_nodes + 2 * earlier[:-1, None] + xp.arange(2, dtype=np.int32)[None]
        parents = xp.where(splits.found, level.node, nowhere)
        born = xp.where(splits.found[:, None], children, nowhere)
        fields = splits.feature, splits.below, splits.above, splits.missing_left, children
        updates = [(parents, field) for field in fields] + [(born, splits.children)]
        nodes = Nodes(
            *(
                indexed(old)[index].set(new, mode="drop")
                for old, (index, new) in zip(nodes, updates, strict=True)
            )
        )

        # All left children take their slots before all right ones, as their rows will.
        stays_open = (splits.found[:, None] & self._can_split(splits.children)).T.ravel()
        opened = running_total(stays_open)
        slots = xp.where(stays_open, opened[:-1], self.width)
        rows, row_slots = self._descend(level, splits, slots.reshape(2, -1))
        return nodes, _Level(
            depth=level.depth + (earlier[-1] > 0).astype(np.int32),
            used_nodes=level.used_nodes + 2 * earlier[-1],
            open_nodes=opened[-1],
            node=indexed(level.node)[slots].set(children.T.ravel(), mode="drop"),
            rows=rows,
            slots=row_slots,
        )

    def _descend(self, level: _Level, splits: Splits, child_slots: Array) -> tuple[Array, Array]:
        """A stable partition into left and right keeps the rows sorted by slot."""
        xp = namespace(level)
        slot = xp.minimum(level.slots, self.width - 1)
        feature, below, missing_left = (
            indexed(array)[slot].get(**IN_BOUNDS)
            for array in (splits.feature, splits.below, splits.missing_left)
        )
        code = indexed(self.sample.codes)[feature, level.rows].get(**IN_BOUNDS).astype(np.int32)
        left = xp.where(code == self.sample.bins, missing_left, code <= below)
        slot = indexed(child_slots)[(~left).astype(np.int32), slot].get(**IN_BOUNDS)
        weighs = indexed(self.sample.weights)[level.rows].get(**IN_BOUNDS) > 0
        stays = (level.slots < self.width) & (slot < self.width) & weighs
        lefts, rights = running_total(stays & left), running_total(stays & ~left)
        places = xp.where(stays, xp.where(left, lefts[:-1], lefts[-1] + rights[:-1]), len(slot))

        def moved(values: Array, fill: int) -> Array:
            empty = indexed(xp.full_like(values, fill))[places]
            return empty.set(values, mode="drop", wrap_negative_indices=False)

        return moved(level.rows, 0), moved(slot, self.width)

    def _search(self, kernel: NumpyKernel | XlaKernel, level: _Level) -> Splits:
        """The best split for each slot."""
        xp = namespace(level)

        def search(most: int, histograms_of: Callable[[Selection], Histograms]) -> Splits:
            def visit(nodes: Tile, splits: Splits) -> Splits:
                limits = xp.minimum(xp.stack([nodes.start, nodes.start + nodes.size]), self.width)
                start, stop = searchsorted(level.slots, limits.astype(np.int32))
                histograms = histograms_of(Selection(level.rows, level.slots, start, stop, nodes))
                found = best_splits(histograms, self.rule)
                return jax.tree.map(nodes.put, splits, found)

            count = min(most, self.width)
            blank = Splits.none(self.width + -self.width % count, xp)
            splits = fold_tiles(visit, blank, level.open_nodes, count)
            return jax.tree.map(lambda array: array[: self.width], splits)

        return kernel.with_tile_size(search)
