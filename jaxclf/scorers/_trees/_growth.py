"""Grow a tree on binned columns, level by level (Breiman, Friedman, Olshen and Stone, 1984).

To try another split rule, copy this file and change `split_cost`, or pass an impurity of your own.
`codes` has shape `(d, n)`, and holds integers below `bins`, or `bins` for NaN:

    nodes, depth = grow(codes, positive, weights, Rule(gini), bins=16, most_leaves=8, max_depth=3)

It runs in NumPy or in JAX, as its arrays do. JAX sums in float64 only if x64 is on.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxclf._core.backend import (
    IN_BOUNDS,
    Histograms,
    MeshAxes,
    any_of,
    cond,
    evaluate_where,
    first_least,
    indexed,
    namespace,
    sum_over_devices,
    while_loop,
)
from jaxclf._core.base import Array
from jaxclf._core.order import running_sum, running_total, sort_by_key, take

TIE = 1e-13
"""Costs that differ by this share are equal but for rounding, and the first split is taken."""
DONE = 2**31 - 2
"""The group of rows that have reached their leaf. It sorts last."""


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


class Rule(NamedTuple):
    """What makes a split good, and what makes it allowed."""

    impurity: Callable[[Array, Array], Array]
    min_leaf: Array | float = 0.0
    min_rows: int = 1


class Splits(NamedTuple):
    """The best split of each of several nodes."""

    test: Array
    """`(nodes, 4)`: `feature`, `below`, `above` and `missing_left`, as in `Nodes`."""
    sides: Array
    """`(nodes, side, class)` weights, which are 0 where no split is allowed."""


class Nodes(NamedTuple):
    """Node 0 is the root."""

    feature: Array
    """-1 for leaves and unused nodes, as are their `children`."""
    below: Array
    """The last bin on the left that holds rows of the node."""
    above: Array
    """The first such bin on the right, or -1 if there is none but that of NaN."""
    missing_left: Array
    children: Array
    classes: Array
    """`(nodes, 2)`: the weight of the negatives and of the positives."""


def split_cost(left: Sequence[Array], right: Sequence[Array], rule: Rule) -> Array:
    """The less, the better. It is infinite for a split that is not allowed.

    Each side holds the weight of its negatives and of its positives. If `min_rows` is above 1,
    their numbers of rows follow.
    """

    def of_side(negative: Array, positive: Array, *rows: Array) -> Array:
        weight = negative + positive
        allowed = (weight > 0) & (weight >= rule.min_leaf)
        if rows:
            allowed &= sum(rows) >= rule.min_rows
        return namespace(weight).where(allowed, rule.impurity(negative, positive), np.inf)

    return of_side(*left) + of_side(*right)


def cut_costs(counts: Array, running: Array, rule: Rule, *, missing_left: bool) -> Array:
    """`(bins, nodes, columns)`: the cost of cutting after each bin."""
    xp, lanes, whole = namespace(counts), counts.shape[1], counts.dtype.kind == "i"

    def of_cuts(*parts: Array) -> Array:
        left, right, missing = parts[:lanes], parts[lanes : 2 * lanes], parts[2 * lanes :]
        right = tuple(map(operator.sub, right, left)) if whole else right
        left = tuple(map(operator.add, left, missing)) if missing_left else left
        return split_cost([a.astype(float) for a in left], [a.astype(float) for a in right], rule)

    if whole:  # The total, from which `of_cuts` takes the left side.
        right = running[-2:-1] if missing_left else running[-1:]
    else:  # Summed from the other end, small weights are not rounded away.
        later = indexed(counts[1:])[-1].set(0) if missing_left else counts[1:]
        right = running_over_bins(later[::-1])[::-1]
    sides = [running[:-1], right, counts[-1:]][: 2 + missing_left]
    parts = (lane for side in sides for lane in xp.moveaxis(side, 1, 0))
    return evaluate_where(counts[:-1, 0] + counts[:-1, 1] > 0, of_cuts, *parts, fill=np.inf)


def running_over_bins(counts: Array) -> Array:
    xp = namespace(counts)
    return xp.moveaxis(running_sum(xp.moveaxis(counts, 0, -1)), -1, 0)


def best_splits(counts: Array, columns: Array, rule: Rule) -> tuple[Array, Splits]:
    """Each node's least cost and its split.

    `counts` has shape `(bins + 1, class, nodes, columns)`, and its last bin holds NaN.
    """
    xp, bins, running = namespace(counts), len(counts) - 1, running_over_bins(counts)

    def costs(*, missing_left: bool) -> tuple[Array, Array]:
        each = cut_costs(counts, running, rule, missing_left=missing_left)
        return each, each.min(axis=0)

    # The best column, with NaN on either side; then the best cut in that column.
    usual, any_missing = costs(missing_left=False), any_of(counts[-1].ravel() > 0)
    flipped = cond(any_missing, lambda: costs(missing_left=True), lambda: usual)
    _, column = first_least(xp.minimum(usual[1], flipped[1]).T, TIE)

    def chosen(array: Array) -> Array:
        cells = xp.arange(len(column), dtype=np.int32) * len(columns) + column
        return xp.take(array.reshape(*array.shape[:-2], -1), cells, axis=-1, mode="clip")

    cost, choice = first_least(xp.concatenate([chosen(usual[0]), chosen(flipped[0])]), TIE)
    found, flips = cost < np.inf, choice >= bins
    below = xp.where(flips, choice - bins, choice)

    counts = chosen(counts)[:, :2].astype(float)
    numbers, filled = xp.arange(bins + 1, dtype=np.int32)[:, None], counts[:, 0] + counts[:, 1] > 0
    goes_left = (numbers <= below[None]) | (numbers > bins - flips[None].astype(np.int32))
    on_side = (goes_left[:, None] == np.array([[[True], [False]]])) & found[None, None]
    sides = xp.where(on_side[:, :, None], counts[:, None], 0).sum(axis=0)
    left, right = sides[:, 0] + sides[:, 1]
    _, above = first_least(xp.where(filled & ~goes_left, 0.0, 1.0))
    test = (
        xp.where(found, take(columns, column), -1),
        below,
        xp.where(above == bins, -1, above),
        xp.where(filled[-1], flips, left > right).astype(np.int32),
    )
    return cost, Splits(xp.stack(test, axis=1), xp.moveaxis(sides, -1, 0))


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
    group: Array
    """For each row, twice its node's turn plus its class, or `DONE`."""


@np.errstate(divide="ignore", invalid="ignore")
def grow(
    codes: Array,
    positive: Array,
    weights: Array,
    rule: Rule,
    *,
    bins: int,
    most_leaves: int,
    max_depth: Array | int,
    axes: MeshAxes = (),
) -> tuple[Nodes, Array]:
    """The `2 * most_leaves - 1` nodes of a tree, and its depth.

    Boolean `weights` are counted in integers. `most_leaves` must reach `2**max_depth` or the number
    of rows. With mesh `axes`, the arrays hold one device's rows.
    """
    xp, widest = namespace(codes), max(1, most_leaves // 2)
    summed = [None if weights.dtype == bool else weights] + [None] * (rule.min_rows > 1)
    histograms = Histograms(codes, summed, bins=bins, classes=2, most_nodes=widest, axes=axes)
    of_class = np.array([[False], [True]]) == positive[None]
    root = sum_over_devices(xp.where(of_class, weights[None].astype(float), 0).sum(axis=1), axes)

    def classes_of(splits: Splits) -> Array:
        return xp.concatenate([root[None], splits.sides[: most_leaves - 1].reshape(-1, 2)])

    def may_split(negative: Array, positive: Array) -> Array:
        return (negative > 0) & (positive > 0) & (negative + positive >= 2 * rule.min_leaf)

    def search(blocks: list[tuple[Array, Array]]) -> Splits:
        return functools.reduce(better, (best_splits(*block, rule) for block in blocks))[1]

    def deepen(tree: Growth) -> Growth:
        start, stop = tree.stop, tree.turns[-1]
        splits = histograms.fill(tree.splits, search, *sort_by_key(tree.group), start, stop)
        turns = running_total(may_split(*classes_of(splits).T))
        group = descend(codes, tree.group, splits.test, turns, bins)
        return Growth(tree.levels + 1, start, stop, splits, turns, group)

    def unfinished(tree: Growth) -> Array:
        return (tree.stop < tree.turns[-1]) & (tree.levels < max_depth)

    zero, room = xp.int32(0), most_leaves + widest
    blank = Splits(xp.full((room, 4), -1, np.int32), xp.zeros((room, 2, 2)))
    turns = xp.full(2 * most_leaves, may_split(*root), np.int32)
    group = xp.where(weights.astype(bool), positive.astype(np.int32), DONE)
    tree = while_loop(unfinished, deepen, Growth(zero, zero, zero, blank, turns, group))

    turn = tree.turns[:-1]
    feature, below, above, missing_left = indexed(tree.splits.test)[turn].get(mode="clip").T
    found = (tree.turns[1:] > turn) & (feature >= 0)
    nodes = Nodes(
        feature=xp.where(found, feature, -1),
        below=below,
        above=xp.where(found, above, -1),
        missing_left=found & (missing_left == 1),
        children=xp.where(found[:, None], 2 * turn[:, None] + np.array([[1, 2]], np.int32), -1),
        classes=classes_of(tree.splits),
    )
    # The last level may have found no split.
    return nodes, xp.where(
        any_of(found & (turn >= tree.start)), tree.levels, xp.maximum(tree.levels - 1, 0)
    )


def descend(codes: Array, group: Array, tests: Array, turns: Array, bins: int) -> Array:
    """Each row's group once it has moved to a child of its node."""
    xp, waiting = namespace(codes), group != DONE
    turn = xp.where(waiting, group >> 1, 0)
    test = indexed(tests)[turn].get(**IN_BOUNDS)
    feature, below, missing_left = test[:, 0], test[:, 1], test[:, 3]
    cells = xp.maximum(feature, 0), xp.arange(len(group), dtype=np.int32)
    code = indexed(codes)[cells].get(**IN_BOUNDS).astype(np.int32)
    left = xp.where(code == bins, missing_left == 1, code <= below)
    child = 2 * turn + 2 - left.astype(np.int32)
    turn = take(turns, child)
    return xp.where(waiting & (take(turns, child + 1) > turn), 2 * turn + (group & 1), DONE)
