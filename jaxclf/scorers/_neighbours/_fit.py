"""Fitting k nearest neighbours, which is to check the rows and keep them."""

from typing import Any

import numpy as np

from jaxclf._core.backend import default_float, fetch, is_traced, on_mesh, to_device
from jaxclf._core.base import Features, Fit, PerRow, warn_caller
from jaxclf._core.frames import Encoder, encode_for_fit, with_encoder
from jaxclf._core.inputs import (
    Table,
    check_choice,
    check_count,
    check_table,
    nan_unless,
    paired,
    require,
)
from jaxclf._core.solver import first_reason, make_fit
from jaxclf.scorers._neighbours._distances import METRICS
from jaxclf.scorers._neighbours._knn import KNN
from jaxclf.scorers._neighbours._reading import read_points
from jaxclf.scorers._neighbours._votes import rows_counted, voting_weights


@paired
@on_mesh
def fit_knn(
    x: Features,
    labels: PerRow,
    *,
    k: int,
    metric: str = "euclidean",
    vote: str = "uniform",
    encoder: Encoder | None = None,
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> Fit[KNN]:
    """Keep the rows, to predict `sum(votes * labels) / sum(votes)` over a query's k nearest.

    The search is exact, and distance ties go to the earlier row. Columns count in the units given,
    so standardise them first if they should weigh alike. `steps` and `objective` are 0.

    Tight clusters far apart, one dominant column or many ties cost time, more so under `jit`, but
    never accuracy. Working memory is some tens of megabytes at any size. Sums are in float64, which
    is slow on some accelerators. Distances, and so distance-weighted votes, can be differentiated
    in the rows. The probabilities are scikit-learn's wherever those are unique.

    Distances are ranked to 12 digits, whatever the order of the columns. With x64 on and float64
    data that is about 14, except for cosine distances near a right angle over hundreds of columns.
    Values may be up to 1e30 in size, and differences below 1e-38 count as 0. An int64 column is
    refused if it spans more than 2^53 and has values too close for float64.

    Args:
        x: `(n, d)` finite features, a frame, or `(n,)` for one column.
        labels: `(n,)`: bool, {0, 1} or {-1, +1}.
        k: how many neighbours vote. It sets shapes, so it cannot be traced.
        metric: "euclidean", "manhattan" or "cosine", which is `1 - cos`, and 1 for a zero vector.
        vote: "uniform", or "distance" to divide each vote by its distance. Then neighbours at
            distance 0, if there are any, vote alone.
        encoder: for a frame, an `Encoder` with the options to use. None gives every level an
            indicator.
        weights: `(n,)`. The nearest rows vote with their weights until k votes are cast or k rows
            have voted, so weight 2 equals a repeated row. To weigh classes among the k nearest
            instead, scale the weights so that none exceeds 1. None gives each row weight 1.
        where: `(n,)`, True for the rows to keep. None keeps all.

    Returns:
        A `Fit` of a `KNN`.

    Raises:
        ValueError: if an option is invalid, fewer than `k` rows are left, the shapes do not match,
            `x` is not finite, a label is not binary, or a weight is negative or not finite. Under
            `jit`, invalid values give NaN and `Reason.INVALID_INPUT` instead.

    Warns:
        UserWarning: if untraced `labels` hold one class only.

    References:
        Cover and Hart (1967), "Nearest neighbor pattern classification".

    >>> from jaxclf.scorers import fit_knn
    >>> model = fit_knn([[0, 0], [0, 1], [5, 5], [5, 6]], [0, 1, 1, 1], k=2).model
    >>> print(model.predict_proba([[1, 1], [4, 4]]))
    [0.5 1. ]
    """
    x, encoder = encode_for_fit(x, encoder, weights, where, drop_first=False)
    table = check_table(x, labels, weights, where)
    _warn_of_one_class(table)
    advice = "`model.neighbours(x).probabilities` holds the result for every k up to the model's."
    k = check_count("k", k, advice=advice)
    check_choice("metric", metric, METRICS)
    check_choice("vote", vote, ("uniform", "distance"))
    enough = _require_rows(table, k)
    parts, in_range = read_points(table.x, table.weights > 0, metric)
    valid = table.valid & enough & in_range

    votes = nan_unless(voting_weights(table.weights, k).astype(default_float()), valid)
    parts, positive, votes = to_device((parts, table.positive.copy(), votes))
    model = KNN(x=parts, positive=positive, weights=votes, k=k, metric=metric, vote=vote)
    objective = nan_unless(np.zeros((), default_float()), valid)
    fit = make_fit(model, first_reason(valid), np.zeros((), np.int32), objective)
    return with_encoder(fit, encoder)


def _require_rows(table: Table, k: int) -> Any:
    if k > len(table.x):
        raise ValueError(f"`k` is {k}, but `x` has only {len(table.x)} rows. Lower `k`.")
    count = rows_counted(table.weights).sum()
    return require(
        count >= k,
        lambda: f"`k` is {k}, but masks and weights leave only {count:g} rows. Lower `k`.",
    )


def _warn_of_one_class(table: Table) -> None:
    """It is no error, because the model can still find neighbours."""
    if is_traced(table.positive, table.weights):
        return
    kept = fetch(table.positive)[fetch(table.weights) > 0]
    if kept.all() or not kept.any():
        warn_caller("`labels` holds one class only among the rows kept, so every vote is the same.")
