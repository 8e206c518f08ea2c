"""Fitting a tree: check the rows, bin them, grow the nodes, and place their thresholds."""

from typing import Any

import jax
import numpy as np

from jaxclf._core.backend import (
    HostLimit,
    all_of,
    choose_engine,
    is_float,
    is_too_wide,
    is_traced,
    move,
    namespace,
    on_mesh,
    row_axes,
    stop_gradient,
    to_device,
    without_derivative,
)
from jaxclf._core.base import Array, Features, Fit, PerRow, Scalar
from jaxclf._core.frames import Encoder, encode_for_fit, with_encoder
from jaxclf._core.inputs import (
    Table,
    check_choice,
    check_count,
    check_option,
    check_table,
    flattened_columns,
    nan_unless,
    paired,
    require,
    require_both_classes,
    without_underflow,
)
from jaxclf._core.solver import first_reason, make_fit
from jaxclf.scorers._tables import NO_DERIVATIVE
from jaxclf.scorers._trees._binning import bin_rows, thresholds_between, values_at
from jaxclf.scorers._trees._model import Tree
from jaxclf.scorers._trees._program import CRITERIA, Grown, Limits, Plan, grow_binned

_MAX_ROWS = 2**30
_MAX_HISTOGRAM_CELLS = 2**24


@paired
@on_mesh
def fit_tree(
    x: Features,
    labels: PerRow,
    *,
    max_depth: Scalar | None,
    criterion: str = "gini",
    min_leaf: Scalar = 0,
    bins: int = 255,
    encoder: Encoder | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Fit[Tree]:
    """Grow a decision tree, one greedy split at a time.

    It splits each node that holds both classes where its children's `weight * impurity` is least.

    It does so even without gain. Ties go to the first column and the lowest threshold. A split may
    part NaN from all other values, and infinities rank as they should. The probabilities are
    scikit-learn's wherever those are unique, unless a column has more distinct values than `bins`.
    `steps` is the depth reached, and `objective` the sum of `weight * impurity` over the leaves.

    Each node costs time in proportion to columns x `bins`, and the memory for growing does not
    depend on the depth. Sums are in float64, which is slow on some accelerators. A fit has no
    derivative in its `weights`.

    Args:
        x: `(n, d)` features, a frame, or `(n,)` for one column. NaN is a missing value, and goes
            to the better side, or to the heavier one where the node had none.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        max_depth: the most splits above a leaf, or None for no limit. The tree's arrays hold
            `2 * min(2**max_depth, n) - 1` nodes, or `2 * n - 1` if it is traced.
        criterion: for a share p of positives, "gini" is `2p(1 - p)`, "entropy" is in bits, and
            "misclassification" is `min(p, 1 - p)`, with ties settled by Gini.
        min_leaf: the least weight of a leaf, which without `weights` is its number of rows.
        bins: a column with no more distinct values than this is split exactly, and any other at
            this many weighted quantiles, of which a very common value uses up two at most. It sets
            shapes, so it cannot be traced.
        encoder: for a frame, an `Encoder` with the options to use. None gives every level an
            indicator.
        weights: `(n,)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(n,)`, True for the rows to keep. None keeps all.

    Returns:
        A `Fit` of a `Tree`.

    Raises:
        ValueError: if an option is invalid, a class is missing, the shapes do not match, a label is
            not binary, a weight is negative or not finite, `bins` times the columns exceeds 2^24,
            or a split must part values beyond float32's range, such as 1e-60 and 1e-70. Under
            `jit`, one class gives a single leaf, and invalid values give NaN and
            `Reason.INVALID_INPUT`.

    References:
        Breiman, Friedman, Olshen and Stone (1984), "Classification and Regression Trees".

    >>> from jaxclf.scorers import fit_tree
    >>> tree = fit_tree([1.0, 2.0, 3.0, 4.0, 5.0], [0, 0, 1, 0, 1], max_depth=1).model
    >>> print(tree.threshold[0], tree.predict_proba([0.0, 9.0]))
    2.5 [0.        0.6666667]
    """
    x, encoder = encode_for_fit(x, encoder, weights, where, drop_first=False, takes_missing=True)
    table = check_table(x, labels, weights, where)
    # Traced, a forest's resample may lack a class, and is still valid.
    require_both_classes(table.positive, table.weights > 0)
    options: dict[str, Any] = {"criterion": criterion, "min_leaf": min_leaf, "bins": bins}
    fit = fit_checked_tree(table, max_depth=max_depth, whole=weights is None, **options)
    return with_encoder(fit, encoder)


def fit_checked_tree(
    table: Table,
    *,
    max_depth: Scalar | None,
    criterion: str,
    min_leaf: Scalar,
    bins: int,
    whole: bool,
    min_rows: int = 1,
) -> Fit[Tree]:
    """`whole` weights are 0 or 1. A leaf also needs `min_rows` rows that have weight."""
    rows, columns = table.x.shape
    check_choice("criterion", criterion, CRITERIA)
    bins = min(check_count("bins", bins, least=2), rows)
    if rows > _MAX_ROWS or bins * columns > _MAX_HISTOGRAM_CELLS:
        raise ValueError(
            f"A tree takes at most {_MAX_ROWS:,} rows, and `bins` times the columns at most "
            f"{_MAX_HISTOGRAM_CELLS:,}, not {rows:,} and {bins * columns:,}."
        )
    max_depth, valid_depth = check_option(
        "max_depth",
        rows if max_depth is None else max_depth,
        lambda depth: (depth >= 0) & (depth == depth.round()),
        "a whole number that is not negative, or None",
    )
    min_leaf, valid_leaf = check_option("min_leaf", min_leaf, lambda w: w >= 0, "at least 0")
    valid = table.valid & valid_depth & valid_leaf
    depth_limit = rows.bit_length()
    if not is_traced(max_depth):
        depth_limit = int(min(max_depth, depth_limit))

    x, (weights, min_leaf, exponent) = stop_gradient(table.x), _rescaled(table, min_leaf, whole)
    depth = namespace(valid, max_depth).where(valid, max_depth.clip(max=rows), 0).astype(np.int32)
    limits = Limits(depth, min_leaf.clip(max=rows), exponent)
    axes = row_axes(rows) if isinstance(x, jax.Array) else ()
    work: float = rows * (columns + 4) * max(depth_limit, 8)
    if depth_limit <= 8:  # NumPy is quick on few nodes, and with exact sums it spares most rows.
        work /= 2.5 if whole else 1.5
    # With exact sums, both engines grow the same tree.
    shapes = (x.shape, criterion, bins, depth_limit) if whole else None
    engine = choose_engine(work, HostLimit.TREE, vars(table), limits, shapes=shapes)
    any_missing = isinstance(x, jax.Array) or bool((x != x).any())
    plan = Plan(criterion, min_rows, bins, min(2**depth_limit, rows), any_missing, axes)
    binned = move(bin_rows(x, weights, bins), engine)
    return _as_fit(grow_binned(binned, table.positive, weights, limits, plan=plan), x, valid)


def _rescaled(table: Table, min_leaf: Array, whole: bool) -> tuple[Array | None, Array, Any]:
    """The weights and `min_leaf`, and the power of two that they were divided by.

    That rounds nothing, and brings any weights into float32's range. Counts stay counts.
    """
    if not table.weighted or whole:
        return table.weights > 0 if table.weighted else None, min_leaf, None
    xp, weights = (
        namespace(table.weights, min_leaf),
        without_derivative(table.weights, NO_DERIVATIVE),
    )
    exponent = xp.frexp(weights.max())[1]
    weights = without_underflow(xp.ldexp(weights, -exponent))
    return weights, xp.ldexp(min_leaf, -exponent), exponent


def _as_fit(grown: Grown, x: Array, valid: Any) -> Fit[Tree]:
    values = values_at(x, grown.rows, grown.feature)
    threshold, remainder, apart = thresholds_between(values, grown.between_values)
    if is_float(x) and is_too_wide(x):
        valid &= require(
            all_of(apart),
            lambda: (
                f"Column {grown.feature[apart.argmin()]} of `x` must be split between values "
                "outside float32's range. Rescale it, take logarithms, or switch x64 on."
            ),
        )
    fields = {
        "feature": grown.feature,
        "threshold": threshold,
        "remainder": remainder,
        "missing_left": grown.missing_left,
        "children": grown.children,
        "share": nan_unless(grown.share, valid),
        "weight": grown.weight,
        "importances": nan_unless(grown.importances, valid),
    }
    return make_fit(
        Tree(**to_device(fields), needs_float64=bool(flattened_columns(x, 1e-4).any())),
        first_reason(valid),
        grown.depth,
        nan_unless(grown.objective, valid),
    )
