"""Gradient boosting with Newton steps (Friedman, 2001; Chen and Guestrin, 2016).

Each tree sees some of the columns, and a sample of the rows that favours those still misjudged. All
rows then set its leaves. Every sum over rows is in integers, so its order does not matter.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxclf._core.backend import (
    Tile,
    cond,
    fori_loop,
    indexed,
    namespace,
    row_axes,
    shard_count,
    totals,
    while_loop,
)
from jaxclf._core.base import Array
from jaxclf.scorers._tables import COLUMNS, CUTS, ROWS, uniform, whole
from jaxclf.scorers._trees._ensembles._leaves import (
    NO_NODE,
    Columns,
    Trees,
    find_leaves,
    grow_tree,
    on_grid,
)
from jaxclf.scorers._trees._growth import Nodes, Sums

_REVIEW_EVERY = 8
_PATIENCE = 2.0
"""How far the rates add up while the held-out loss finds no new low."""
_LEAST_CURVATURE = 0.25
"""For each unit of slope, over all rows. The log loss has twice that."""
_LONGEST_STEP = 10.0


class Newton(NamedTuple):
    """The split rule. The statistics are each row's curvature and slope."""

    l2: Array
    min_leaf: Array
    signs: Array | None

    def cost(self, left: Sums, right: Sums, columns: Array) -> Array:
        (h_left, g_left), (h_right, g_right) = left, right
        a, b = h_left + self.l2, h_right + self.l2
        fall = (g_left**2 * b + g_right**2 * a) / (a * b)
        allowed = (h_left > self.min_leaf) & (h_right > self.min_leaf)
        allowed &= fall * (a + h_right) > (g_left + g_right) ** 2 * (1 + 1e-9)
        if self.signs is not None:
            allowed &= self.signs[columns] * (g_left * b - g_right * a) >= 0
        return namespace(fall).where(allowed, -fall, np.inf)

    def may_split(self, node: Sums) -> Array:
        return node[0] > 2 * self.min_leaf

    def weight(self, node: Sums) -> Array:
        return node[0]

    def step(self, curvature: Array, slope: Array) -> Array:
        length = -slope.astype(float) / (curvature.astype(float) + self.l2 + 1e-9)
        return length.clip(-_LONGEST_STEP, _LONGEST_STEP)


class Settings(NamedTuple):
    """The options that may be traced."""

    seed: Array
    rate: Array
    l2: Array
    min_leaf: Array
    depth: Array
    signs: Array | None


class Shapes(NamedTuple):
    """The options that set the program."""

    bins: int
    most_leaves: int
    columns: int
    """How many each tree sees."""
    one_row_in: int
    any_missing: bool


class Problem(NamedTuple):
    columns: Columns
    blocked: Sequence[Array]
    """The codes, `in_blocks`."""
    weights: Array
    """Of the rows to fit."""
    derivatives: Callable[[Array], tuple[Array, Array]]
    """From all rows' scores to the curvature and the slope of the summed loss in each."""
    held_out_loss: Callable[[Array], Array]
    progress: Array
    """A new low of the held-out loss is lower by this share of the first."""
    steepness: Array
    """The loss is scaled to start with this much slope, so that `l2` means the same for all."""


class State(NamedTuple):
    trees: Trees
    grown: Array
    scores: Array
    scale: Array
    """Of the loss. It is not finite once the loss has given no usable slope."""
    stops_early: Array
    first_loss: Array
    least_loss: Array
    best_count: Array
    best_scores: Array


def begin(scores: Array, shapes: Shapes, most_trees: int, stops_early: Array | bool) -> State:
    xp, shape = namespace(scores), (most_trees, 2 * shapes.most_leaves - 1)
    kinds = np.int32, np.int32, bool, np.int32, np.float32, np.float32
    blank = [xp.full(shape, fill, kind) for fill, kind in zip(NO_NODE, kinds, strict=False)]
    trees = Trees._make([*blank, xp.zeros(most_trees, np.int32)])
    zero, unknown = xp.int32(0), xp.float32(np.inf)
    return State(
        trees, zero, scores, xp.float32(1), xp.asarray(stops_early), unknown, unknown, zero, scores
    )


def is_over(state: State, rate: Array) -> Array:
    waited = (state.grown - state.best_count).astype(rate.dtype)
    stalled = (waited * rate >= _PATIENCE) & (waited >= 2 * _REVIEW_EVERY)
    return stalled | ~namespace(state).isfinite(state.scale)


def boost(state: State, stop: Array, problem: Problem, settings: Settings, shapes: Shapes) -> State:
    """Add trees until there are `stop`, or the held-out loss has stalled."""
    xp = namespace(state)

    def add_tree(state: State) -> State:
        statistics, unit, steepness = in_integers(*problem.derivatives(state.scores))
        # Rounded, it is exactly 1 for the log loss.
        first = 2 ** (xp.round(4 * xp.log2(problem.steepness / steepness)) / 4)
        scale = xp.where(state.grown == 0, first, state.scale.astype(float) + 0 * steepness)
        tree, change = fit_residuals(
            statistics, unit / scale, state.grown, problem, settings, shapes
        )
        trees = jax.tree.map(
            lambda all, one: Tile(state.grown, 1).put(all, one[None]), state.trees, tree
        )
        return review(
            state._replace(
                trees=trees,
                grown=state.grown + 1,
                scores=state.scores + change,
                scale=scale.astype(np.float32),
            )
        )

    def review(state: State) -> State:
        due = (state.grown % _REVIEW_EVERY == 0) | (state.grown == len(state.trees.depth))
        loss = cond(
            state.stops_early & due,
            lambda: problem.held_out_loss(state.scores),
            lambda: xp.float32(np.inf),
        )
        first = xp.where(state.best_count == 0, loss, state.first_loss)
        lower = (loss + problem.progress * abs(first) < state.least_loss) | ~state.stops_early
        return state._replace(
            first_loss=first,
            least_loss=xp.where(lower, loss, state.least_loss),
            best_count=xp.where(lower, state.grown, state.best_count),
            best_scores=xp.where(lower, state.scores, state.best_scores),
        )

    return while_loop(lambda s: (s.grown < stop) & ~is_over(s, settings.rate), add_tree, state)


def fit_residuals(
    statistics: Sums,
    unit: Array,
    number: Array,
    problem: Problem,
    settings: Settings,
    shapes: Shapes,
) -> tuple[Trees, Array]:
    """One tree, and what it adds to each row's score."""
    xp, (codes, nominal, _) = namespace(statistics), problem.columns
    chance = uniform(settings.seed, ROWS, number, problem.blocked[0].shape[1])
    places, sample = sample_rows(statistics, chance, shapes.one_row_in)
    columns = xp.argsort(uniform(settings.seed, COLUMNS, number, len(codes)), stable=True)
    columns = columns[: shapes.columns].astype(np.int32)

    own, signs = jax.tree.map(lambda array: array[columns], (problem.columns, settings.signs))
    rule = Newton(unit * settings.l2, unit * settings.min_leaf, signs)
    tree, nodes = grow_tree(
        own._replace(codes=pick([rows[columns] for rows in problem.blocked], places)),
        sample,
        rule,
        uniform(settings.seed, CUTS, number, len(columns)),
        bins=shapes.bins,
        most_leaves=shapes.most_leaves,
        max_depth=settings.depth,
        any_missing=shapes.any_missing,
    )
    tree = tree._replace(feature=xp.where(tree.left < 0, -1, columns[tree.feature]))

    leaf = find_leaves(tree, codes, nominal, shapes.bins)[0]
    mass, one_row = whole(problem.weights)
    curvature, slope, weight = (
        indexed(xp.zeros(len(tree.left), np.int32))[leaf].add(values)
        for values in (*statistics, mass)
    )
    steps = rule.step(curvature, slope)
    if signs is not None:
        steps = steps.clip(*monotone_bounds(nodes, tree.depth, rule))
    value = on_grid(xp.where(weight > 0, settings.rate * steps, 0))
    weight = weight.astype(np.float32) / one_row
    return tree._replace(value=value, weight=weight), value[leaf]


def in_integers(curvature: Array, slope: Array) -> tuple[Sums, Array, Array]:
    """Both as int32 whose sizes add up to 2^30 at most, what stands for 1, and all the slope."""
    xp = namespace(slope)
    curvature = xp.abs(curvature)
    all_curvature, all_slope = totals(curvature, xp.abs(slope))
    # A loss with little curvature, such as the hinge, would take steps without end.
    lacking = xp.maximum(_LEAST_CURVATURE - all_curvature / xp.maximum(all_slope, 1e-100), 0)
    size = all_curvature + (1 + lacking) * all_slope
    unit = 2.0 ** xp.floor(30 - xp.log2(xp.maximum(size, 1e-100)))
    both = xp.ceil(unit * (curvature + lacking * abs(slope))), xp.round(unit * slope)
    return [each.astype(np.int32) for each in both], unit, all_slope + 0 * all_curvature


def in_blocks(rows: Array, size: int) -> list[Array]:
    """The first, second, ... of each `size` rows along the last axis, which is padded with zeros.

    On a mesh, a block's rows stay on their device.
    """
    multiple = size * shard_count(row_axes(rows.shape[-1]))
    widths = [(0, 0)] * (rows.ndim - 1) + [(0, -rows.shape[-1] % multiple)]
    blocks = namespace(rows).pad(rows, widths).reshape(*rows.shape[:-1], -1, size)
    return [blocks[..., place] for place in range(size)]


def pick(blocks: Sequence[Array], places: Array) -> Array:
    """One row of each block. Choosing among a few is quicker than a gather."""
    xp, chosen = namespace(blocks), blocks[0]
    for place, rows in enumerate(blocks[1:], 1):
        chosen = xp.where(xp.broadcast_to(places, rows.shape) == place, rows, chosen)
    return chosen


def sample_rows(statistics: Sums, chance: Array, size: int) -> tuple[Array, Array]:
    """A place in each block of `size` rows, and the statistics `(blocks, 2)` of the row there.

    The chance of a row follows the size of its statistics, which are scaled up by its inverse.
    """
    xp, (curvatures, slopes) = namespace(statistics), (in_blocks(a, size) for a in statistics)
    sizes = [curvature + xp.abs(slope) for curvature, slope in zip(curvatures, slopes, strict=True)]
    *running, total = itertools.accumulate(sizes)
    target = (chance.astype(float) * total.astype(float)).astype(np.int32)
    places = sum(((so_far <= target).astype(np.int32) for so_far in running), 0 * target)
    factor = total.astype(float) / xp.maximum(pick(sizes, places), 1).astype(float)
    own = [xp.round(pick(each, places).astype(float) * factor) for each in (curvatures, slopes)]
    return places, xp.stack(own, axis=1).astype(np.int32)


def monotone_bounds(nodes: Nodes, depth: Array, rule: Newton) -> tuple[Array, Array]:
    """Limits on each node's step, which keep the sides of a monotone split in order."""
    assert rule.signs is not None
    xp, count, steps = namespace(nodes), len(nodes.left), rule.step(*nodes.sums.T)
    left, sign = xp.where(nodes.left < 0, count, nodes.left), rule.signs[nodes.feature]
    middle = (steps[nodes.left] + steps[nodes.left + 1]) / 2

    def hand_down(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        border, children = middle.clip(low, high), xp.concatenate([left, left + 1])
        lows = xp.concatenate([xp.where(sign < 0, border, low), xp.where(sign > 0, border, low)])
        highs = xp.concatenate([xp.where(sign > 0, border, high), xp.where(sign < 0, border, high)])
        low = indexed(low)[children].set(lows, mode="drop")
        return low, indexed(high)[children].set(highs, mode="drop")

    return fori_loop(
        xp.int32(0), depth, hand_down, (xp.full(count, -np.inf), xp.full(count, np.inf))
    )
