"""Grow a tree on binned columns, level by level (Breiman, Friedman, Olshen and Stone, 1984).

Each row has a few statistics, and a rule judges a split by their sums on either side. To try
another rule, copy this file and change `Impurity.cost`, which gets the weight of each class on
either side. `codes` has shape `(d, n)`, and holds integers below `bins`, or `bins` for NaN:

    classes = np.stack([~labels, labels], axis=1).astype(np.int32)
    nodes, depth = grow(codes, classes, Impurity(gini), bins=16, most_leaves=8, max_depth=3)

It runs in NumPy or in JAX, as its arrays do. JAX has float64 only if x64 is on.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import jax
import numpy as np

from jaxclf._core.backend import (
    IN_BOUNDS,
    MeshAxes,
    any_of,
    indexed,
    namespace,
    sum_over_devices,
    totals,
    while_loop,
)
from jaxclf._core.base import Array
from jaxclf._core.order import running_sum, running_total, take
from jaxclf.scorers._trees._histograms import Histogram, Histograms, first_least

TIE = 1e-13
"""Costs that differ by this share are equal but for rounding, and the first split is taken."""
DONE = 2**31 - 2
"""The node of rows that have reached their leaf. It sorts last."""

Sums = Sequence[Array]
"""The sum of each statistic, as floats."""


class Rule(Protocol):
    """What makes a split good, and what makes it allowed."""

    def cost(self, left: Sums, right: Sums, columns: Array) -> Array:
        """The less, the better. It is infinite for a split that is not allowed."""

    def may_split(self, node: Sums) -> Array: ...

    def weight(self, node: Sums) -> Array:
        """NaN goes to the heavier side of a node that saw none."""


def gini(negative: Array, positive: Array) -> Array:
    """A node's weight times its impurity, from the weight of each class. So are the next two."""
    xp = namespace(positive)
    return xp.where(positive > 0, 2 * negative * positive / (negative + positive), 0)


def entropy(negative: Array, positive: Array) -> Array:
    xp = namespace(positive)

    def surprise(ours: Array, theirs: Array) -> Array:
        return ours * xp.log(xp.where(ours > 0, 1 + theirs / ours, 1))

    return (surprise(negative, positive) + surprise(positive, negative)) / math.log(2)


def misclassification(negative: Array, positive: Array) -> Array:
    return namespace(positive).minimum(negative, positive)


def misclassification_then_gini(negative: Array, positive: Array) -> Array:
    """Most splits change no error count. Taking the first of them would peel off one value."""
    return misclassification(negative, positive) + 2.0**-24 * gini(negative, positive)


class Impurity(NamedTuple):
    """The statistics are the weight of each class and, if `min_rows` is above 1, its rows."""

    measure: Callable[[Array, Array], Array]
    min_leaf: Array | float = 0.0
    min_rows: int = 1

    def cost(self, left: Sums, right: Sums, columns: Array) -> Array:
        both = self.measure(*left[:2]) + self.measure(*right[:2])
        return namespace(both).where(self.may_be_leaf(left) & self.may_be_leaf(right), both, np.inf)

    def may_be_leaf(self, node: Sums) -> Array:
        weight = self.weight(node)
        allowed = (weight > 0) & (weight >= self.min_leaf)
        return allowed & (node[2] + node[3] >= self.min_rows) if self.min_rows > 1 else allowed

    def may_split(self, node: Sums) -> Array:
        return (node[0] > 0) & (node[1] > 0) & (self.weight(node) >= 2 * self.min_leaf)

    def weight(self, node: Sums) -> Array:
        return node[0] + node[1]


class Splits(NamedTuple):
    """The best split of each of several nodes."""

    test: Array
    """`(nodes, 4)`: `feature`, `below`, `above` and `missing_left`, as in `Nodes`."""
    sides: Array
    """`(nodes, side, statistic)` sums, which are 0 where no split is allowed."""


class Nodes(NamedTuple):
    """Node 0 is the root."""

    feature: Array
    """-1 for leaves and unused nodes, as is their `left`."""
    below: Array
    """The last bin on the left that holds rows of the node. In a nominal column, the only one."""
    above: Array
    """The first such bin on the right, or -1 if there is none but that of NaN."""
    missing_left: Array
    left: Array
    """The left child. The right one follows it."""
    sums: Array
    """`(nodes, statistic)`."""


def each(sums: Array) -> Sums:
    return [sums[..., statistic].astype(float) for statistic in range(sums.shape[-1])]


def running_over_bins(sums: Array) -> Array:
    xp = namespace(sums)
    return xp.moveaxis(running_sum(xp.moveaxis(sums, 0, -1)), -1, 0)


def both_sides(sums: Array, nominal: Array | None, any_missing: bool) -> tuple[Array, Array]:
    """The sums left and right of a cut after each bin. Those with NaN on the left come second."""
    xp, running, exact = namespace(sums), running_over_bins(sums), sums.dtype.kind == "i"
    # XLA would fetch `sums[-1:]` again for each cut, from wherever the histogram keeps it.
    missing = running[-1:] - running[-2:-1] if exact else sums[-1:]
    left = running[:-1] if nominal is None else xp.where(nominal, sums[:-1], running[:-1])
    if any_missing:
        flips = xp.arange(2, dtype=sums.dtype).reshape(2, 1, 1, 1, 1)
        left = (left[None] + flips * missing[None]).reshape(-1, *sums.shape[1:])
    if exact:
        return left, running[-1:] - left
    # Summed from the other end, small weights are not rounded away.
    later = running_over_bins(xp.concatenate([xp.zeros_like(missing), sums[-2:0:-1]]))[::-1]
    return left, xp.concatenate([later + missing, later]) if any_missing else later


def best_splits(
    histogram: Histogram, rule: Rule, nominal: Array | None, any_missing: bool
) -> tuple[Array, Splits]:
    """Each node's least cost and its split."""
    (sums, columns), xp = histogram, namespace(histogram)
    bins, nodes = len(sums) - 1, xp.arange(sums.shape[2], dtype=np.int32)
    kinds = None if nominal is None else nominal[columns][None, :, :, None]
    left, right = both_sides(sums, kinds, any_missing)
    costs = rule.cost(each(left), each(right), columns[None])

    # The best column, and then the best cut in that column.
    _, place = first_least(costs.min(axis=0), TIE)
    cell = place * len(nodes) + nodes

    def chosen(array: Array) -> Array:
        return xp.take(array.reshape(len(array), -1), cell, axis=1, mode="clip")

    cost, cut = first_least(chosen(costs), TIE)
    found, flips = cost < np.inf, cut >= bins
    below, best = xp.where(flips, cut - bins, cut), cut * costs[0].size + cell
    both = [indexed(side.reshape(costs.size, -1))[best].get(**IN_BOUNDS) for side in (left, right)]
    sides = xp.stack(both, axis=1)

    filled = chosen((sums[..., 0] != 0) | (sums[..., 1] != 0))
    beyond = xp.arange(bins + 1, dtype=np.int32)[:, None] > below[None]
    _, above = first_least(xp.where(filled & beyond, 0.0, 1.0))
    weight = rule.weight(each(sides))
    test = (
        xp.where(found, take(xp.broadcast_to(columns, costs.shape[1:]).ravel(), cell), -1),
        below,
        xp.where(above == bins, -1, above),
        xp.where(filled[-1], flips, weight[:, 0] > weight[:, 1]).astype(np.int32),
    )
    return cost, Splits(xp.stack(test, axis=1), xp.where(found[:, None, None], sides, 0))


def better(ours: tuple[Array, Splits], theirs: tuple[Array, Splits]) -> tuple[Array, Splits]:
    """For each node, the cheaper of two splits, or the one in the earlier column."""
    xp, earlier = namespace(ours), ours[1].test[:, 0] < theirs[1].test[:, 0]
    costs = xp.stack([ours[0], theirs[0]])
    wins = (first_least(xp.where(earlier[None], costs, costs[::-1]), TIE)[1] == 0) == earlier
    return jax.tree.map(lambda a, b: xp.where(wins, a.T, b.T).T, ours, theirs)


class Growth(NamedTuple):
    """Each node that may be split takes a *turn*. Turn t has the children 2t + 1 and 2t + 2."""

    levels: Array
    start: Array
    stop: Array
    """The last level had the turns from `start` to `stop`."""
    splits: Splits
    """By turn."""
    turns: Array
    """For each node and one more, how many turns the earlier nodes take."""
    turn: Array
    """For each row, its node's turn, or `DONE`."""


@np.errstate(divide="ignore", invalid="ignore")
def grow(
    codes: Array,
    statistics: Array,
    rule: Rule,
    *,
    bins: int,
    most_leaves: int,
    max_depth: Array | int,
    any_missing: bool = True,
    nominal: Array | None = None,
    subsets: Array | None = None,
    axes: MeshAxes = (),
) -> tuple[Nodes, Array]:
    """The `2 * most_leaves - 1` nodes of a tree, and its depth.

    `statistics` has shape `(n, 2)` or `(n, 4)`: float64, or int32 whose first is not negative. A
    row whose first two are 0 takes no part. `most_leaves` must reach `2**max_depth` or the number
    of rows. Without `any_missing` the search is quicker. A split of a `nominal` column, which needs
    integers, parts one bin from the others. With `subsets`, the nodes take its rows in turn, and
    each tries only those columns. With mesh `axes`, the arrays hold one device's rows.
    """
    xp, widest = namespace(codes), max(1, most_leaves // 2)
    histograms = Histograms(codes, statistics, bins, subsets, widest, axes)
    root = sum_over_devices(xp.stack(totals(*statistics.T)).astype(statistics.dtype), axes)

    def sums_of(splits: Splits) -> Array:
        return xp.concatenate([root[None], splits.sides[: most_leaves - 1].reshape(-1, len(root))])

    def best_of(parts: list[Histogram]) -> Splits:
        found = (best_splits(part, rule, nominal, any_missing) for part in parts)
        return functools.reduce(better, found)[1]

    def deepen(tree: Growth) -> Growth:
        start, stop = tree.stop, tree.turns[-1]
        splits = histograms.fill(tree.splits, best_of, tree.turn, start, stop)
        turns = running_total(rule.may_split(each(sums_of(splits))))
        waiting = tree.turn != DONE
        turn = xp.where(waiting, tree.turn, 0)
        feature, below, missing_left = (take(splits.test[:, field], turn) for field in (0, 1, 3))
        left = rows_left(codes, feature, below, missing_left == 1, nominal, bins)
        onward = xp.where(turns[1:] > turns[:-1], turns[:-1], DONE)
        turn = xp.where(
            waiting, xp.where(left, *(take(onward, 2 * turn + side) for side in (1, 2))), DONE
        )
        return Growth(tree.levels + 1, start, stop, splits, turns, turn)

    def unfinished(tree: Growth) -> Array:
        return (tree.stop < tree.turns[-1]) & (tree.levels < max_depth)

    zero, room = xp.int32(0), most_leaves + widest
    blank = Splits(xp.full((room, 4), -1, np.int32), xp.zeros((room, 2, len(root)), root.dtype))
    turns = xp.full(2 * most_leaves, rule.may_split(each(root)), np.int32)
    turn = xp.where((statistics[:, 0] != 0) | (statistics[:, 1] != 0), zero, DONE)
    tree = while_loop(unfinished, deepen, Growth(zero, zero, zero, blank, turns, turn))

    turn = tree.turns[:-1]
    feature, below, above, missing_left = xp.take(tree.splits.test, turn, axis=0, mode="clip").T
    found = (tree.turns[1:] > turn) & (feature >= 0)
    nodes = Nodes(
        feature=xp.where(found, feature, -1),
        below=below,
        above=xp.where(found, above, -1),
        missing_left=found & (missing_left == 1),
        left=xp.where(found, 2 * turn + 1, -1),
        sums=sums_of(tree.splits),
    )
    # The last level may have found no split.
    return nodes, xp.where(
        any_of(found & (turn >= tree.start)), tree.levels, xp.maximum(tree.levels - 1, 0)
    )


def rows_left(
    codes: Array,
    feature: Array,
    below: Array,
    missing_left: Array,
    nominal: Array | None,
    bins: int,
) -> Array:
    """Whether each row goes left at a split of its own."""
    xp = namespace(codes)
    feature = xp.maximum(feature, 0)
    code = xp.take_along_axis(codes, xp.atleast_2d(feature), axis=0).astype(np.int32)
    code = code if feature.ndim > 1 else code[0]
    left = code <= below
    if nominal is not None:
        left &= (code == below) | ~indexed(nominal)[feature].get(**IN_BOUNDS)
    return left | ((code == bins) & missing_left)
