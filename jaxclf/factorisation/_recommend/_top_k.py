"""The best columns that a row has not met."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxclf._core.backend import (
    HostLimit,
    Tile,
    choose_engine,
    dot,
    move,
    namespace,
    on_mesh,
    program,
    smallest,
    to_device,
)
from jaxclf._core.base import Array, Indices, PerRow
from jaxclf._core.inputs import check_count, nan_unless
from jaxclf.factorisation._cell_model import CellModel, check_model, join_table_tiles
from jaxclf.factorisation._responses import (
    Groups,
    check_indices,
    check_responses,
    group,
    read_indices,
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Recommendations:
    """Lists of columns, best first, as `recommend` and `similar_columns` return them.

    Where a row has fewer than k columns left, the list ends in column -1 with score -inf.

    Attributes:
        columns: `(..., k)` column indices.
        scores: `(..., k)`, their log-odds, or from `similar_columns` their cosines.

    >>> import numpy as np
    >>> from jaxclf.factorisation import ItemResponse, recommend
    >>> b = np.array([1.0, -1.0])
    >>> model = ItemResponse(discrimination=np.ones(2), difficulty=b, ability=np.ones(1))
    >>> found = recommend(model, k=3, seen=None)
    >>> print(found.columns, found.scores)
    [[ 1  0 -1]] [[  2.   0. -inf]]
    """

    columns: Int[Array, "*rows k"]
    scores: Float[Array, "*rows k"]


@on_mesh
def recommend(
    model: CellModel,
    *,
    k: int,
    seen: tuple[PerRow, PerRow] | None,
    rows: Indices | None = None,
) -> Recommendations:
    """Each row's `k` columns of highest score, leaving out the cells in `seen`.

    Rows are scored a block at a time, so memory does not grow with rows x columns. Of tied columns
    the lowest comes first.

    Args:
        model: a `LowRank` or an `ItemResponse`.
        k: the length of each list.
        seen: `(rows, columns)`, two arrays `(n,)`, such as the fit's. None leaves nothing out.
        rows: the rows to serve, in any shape. By default all of them, in order.

    Returns:
        `Recommendations`, whose `columns` and `scores` have shape `(*rows.shape, k)`, best first. A
        list that runs out of columns ends in column -1 with score -inf.

    Raises:
        ValueError: if `model` is not one finite model, `k` is below 1, `seen` is not a pair of
            arrays, or an index is out of range. Under `jit`, an invalid index gives NaN scores and
            columns of -1 instead.

    >>> import numpy as np
    >>> from jaxclf.factorisation import ItemResponse, recommend
    >>> ones, difficulty = np.ones(3), np.array([1.0, -1.0, 0.0])
    >>> model = ItemResponse(discrimination=ones, difficulty=difficulty, ability=np.zeros(2))
    >>> print(recommend(model, k=2, seen=([0, 1, 1], [1, 0, 1])).columns)
    [[ 2  0]
     [ 2 -1]]
    """
    check_model(model)
    shape = model.shape
    if seen is not None and not (isinstance(seen, tuple | list) and len(seen) == 2):
        raise ValueError("`seen` must be a tuple of two arrays, `(rows, columns)`, or None.")
    rows = np.arange(shape[0]) if rows is None else read_indices("rows", rows)
    k = check_count(
        "k", k, most=max(shape[1], 2**20), each=rows.size, advice="Lower it, or pass `rows`."
    )
    rows, valid_rows = check_indices("rows", rows, shape[0])
    seen_rows, seen_columns = seen or ([], [])
    try:
        responses, valid = check_responses(seen_rows, seen_columns, None, shape)
    except ValueError as error:
        raise ValueError(f"In `seen`: {error}") from None
    valid &= valid_rows
    engine = choose_engine(rows.size * shape[1], HostLimit.SCORES, model, responses, rows, valid)
    model, rows = move((model, rows), engine)
    return to_device(_recommend(model, group(responses, shape[0], engine), rows, valid, k=k))


@program("k")
def _recommend(
    model: CellModel, seen: Groups, rows: Array, valid: Array, *, k: int
) -> Recommendations:
    xp = namespace(rows)
    (u, row_biases), (v, column_biases) = model._row_terms(), model._column_terms()

    def best(part: Tile) -> tuple[Array, Array]:
        tile = part.of(rows.ravel())
        scores = model._log_odds(dot(u[tile], v.T) + column_biases[None], np.arange(len(v))[None])
        scores = seen.add_to(scores, tile, lambda signed: xp.where(signed == 0, signed, -np.inf))
        negated, columns = smallest(-scores, min(k, len(v)))
        return row_biases[tile, None] - negated, columns

    scores, columns = xp.zeros((0, 0), u.dtype), xp.zeros((0, 0), np.int32)
    if rows.size:
        scores, columns = join_table_tiles(best, rows.size, len(v), xp)
    padding = (0, 0), (0, k - scores.shape[1])
    scores = nan_unless(xp.pad(scores, padding, constant_values=-np.inf), valid)
    columns = xp.where(scores > -np.inf, xp.pad(columns, padding), -1)
    return Recommendations(
        columns=columns.reshape(*rows.shape, k), scores=scores.reshape(*rows.shape, k)
    )
