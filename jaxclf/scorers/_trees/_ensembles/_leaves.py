"""Trees over bin numbers: growing one on any mesh, and finding each row's leaf."""

from typing import Any, NamedTuple

import numpy as np

from jaxclf._core.backend import (
    IN_BOUNDS,
    by_shard,
    fori_loop,
    indexed,
    namespace,
    row_axes,
    within_shard,
)
from jaxclf._core.base import Array
from jaxclf.scorers._trees._growth import Nodes, Rule, grow, rows_left

_GRID = 2.0**17
CUTS = 64
"""Of a column's cuts, one tree tries about this many. Each tree tries others."""


class Trees(NamedTuple):
    """As in `Ensemble`. Each array but `depth` ends with an axis of nodes."""

    feature: Array
    bin: Array
    missing_left: Array
    left: Array
    value: Array
    weight: Array
    depth: Array


NO_NODE = -1, 0, 0, -1, 0, 0, 0
"""What pads each field of `Trees`."""


def on_grid(values: Array) -> Array:
    """Rounded so that float32 adds them exactly, in any order, while the sum is below 128."""
    return (namespace(values).round(values * _GRID) / _GRID).astype(np.float32)


class Columns(NamedTuple):
    codes: Array
    """`(d, n)`."""
    nominal: Array | None
    coarseness: Array
    """`(d,)`: how many of a code's last bits must go, to leave `CUTS` bins."""


def grow_tree(
    columns: Columns, statistics: Array, rule: Rule, chance: Array, *, bins: int, **options: Any
) -> tuple[Trees, Nodes]:
    """A tree without values and weights. `chance` picks each column's cuts.

    The other options are those of `grow`. A cut lies midway through the bins that its node left
    empty.
    """
    xp, (codes, nominal, shift) = namespace(columns), columns
    fewer, axes = min(bins, CUTS + 1), row_axes(len(statistics))
    phase = (chance * (1 << shift).astype(np.float32)).astype(np.int32)
    coarse = (codes.astype(np.int32) + phase[:, None]) >> shift[:, None]
    coarse = xp.where(codes == bins, fewer, coarse).astype(np.uint8)

    options["nominal"] = nominal

    def on_device(by_row: Array, statistics: Array) -> tuple[Any, tuple]:
        own_rule, own = within_shard((rule, options))
        return grow(by_row.T, statistics, own_rule, bins=fewer, axes=axes, **own), ()

    (nodes, depth), _ = by_shard(on_device, axes, coarse.T, statistics)
    midway = nodes.above > nodes.below
    if nominal is not None:
        midway &= ~nominal[nodes.feature]
    cut = xp.where(midway, (nodes.below + nodes.above - 1) // 2, nodes.below)
    cut = xp.minimum(((cut + 1) << shift[nodes.feature]) - 1 - phase[nodes.feature], bins - 1)
    cut, blank = xp.where(nodes.left < 0, 0, cut), xp.zeros(len(cut), np.float32)
    return Trees(
        nodes.feature, cut, nodes.missing_left, nodes.left, blank, blank, depth.astype(np.int32)
    ), nodes


def find_leaves(trees: Trees, codes: Array, nominal: Array | None, bins: int) -> Array:
    """`(trees, n)`: places in the flattened nodes of one tree or several."""
    xp, size = namespace(trees, codes), trees.left.shape[-1]
    roots = size * xp.arange(trees.depth.size, dtype=np.int32)[:, None]

    def descend(_: Array, node: Array) -> Array:
        feature, cut, missing_left, child = (
            indexed(field.ravel())[node].get(**IN_BOUNDS) for field in trees[:4]
        )
        left = rows_left(codes, feature, cut, missing_left, nominal, bins)
        return xp.where(child < 0, node, roots + child + (~left).astype(np.int32))

    start = xp.broadcast_to(roots, (len(roots), codes.shape[1]))
    return fori_loop(xp.int32(0), trees.depth.max(), descend, start)
