"""k nearest neighbours."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxclf._core.backend import (
    HostLimit,
    Tile,
    all_of,
    choose_engine,
    default_float,
    in_host_memory,
    indexed,
    is_float,
    is_traced,
    is_transformed,
    join_tiles,
    move,
    namespace,
    on_mesh,
    over_stack,
    program,
    to_device,
    to_host,
    without_compiling,
)
from jaxclf._core.base import Array, Features, Fit, PerRow, Queries
from jaxclf._core.inputs import (
    Encoder,
    Parts,
    ShareModel,
    Table,
    as_array,
    check_choice,
    check_count,
    check_dense_table,
    difference,
    encode_for_fit,
    encode_for_model,
    is_wide_integer,
    merges,
    nan_unless,
    read_queries,
    require,
    require_finite,
    to_parts,
    with_encoder,
)
from jaxclf._core.loop import progress_bar
from jaxclf._core.order import running_total, take
from jaxclf._core.solver import first_reason, make_fit
from jaxclf.scorers._neighbours._distances import METRICS
from jaxclf.scorers._neighbours._search import search, search_work

_LIMIT = 1e30
_STAGE = 5e10
"""The work that a CPU does in about a second, between which it hears Ctrl-C."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Neighbours:
    """The nearest training rows to some queries, nearest first.

    Attributes:
        indices: `(..., k)` row numbers in the `x` that was fitted. Where weights let fewer than k
            rows cast all k votes and no other row is left, the rest are -1.
        distances: `(..., k)`, and inf where the index is -1.
        probabilities: `(k, ...)`. Entry `j` is what `predict_proba` would give with `k = j + 1`.

    >>> from jaxclf.scorers import fit_knn
    >>> model = fit_knn([0.0, 4.0, 7.0], [0, 1, 1], k=2).model
    >>> found = model.neighbours([[6.0]])
    >>> print(found.indices, found.distances)
    [[2 1]] [[1. 2.]]
    """

    indices: Int[jax.Array, "*queries k"]
    distances: Float[jax.Array, "*queries k"]
    probabilities: Float[jax.Array, " k *queries"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class KNN(ShareModel):
    """The training rows that `fit_knn` kept, and how they vote.

    Methods take `x` of shape `(..., d)`. A stack of models from `vmap` puts its own axes first.

    Attributes:
        x: `(n, d)` arrays whose sum is the training rows: one, unless that would lose digits.
        positive: `(n,)` labels as bool.
        weights: `(n,)`, at most `k`; 0 for a masked row, and NaN after an invalid traced fit.
        k: how many neighbours vote.
        metric: the distance, "euclidean", "manhattan" or "cosine".
        vote: "uniform", or "distance" if each vote is divided by its distance.
        encoder: after a fit on a frame, what reads later frames by name; otherwise None.

    >>> from jaxclf.scorers import fit_knn
    >>> model = fit_knn([0.0, 4.0, 7.0], [0, 1, 1], k=2).model
    >>> print(model.k, model.predict([1.0, 6.0]))
    2 [False  True]
    """

    x: tuple[Float[jax.Array, "*stack n d"], ...]
    positive: Bool[jax.Array, "*stack n"]
    weights: Float[jax.Array, "*stack n"]
    k: int = dataclasses.field(metadata={"static": True})
    metric: str = dataclasses.field(metadata={"static": True})
    vote: str = dataclasses.field(metadata={"static": True})
    encoder: Encoder | None = dataclasses.field(default=None, metadata={"static": True})

    def predict_proba(self, x: Queries) -> Float[jax.Array, "..."]:
        """The share of the neighbours' votes that is positive, for each row of `x`.

        Args:
            x: `(..., d)` features, or a frame if the model was fitted on one.

        Returns:
            Probabilities of shape `(...)`, after the axes of a stack of models.

        Raises:
            ValueError: if `x` has the wrong columns, or holds a value that is not finite. Under
                `jit`, invalid values give NaN instead.

        >>> from jaxclf.scorers import fit_knn
        >>> print(fit_knn([0.0, 4.0, 7.0], [0, 1, 1], k=2).model.predict_proba([1.0, 6.0]))
        [0.5 1. ]
        """
        every_k, stack = self.neighbours(x).probabilities, self.weights.ndim - 1
        return without_compiling(lambda shares: shares[*[slice(None)] * stack, -1], every_k)

    @on_mesh
    def neighbours(self, x: Queries) -> Neighbours:
        """The k nearest training rows to each row of `x`.

        Args:
            x: `(..., d)` features, or a frame if the model was fitted on one.

        Returns:
            `Neighbours`, with `indices` and `distances` of shape `(..., k)`, nearest first, and the
            `probabilities` `(k, ...)` that 1 to k neighbours give.

        Raises:
            ValueError: if `x` has the wrong columns, or holds a value that is not finite. Under
                `jit`, such a row gets NaN and indices of -1 instead.

        >>> from jaxclf.scorers import fit_knn
        >>> found = fit_knn([0.0, 4.0, 7.0], [0, 1, 1], k=2).model.neighbours([[1.0]])
        >>> print(found.indices, found.distances, found.probabilities[:, 0])
        [[0 1]] [[1. 3.]] [0.  0.5]
        """
        x, shape = read_queries(encode_for_model(x, self.encoder), self.x[0].shape[-1])
        queries = _to_parts(x)
        _require_in_range(x, queries, None, each_row=self.metric == "cosine")
        found, stack = self._find(queries), self.weights.shape[:-1]
        return to_device(
            Neighbours(
                indices=found.indices.reshape(*stack, *shape, self.k),
                distances=found.distances.reshape(*stack, *shape, self.k),
                probabilities=found.probabilities.reshape(*stack, self.k, *shape),
            )
        )

    @on_mesh
    def leave_one_out(self) -> Neighbours:
        """Each training row's neighbours among the other rows, from one search.

        A row goes out with all of its weight. A masked row is answered like any new row, or with
        NaN if it is not finite.

        Returns:
            `Neighbours`, with `indices` and `distances` of shape `(n, k)`, and the `probabilities`
            `(k, n)` that 1 to k neighbours give.

        Raises:
            ValueError: if fewer than k rows remain once one is left out.

        >>> from jaxclf.scorers import fit_knn
        >>> model = fit_knn([0.0, 4.0, 7.0], [0, 1, 1], k=2).model
        >>> print(model.leave_one_out().probabilities)
        [[1.  1.  1. ]
         [1.  0.5 0.5]]
        """
        message = (
            f"`k` is {self.k}, but with one row left out fewer remain. Fit with a smaller `k`."
        )
        votes = _rows_counted(as_array("weights", self.weights))
        require(self.k < votes.shape[-1], message)
        require(~(votes.sum(axis=-1) - votes.max(axis=-1) < self.k), message)
        return to_device(self._find(None))

    def _find(self, queries: Parts | None) -> Neighbours:
        if self.encoder is not None:  # Else each encoder would compile.
            return dataclasses.replace(self, encoder=None)._find(queries)
        count, columns = (queries or self.x)[0].shape[-2:]
        work = search_work(count, self.weights.size, columns, self.metric)
        if self.weights.ndim > 1:
            engine = choose_engine(work, HostLimit.NEIGHBOURS, self, queries)
        else:  # This is for the votes. The search chooses again.
            engine = choose_engine(count * self.k, HostLimit.ROWS, self, queries)
        own = np.arange(count, dtype=np.int32) if queries is None else None
        if (
            work <= _STAGE
            or is_transformed()
            or self.weights.ndim > 1
            or not in_host_memory((self, queries))
        ):
            return _answer(*move((self, queries, own), engine))
        model, asking = move(self, engine), to_host((queries, own))
        with progress_bar("neighbours", count, "query") as bar:

            def stage(tile: Tile) -> tuple:
                found = to_host(_answer(model, *tile.of(asking)))
                bar.update(tile.size)
                return found.indices, found.distances, found.probabilities.T

            most = max(512, int(count * _STAGE / work))
            indices, distances, shares = join_tiles(stage, count, most, np)
        return Neighbours(indices=indices, distances=distances, probabilities=shares.T)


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
            have voted, so weight 2 equals a repeated row. None gives each row weight 1.
        where: `(n,)`, True for the rows to keep. None keeps all.

    Returns:
        A `Fit` of a `KNN`.

    Raises:
        ValueError: if an option is invalid, fewer than `k` rows are left, the shapes do not match,
            `x` is not finite, a label is not binary, or a weight is negative or not finite. Under
            `jit`, invalid values give NaN and `Reason.INVALID_INPUT` instead.

    References:
        Cover and Hart (1967), "Nearest neighbor pattern classification".

    >>> from jaxclf.scorers import fit_knn
    >>> model = fit_knn([[0, 0], [0, 1], [5, 5], [5, 6]], [0, 1, 1, 1], k=2).model
    >>> print(model.predict_proba([[1, 1], [4, 4]]))
    [0.5 1. ]
    """
    x, encoder = encode_for_fit(x, encoder, weights, where, drop_first=False)
    table = check_dense_table(x, labels, weights, where)
    advice = "`model.neighbours(x).probabilities` holds the result for every k up to the model's."
    k = check_count("k", k, advice=advice)
    check_choice("metric", metric, METRICS)
    check_choice("vote", vote, ("uniform", "distance"))
    if k > len(table.x):
        raise ValueError(f"`k` is {k}, but `x` has only {len(table.x)} rows. Lower `k`.")
    count = _rows_counted(table.weights).sum()
    valid = table.valid & require(
        count >= k,
        lambda: f"`k` is {k}, but masks and weights leave only {count:g} rows. Lower `k`.",
    )
    if metric != "cosine" and is_wide_integer(table.x):
        _refuse_wide_spans(table)
    parts: Any
    parts, live = _to_parts(table.x), table.weights > 0
    valid &= _require_in_range(table.x, parts, live, each_row=metric == "cosine")

    # Neither a weight's excess over k nor the scale of weights below 1 changes a vote.
    xp = namespace(table.weights)
    votes = xp.clip(table.weights / xp.minimum(table.weights.max(), 1), 1 / _LIMIT, k)
    votes = nan_unless(xp.where(live, votes, 0).astype(default_float()), valid)
    parts, positive, votes = to_device((parts, table.positive.copy(), votes))
    model = KNN(x=parts, positive=positive, weights=votes, k=k, metric=metric, vote=vote)
    fit = make_fit(
        model,
        first_reason(valid),
        np.zeros((), np.int32),
        nan_unless(np.zeros((), default_float()), valid),
    )
    return with_encoder(fit, encoder)


def _refuse_wide_spans(table: Table) -> None:
    """The search subtracts a column's offset, but then works in float64."""
    x = np.asarray(table.x if is_traced(table.weights) else table.x[np.asarray(table.weights) > 0])
    for number, column in enumerate(x.T):
        if merges(column, difference(column, column[[np.argmin(abs(column * 1.0))]])):
            raise ValueError(
                f"Column {number} of `x` holds close integers and spans more than 2^53, so a float "
                "cannot tell their distances. Rescale it, or leave out the far rows."
            )


def _to_parts(x: Array) -> Parts:
    narrow = is_float(x) and x.dtype.itemsize <= 4
    return to_parts(x, np.float32 if narrow else default_float())


def _rows_counted(weights: Array) -> Array:
    xp = namespace(weights)
    return xp.where(weights == 0, 0, xp.clip(weights, 1, 2**24))


@program()
def _in_range(x: Array) -> Array:
    return all_of((x <= _LIMIT) & (x >= -_LIMIT))


def _require_in_range(x: Array, parts: Parts, live: Array | None, *, each_row: bool) -> Any:
    """Distances must fit a float32. A cosine takes each row's scale, and the others the table's."""
    ok = _in_range(parts[0])
    ok = ok if live is None else ok | ~live
    if is_traced(ok):
        return all_of(ok)
    if not ok.all():
        require_finite(x, live)
    elif x.dtype == np.float64 and (each_row or live is not None):
        sizes = np.maximum(x.max(axis=1), -x.min(axis=1))
        sizes = sizes if live is None else np.where(live, sizes, 0)
        ok = (sizes == 0) | ((sizes if each_row else sizes.max()) >= 1 / _LIMIT)
    return require(
        ok,
        lambda: (
            f"Row {np.argmin(ok)} of `x` has a size outside {1 / _LIMIT:g} to {_LIMIT:g}, "
            "the limit for distances. Rescale `x`."
        ),
    )


@program()
def _answer(model: KNN, queries: Parts | None, own: Array | None) -> Neighbours:
    """Search and vote. Without queries, the training rows numbered `own` ask about the others."""
    xp = namespace(model)

    def answer(model: KNN, queries: Parts | None) -> Neighbours:
        asking = tuple(part[own] for part in model.x) if queries is None else queries
        valid = _in_range(asking[0])
        asking = tuple(xp.where(valid[:, None], part, 0) for part in asking)
        wanted = model.k + (queries is None)
        indices, distances = search(model.x, model.weights > 0, asking, wanted, model.metric)
        if own is not None:
            itself = indices == own[:, None]
            passed = running_total(itself)[:, 1:-1] > 0
            indices, distances = (
                xp.where(passed, array[:, 1:], array[:, :-1]) for array in (indices, distances)
            )
        weights = xp.where(indices >= 0, model.weights[indices], 0).astype(distances.dtype)
        valid &= _rows_counted(weights).sum(axis=1) >= model.k * (1 - 2**-21)
        shares = _shares(weights, model.positive[indices], distances, model.vote == "distance")
        return Neighbours(
            indices=xp.where(valid[:, None], indices, -1),
            distances=nan_unless(distances, valid),
            probabilities=nan_unless(shares, valid).T,
        )

    return over_stack(answer, model.weights.ndim - 1)(model, queries)


def _shares(weights: Array, positive: Array, distances: Array, by_distance: bool) -> Array:
    """Each query's share of positive votes, for each budget of 1 to k votes."""
    xp, k = namespace(weights), weights.shape[1]
    closeness = xp.ones_like(distances)
    if by_distance:
        farther = (distances > 0) & (weights > 0)
        closeness = xp.where(farther, distances[:, :1] / xp.where(farther, distances, 1), 1)

    def before(values: Array) -> Array:
        return xp.pad(xp.cumsum(values[:, :-1], axis=1), ((0, 0), (1, 0)))

    # Every row before `last` casts all its weight, and that one what is left of the budget.
    spent, budgets = before(weights), xp.arange(1, k + 1, dtype=np.int32)[None]
    first_budget = xp.nan_to_num(spent.clip(max=k)).astype(np.int32)
    starts = indexed(xp.zeros(weights.shape, np.int32))[
        xp.arange(len(weights))[:, None], first_budget
    ]
    last = xp.minimum(xp.cumsum(starts.add(1, mode="drop"), axis=1, dtype=np.int32), budgets) - 1
    final = xp.minimum(take(weights, last), budgets.astype(weights.dtype) - take(spent, last))
    against, behind = (
        take(before(votes * weights), last) + take(votes, last) * final
        for votes in (xp.where(positive, 0, closeness), xp.where(positive, closeness, 0))
    )
    return behind / (against + behind)
