"""The k-NN model: it reads queries, chooses the engine, searches and counts the votes."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxclf._core.backend import (
    HostLimit,
    Tile,
    choose_engine,
    fetch,
    in_host_memory,
    is_traced,
    is_transformed,
    join_tiles,
    move,
    namespace,
    on_mesh,
    over_stack,
    program,
    to_device,
    without_compiling,
)
from jaxclf._core.base import Array, Queries, share_to_log_odds
from jaxclf._core.faces import ShareModel
from jaxclf._core.frames import Encoder, encode_for_model
from jaxclf._core.inputs import Parts, as_array, check_count, nan_unless, read_queries, require
from jaxclf._core.loop import progress_bar
from jaxclf.scorers._neighbours._reading import in_range, read_points, unless_blurred
from jaxclf.scorers._neighbours._search import search, search_work
from jaxclf.scorers._neighbours._votes import closeness, rows_counted, shares

_STAGE = 7e10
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

    def __call__(self, x: Queries) -> Float[jax.Array, "..."]:
        """The log-odds of the neighbours' votes, for each row of `x`.

        Neighbours that all agree score `±log(2 k + 1)`, as if each class had half a vote more.

        Args:
            x: `(..., d)` features, or a frame if the model was fitted on one.

        Returns:
            Scores of shape `(...)`, after the axes of a stack of models.

        Raises:
            ValueError: if `x` has the wrong columns, or holds a value that is not finite. Under
                `jit`, invalid values give NaN instead.

        >>> from jaxclf.scorers import fit_knn
        >>> model = fit_knn([0.0, 4.0, 7.0], [0, 1, 1], k=2).model
        >>> print(*(f"{score:.2f}" for score in model([1.0, 6.0])))
        0.00 1.61
        """
        return without_compiling(lambda p: share_to_log_odds(p, self.k), self.predict_proba(x))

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
        queries, _ = read_points(x, None, self.metric)
        if len(self.x) > 1 and is_traced(x) and x.dtype == np.float32:
            queries = (unless_blurred(queries[0], self.x, self.weights),)
        found, stack = _find(self, queries), self.weights.shape[:-1]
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
        votes = rows_counted(as_array("weights", self.weights))
        require(self.k < votes.shape[-1], message)
        require(~(votes.sum(axis=-1) - votes.max(axis=-1) < self.k), message)
        return to_device(_find(self, None))


def _find(model: KNN, queries: Parts | None) -> Neighbours:
    """Without queries, each training row asks about the others."""
    model = dataclasses.replace(model, encoder=None)  # Else each encoder would compile.
    count, columns = (queries or model.x)[0].shape[-2:]
    if jax.export.is_symbolic_dim(count):  # Such a number of rows cannot be cut into tiles.
        return _one_at_a_time(model, queries)
    check_count("k", model.k, each=count, advice="Ask about fewer rows at a time.")
    work = search_work(count, model.weights.size, columns, model.metric)
    own = np.arange(count, dtype=np.int32) if queries is None else None
    if model.weights.ndim > 1:
        engine = choose_engine(work, HostLimit.NEIGHBOURS, model, queries)
        return _answer(*move((model, queries, own), engine))
    # This engine counts the votes. The search chooses again.
    engine = choose_engine(count * model.k, HostLimit.ROWS, model, queries)
    if work > _STAGE and not is_transformed() and in_host_memory((model, queries)):
        return _in_stages(move(model, engine), fetch((queries, own)), count, work)
    return _answer(*move((model, queries, own), engine))


def _one_at_a_time(model: KNN, queries: Parts | None) -> Neighbours:
    each = jax.lax.map(lambda row: _answer(model, tuple(part[None] for part in row), None), queries)
    return Neighbours(
        indices=jnp.moveaxis(each.indices[..., 0, :], 0, -2),
        distances=jnp.moveaxis(each.distances[..., 0, :], 0, -2),
        probabilities=jnp.moveaxis(each.probabilities[..., 0], 0, -1),
    )


def _in_stages(model: KNN, asking: tuple, count: int, work: int) -> Neighbours:
    with progress_bar("neighbours", count, "query") as bar:

        def stage(tile: Tile) -> tuple:
            found = fetch(_answer(model, *tile.of(asking)))
            bar.update(tile.size)
            return found.indices, found.distances, found.probabilities.T

        most = max(512, int(count * _STAGE / work))
        indices, distances, every_k = join_tiles(stage, count, most, np)
    return Neighbours(indices=indices, distances=distances, probabilities=every_k.T)


@program()
def _answer(model: KNN, queries: Parts | None, own: Array | None) -> Neighbours:
    """Search and vote. Without queries, the training rows numbered `own` ask about the others."""
    xp = namespace(model)

    def answer(model: KNN, queries: Parts | None) -> Neighbours:
        asking = tuple(part[own] for part in model.x) if queries is None else queries
        valid = in_range(asking[0])
        asking = tuple(xp.where(valid[:, None], part, 0) for part in asking)
        wanted = model.k + (queries is None)
        found = search(model.x, model.weights > 0, asking, wanted, model.metric)
        return _vote(model, *(found if own is None else _without(own, *found)), valid)

    return over_stack(answer, model.weights.ndim - 1)(model, queries)


def _without(own: Array, indices: Array, distances: Array) -> tuple[Array, Array]:
    """Drop each row from its own neighbours, or else the farthest."""
    xp = namespace(indices)
    passed = xp.cumsum(indices[:, :-1] == own[:, None], axis=1, dtype=np.int32) > 0
    return (
        xp.where(passed, indices[:, 1:], indices[:, :-1]),
        xp.where(passed, distances[:, 1:], distances[:, :-1]),
    )


def _vote(model: KNN, indices: Array, distances: Array, valid: Array) -> Neighbours:
    xp = namespace(indices)
    weights = xp.where(indices >= 0, model.weights[indices], 0).astype(distances.dtype)
    valid = valid & (rows_counted(weights).sum(axis=1) >= model.k * (1 - 2**-21))
    worth = closeness(distances, weights) if model.vote == "distance" else xp.ones_like(distances)
    return Neighbours(
        indices=xp.where(valid[:, None], indices, -1),
        distances=nan_unless(distances, valid),
        probabilities=nan_unless(shares(weights, model.positive[indices], worth), valid).T,
    )
