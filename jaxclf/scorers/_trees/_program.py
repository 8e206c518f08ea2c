"""What a fit runs on either engine: grow the nodes from binned columns, and measure them."""

import functools
from typing import NamedTuple

import jax
import numpy as np

from jaxclf._core.backend import (
    MeshAxes,
    by_shard,
    default_float,
    hide_constants,
    indexed,
    is_float,
    namespace,
    program,
    ratio,
    stop_gradient,
    totals,
    unbatched,
)
from jaxclf._core.base import Array
from jaxclf._core.order import take
from jaxclf.scorers._trees._binning import Bins
from jaxclf.scorers._trees._growth import (
    Impurity,
    Nodes,
    entropy,
    gini,
    grow,
    misclassification,
    misclassification_then_gini,
)

CRITERIA = {
    "gini": (gini, gini),
    "entropy": (entropy, entropy),
    "misclassification": (misclassification_then_gini, misclassification),
}
"""The impurity that chooses the splits, and the one that is reported."""


class Grown(NamedTuple):
    """A `Tree` but for its thresholds."""

    feature: Array
    rows: Array
    """`(nodes, 2)`: training rows with the nearest values to the left and right of each split."""
    between_values: Array
    """False for leaves, and for splits that part only NaN from the rest."""
    missing_left: Array
    children: Array
    share: Array
    weight: Array
    importances: Array
    objective: Array
    depth: Array


class Plan(NamedTuple):
    """The options that set shapes, or the program itself."""

    criterion: str
    min_rows: int
    bins: int
    most_leaves: int
    any_missing: bool
    axes: MeshAxes


class Limits(NamedTuple):
    """The options that may be traced."""

    max_depth: Array
    min_leaf: Array
    exponent: Array | None
    """If there is one, the weights and `min_leaf` are in units of `2**exponent`."""


@program("plan")
def grow_binned(
    binned: Bins,
    positive: Array,
    weights: Array | None,
    limits: Limits,
    *,
    plan: Plan,
) -> Grown:
    """`weights` may be a mask."""
    dtype = default_float()

    # Batched loops would all run as long as the longest, and multiply the memory.
    @unbatched
    @jax.enable_x64(True)
    def one(rows: tuple, limits: Limits) -> Grown:
        on_device = functools.partial(_grow_on_device, plan, limits, dtype)
        (codes, ends), *others = rows
        (nodes, depth), _ = by_shard(on_device, plan.axes, codes.T, *others)
        xp, (negative, positive) = namespace(nodes), nodes.sums[:, :2].astype(float).T
        weight = negative + positive
        unit = 1.0 if limits.exponent is None else 2.0 ** limits.exponent.astype(float)
        impurity = CRITERIA[plan.criterion][1](negative, positive)
        importances, objective = _measure(nodes, impurity, len(ends))
        # The greatest value of the bin below each split, and the least of the bin above it.
        nearest = xp.stack([2 * nodes.below + 1, 2 * nodes.above], axis=1)
        nearest = xp.maximum(2 * plan.bins * nodes.feature[:, None] + nearest, 0)
        left = nodes.left[:, None]
        return Grown(
            feature=nodes.feature,
            rows=take(ends.ravel(), nearest),
            between_values=nodes.above >= 0,
            missing_left=nodes.missing_left,
            children=xp.where(left < 0, -1, left + np.array([[0, 1]], np.int32)),
            share=ratio(positive, xp.where(weight > 0, weight, 1)).astype(dtype),
            weight=(unit * weight).astype(dtype),
            importances=importances.astype(dtype),
            objective=(unit * objective).astype(dtype),
            depth=depth,
        )

    rows, limits = stop_gradient(((binned, positive, weights), limits))
    return one(hide_constants(rows), limits)


def _grow_on_device(
    plan: Plan,
    limits: Limits,
    dtype: np.dtype,
    by_row: Array,
    positive: Array,
    weights: Array | None,
) -> tuple[tuple[Nodes, Array], tuple]:
    xp, classes = namespace(by_row), positive[:, None] == np.array([[False, True]])
    rows = (classes if weights is None else classes & weights[:, None].astype(bool)).astype(
        np.int32
    )
    statistics = rows
    if weights is not None and is_float(weights):
        statistics = xp.where(classes, weights[:, None].astype(float), 0)
    if plan.min_rows > 1:
        statistics = xp.concatenate([statistics, rows.astype(statistics.dtype)], axis=1)
    # Ten weights of 0.1 make a leaf of weight 1, however they were rounded.
    min_leaf = limits.min_leaf.astype(float) * (1 - 2 * float(np.finfo(dtype).eps))
    nodes, depth = grow(
        by_row.T,
        statistics,
        Impurity(CRITERIA[plan.criterion][0], min_leaf, plan.min_rows),
        bins=plan.bins,
        most_leaves=plan.most_leaves,
        max_depth=limits.max_depth,
        any_missing=plan.any_missing,
        axes=plan.axes,
    )
    return (nodes, depth), ()


def _measure(nodes: Nodes, own: Array, columns: int) -> tuple[Array, Array]:
    """Each column's share of the fall in impurity, and the impurity that is left in the leaves."""
    xp, splits = namespace(nodes), nodes.feature >= 0
    siblings = xp.append(own[1::2] + own[2::2], 0)
    fall = own - take(siblings, xp.maximum(nodes.left, 0) >> 1)
    fall = xp.where(splits & (fall > 1e-13 * own), fall, 0)
    fallen, in_leaves = totals(fall, xp.where(splits, 0, own))
    shares = fall / xp.where(fallen > 0, fallen, 1)
    return indexed(xp.zeros(columns))[nodes.feature].add(
        shares, wrap_negative_indices=False
    ), in_leaves
