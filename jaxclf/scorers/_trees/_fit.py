"""Fitting a tree: check the rows, bin them, grow the nodes, and place their thresholds."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import (
    HostLimit,
    MeshAxes,
    all_of,
    by_shard,
    choose_engine,
    default_float,
    hide_constants,
    indexed,
    is_traced,
    move,
    namespace,
    on_mesh,
    program,
    row_axes,
    stop_gradient,
    to_device,
    unbatched,
)
from jaxclf._core.base import Array, Features, Fit, PerRow, Scalar
from jaxclf._core.inputs import (
    Encoder,
    Table,
    check_choice,
    check_count,
    check_dense_table,
    check_option,
    encode_for_fit,
    nan_unless,
    require,
    with_encoder,
    without_underflow,
)
from jaxclf._core.solver import first_reason, make_fit
from jaxclf.scorers._trees._bins import SortedColumns, bin_columns, sort_columns
from jaxclf.scorers._trees._growth import Grower
from jaxclf.scorers._trees._histograms import Sample
from jaxclf.scorers._trees._model import Tree
from jaxclf.scorers._trees._sharded_bins import bin_sharded_columns
from jaxclf.scorers._trees._splits import IMPURITIES, Rule
from jaxclf.scorers._trees._thresholds import thresholds_between, values_at

_MAX_ROWS = 2**30
_MAX_HISTOGRAM_CELLS = 2**24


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

    Ties go to the first column and the lowest threshold. `steps` is the depth reached, and
    `objective` the sum of `weight * impurity` over the leaves.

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
            this many weighted quantiles. It sets shapes, so it cannot be traced.
        encoder: for a frame, an `Encoder` with the options to use. None gives every level an
            indicator.
        weights: `(n,)`. Weight 2 equals a repeated row. None gives each row weight 1.
        where: `(n,)`, True for the rows to keep. None keeps all.

    Returns:
        A `Fit` of a `Tree`.

    Raises:
        ValueError: if an option is invalid, no row is left, the shapes do not match, a label is not
            binary, or a weight is negative or not finite. Under `jit`, invalid values give NaN and
            `Reason.INVALID_INPUT` instead.

    References:
        Breiman, Friedman, Olshen and Stone (1984), "Classification and Regression Trees".

    >>> from jaxclf.scorers import fit_tree
    >>> tree = fit_tree([1.0, 2.0, 3.0, 4.0, 5.0], [0, 0, 1, 0, 1], max_depth=1).model
    >>> print(tree.threshold[0], tree.predict_proba([0.0, 9.0]))
    2.5 [0.        0.6666667]
    """
    x, encoder = encode_for_fit(x, encoder, weights, where, drop_first=False, takes_missing=True)
    table = check_dense_table(x, labels, weights, where)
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
    check_choice("criterion", criterion, IMPURITIES)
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

    # Scaling by a power of two rounds nothing, and brings any weights into float32's range.
    xp = namespace(table.weights, min_leaf)
    exponent = xp.frexp(table.weights.max())[1]
    exponent = 0 * exponent if whole or not table.weighted else exponent  # Counts stay counts.
    scaled = without_underflow(xp.ldexp(table.weights, -exponent)) if table.weighted else None
    x, depth = stop_gradient(table.x), namespace(valid, max_depth).where(valid, max_depth, 0)
    axes = row_axes(rows) if isinstance(x, jax.Array) else ()
    work = rows * (columns + 4) * max(depth_limit, 8)
    engine = choose_engine(work, HostLimit.TREE, vars(table), depth, min_leaf)
    grown = _grow(
        x if axes else move(sort_columns(x), engine),
        table.positive,
        scaled,
        xp.minimum(xp.ldexp(min_leaf, -exponent), rows),
        depth.clip(max=rows),
        exponent,
        depth_limit=depth_limit,
        bins=bins,
        rule=(criterion, min_rows, whole),
        axes=axes,
    )
    values = values_at(x, grown.rows, grown.feature)
    threshold, remainder, apart = thresholds_between(values, grown.between_values)
    valid &= require(
        all_of(apart),
        lambda: (
            f"Column {grown.feature[apart.argmin()]} of `x` must be split between values outside "
            "float32's range. Rescale it, take logarithms, or switch x64 on."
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
        Tree(**to_device(fields)),
        first_reason(valid),
        grown.depth,
        nan_unless(grown.objective, valid),
    )


class _Grown(NamedTuple):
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


@program("depth_limit", "bins", "rule", "axes")
def _grow(*arguments: Any, depth_limit: int, bins: int, rule: tuple, axes: MeshAxes) -> _Grown:
    xp = namespace(arguments)
    dtype, (criterion, min_rows, whole) = default_float(), rule

    # Batched loops would all run as long as the longest, and multiply the memory.
    @unbatched
    @jax.enable_x64(True)
    def grow(
        columns: SortedColumns | Array,
        positive: Array,
        weights: Array | None,
        min_leaf: Array,
        max_depth: Array,
        exponent: Array,
    ) -> _Grown:
        def local(columns: Any, positive: Array, weights: Array | None) -> tuple:
            mass = xp.ones(len(positive)) if weights is None else weights.astype(float)
            if axes:
                binned = bin_sharded_columns(columns, mass, bins, axes)
            else:
                binned = bin_columns(columns, None if weights is None else mass, bins)
            # Ten weights of 0.1 make a leaf of weight 1, however they were rounded.
            least = min_leaf.astype(float) * (1 - 2 * float(jnp.finfo(dtype).eps))
            grower = Grower(
                sample=Sample(binned.codes, positive, mass, bins, axes, whole, min_rows > 1),
                rule=Rule(criterion, least, min_rows, whole),
                max_depth=max_depth.astype(np.int32),
                depth_limit=depth_limit,
            )
            return (*grower.grow(), binned.lowest, binned.highest), ()

        (nodes, depth, lowest, highest), _ = by_shard(local, axes, columns, positive, weights)
        splits, weight = nodes.feature >= 0, nodes.classes.sum(axis=1)
        impurity = IMPURITIES[criterion](*nodes.classes.T)
        fall = impurity - impurity[nodes.children].sum(axis=1)
        fall = xp.where(splits & (fall > 1e-13 * impurity), fall, 0)
        importances = indexed(xp.zeros(len(lowest)))[nodes.feature].add(fall)
        nearest = (
            highest[nodes.feature, nodes.below],
            indexed(lowest)[nodes.feature, nodes.above].get(),
        )
        unit = 2.0 ** exponent.astype(float)
        return _Grown(
            feature=nodes.feature,
            rows=xp.stack(nearest, axis=1),
            between_values=splits & (nodes.above < bins),
            missing_left=nodes.missing_left,
            children=nodes.children,
            share=(nodes.classes[:, 1] / xp.where(weight > 0, weight, 1)).astype(dtype),
            weight=(unit * weight).astype(dtype),
            importances=(importances / xp.where(fall.sum() > 0, fall.sum(), 1)).astype(dtype),
            objective=(unit * impurity.sum(where=~splits)).astype(dtype),
            depth=depth,
        )

    return grow(*hide_constants(stop_gradient(arguments)))
