"""How good lists of recommendations are, against held-out positives."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxclf._core.backend import as_float, namespace, on_mesh, ratio
from jaxclf._core.base import Array, Listed, PerRow
from jaxclf._core.inputs import nan_unless, paired, require
from jaxclf.factorisation._recommend._top_k import Recommendations
from jaxclf.factorisation._responses import MAX_SIZE, check_indices, check_responses, read_indices


@paired
@on_mesh
def precision_at_k(
    recommended: Int[Array, "rows k"] | Listed,
    rows: PerRow,
    columns: PerRow,
    *,
    where: PerRow | None = None,
) -> Float[Array, ""]:
    """The mean of `hits / k`, over the rows that have a held-out positive.

    A hit is a held-out positive that is in its row's list.

    Args:
        recommended: `(all rows, k)` columns, best first, as from `recommend`; -1 is an empty place.
        rows, columns: `(n,)`, the held-out positives. A pair that repeats counts once.
        where: `(n,)`, True for the pairs to keep. None keeps all.

    Returns:
        One number from 0 to 1, or NaN if no row has a positive.

    Raises:
        ValueError: if `recommended` is not a matrix with a list for every row, an index is invalid,
            or the shapes do not match. Under `jit`, invalid values give NaN instead.

    >>> from jaxclf.factorisation import precision_at_k
    >>> print(precision_at_k([[4, 2], [0, 1]], [0, 0], [2, 3]))
    0.5
    """
    hits = _find_hits(recommended, rows, columns, where)
    return hits.mean_over_rows(as_float(hits.place < hits.k) / hits.k)


@paired
@on_mesh
def recall_at_k(
    recommended: Int[Array, "rows k"] | Listed,
    rows: PerRow,
    columns: PerRow,
    *,
    where: PerRow | None = None,
) -> Float[Array, ""]:
    """The mean of `hits / held-out positives`, over the rows that have any.

    A hit is a held-out positive that is in its row's list.

    Args:
        recommended: `(all rows, k)` columns, as from `recommend`; -1 is an empty place.
        rows, columns: `(n,)`, the held-out positives. A pair that repeats counts once.
        where: `(n,)`, True for the pairs to keep. None keeps all.

    Returns:
        A number from 0 to 1, or NaN if no row has a positive.

    Raises:
        ValueError: if `recommended` is not a matrix with a list for every row, an index is invalid,
            or the shapes do not match. Under `jit`, invalid values give NaN instead.

    >>> from jaxclf.factorisation import recall_at_k
    >>> print(recall_at_k([[4, 2], [0, 1]], [0, 0, 1], [2, 3, 1]))
    0.75
    """
    hits = _find_hits(recommended, rows, columns, where)
    return hits.mean_over_rows(ratio(hits.place < hits.k, hits.positives.clip(min=1)))


@paired
@on_mesh
def ndcg_at_k(
    recommended: Int[Array, "rows k"] | Listed,
    rows: PerRow,
    columns: PerRow,
    *,
    where: PerRow | None = None,
) -> Float[Array, ""]:
    """The normalised discounted cumulative gain of lists of recommendations.

    A row's gain is `sum(1 / log2(1 + place))` over the held-out positives in its list, with places
    from 1. It is divided by the row's best possible gain, and averaged over the rows that have a
    held-out positive.

    Args:
        recommended: `(all rows, k)` columns, best first, as `recommend(...).columns`; -1 is an
            empty place.
        rows, columns: `(n,)`, the held-out positives. A pair that repeats counts once.
        where: `(n,)`, True for the pairs to keep. None keeps all.

    Returns:
        One number from 0 to 1, or NaN if no row has a positive.

    Raises:
        ValueError: if `recommended` is not a matrix with a list for every row, an index is invalid,
            or the shapes do not match. Under `jit`, invalid values give NaN instead.

    References:
        Järvelin and Kekäläinen (2002), "Cumulated gain-based evaluation of IR techniques".

    >>> from jaxclf.factorisation import ndcg_at_k
    >>> print(f"{ndcg_at_k([[4, 2], [0, 1]], [0, 0], [2, 3]):.3f}")
    0.387
    """
    hits = _find_hits(recommended, rows, columns, where)
    xp = namespace(hits.place)
    gains = np.append(1 / np.log2(2 + np.arange(hits.k)), 0)
    best = xp.asarray(np.cumsum(gains))[xp.clip(hits.positives - 1, 0, hits.k)]
    return hits.mean_over_rows(xp.asarray(gains)[hits.place] / best)


class _Hits(NamedTuple):
    """Arrays with an entry for each held-out pair."""

    place: Array
    """Where the pair first stands in its row's list, from 0, or k if it is absent or repeats."""
    positives: Array
    """How many distinct pairs its row has."""
    rows: Array
    """One number: how many rows have any."""
    k: int
    valid: Any

    def mean_over_rows(self, terms: Array) -> Array:
        return nan_unless(ratio(terms.sum(), self.rows), self.valid)


def _find_hits(
    recommended: Int[Array, "rows k"] | Listed, rows: PerRow, columns: PerRow, where: PerRow | None
) -> _Hits:
    if isinstance(recommended, Recommendations):
        raise ValueError("`recommended` must be an array. From `recommend`, pass `.columns`.")
    lists = read_indices("recommended", recommended)
    if lists.ndim != 2 or not lists.size:
        raise ValueError(f"`recommended` must have shape (rows, k), not {lists.shape}.")
    (count, k), empty = lists.shape, lists < 0
    valid = require(
        (namespace(lists).where(empty, lists + 1, 0) == 0).all(),
        "`recommended` must hold columns, or -1 for an empty place, not other negative numbers.",
    )
    lists, valid_lists = check_indices("recommended", lists, MAX_SIZE, ~empty.ravel())
    try:
        pairs, valid_pairs = check_responses(rows, columns, None, (count, MAX_SIZE), None, where)
    except ValueError as error:
        raise ValueError(f"{error} `recommended` needs a list for every row, in order.") from None
    xp = namespace(lists, pairs)
    lists = xp.where(empty, -1, lists)

    rows = xp.where(pairs.signed != 0, pairs.rows, count)
    order = xp.lexsort((pairs.columns, rows))
    rows, columns = rows[order], xp.asarray(pairs.columns)[order]
    fresh = (xp.diff(rows, prepend=-1) != 0) | (xp.diff(columns, prepend=-1) != 0)
    fresh &= rows < count

    length = {"length" if xp is jnp else "minlength": count + 1}
    positives = xp.bincount(xp.where(fresh, rows, count), **length)
    found = (lists[xp.minimum(rows, count - 1)] == columns[:, None]) & fresh[:, None]
    return _Hits(
        place=xp.where(found.any(axis=1), found.argmax(axis=1), k),
        positives=positives[rows],
        rows=(positives[:count] > 0).sum(),
        k=k,
        valid=valid & valid_lists & valid_pairs,
    )
