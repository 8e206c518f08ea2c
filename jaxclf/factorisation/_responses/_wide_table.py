"""From a wide table with missing cells to triples."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Int, Shaped

from jaxclf._core.backend import is_traced
from jaxclf._core.base import Array, Listed
from jaxclf._core.inputs import as_array, check_rows, frame_columns
from jaxclf.factorisation._responses._ids import IdMap


def to_triples(
    table: Shaped[Array, "rows columns"] | Listed,
) -> tuple[Int[np.ndarray, " n"], Int[np.ndarray, " n"], Bool[np.ndarray, " n"]]:
    """The `(rows, columns, labels)` of a wide table's filled cells, row by row.

    Fit them with `shape=table.shape`, which counts empty rows too. To keep a frame's names, use
    `read_responses`.

    Args:
        table: a `(rows, columns)` array or frame. A cell is a label (bool, {0, 1} or {-1, +1}) or
            is missing (NaN, None, a null or masked).

    Returns:
        Three NumPy arrays of shape `(n,)`, which are the int32 rows and columns and the bool
        labels.

    Raises:
        ValueError: if `table` is traced, sparse or not a matrix, a cell holds anything else, or
            it is a frame whose columns or index an `IdMap` would number in another order.

    >>> from jaxclf.factorisation import to_triples
    >>> print(*to_triples([[1, None], [0, 1]]))
    [0 1 1] [0 0 1] [ True False  True]
    """
    if is_traced(table):
        raise ValueError("`table` cannot be traced: its values set the number of triples.")
    if hasattr(table, "tocoo"):
        raise ValueError(
            "`table` is sparse, so it holds triples already. `read_responses` reads them."
        )
    titles = [name for name, _ in frame_columns(table) or ()]
    triples = filled_cells(table, titles)
    _refuse_unsorted("columns", titles)
    frame: Any = table
    if hasattr(frame, "iloc"):
        _refuse_unsorted("rows", frame.index)
    return triples


def _refuse_unsorted(axis: str, names: Any) -> None:
    """Triples go by position and an `IdMap` by sorted id, so together they would swap names."""
    try:
        numbers = IdMap(names).encode(names)
    except ValueError:  # No map can be made of them.
        return
    if not np.array_equal(numbers, np.arange(len(names))):
        raise ValueError(
            f"The {axis} of `table` are not in the sorted order of their names, so an `IdMap` "
            "would number them otherwise. Use `read_responses(table)`, which gives the triples "
            "with their ids. To go by position alone, pass `np.asarray(table)`."
        )


def filled_cells(table: Any, titles: list) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Errors name a column by its title, if there are any."""
    advice = (
        "Keep only the columns of responses, scored as 0 and 1, with NaN for a missing one. "
        "Compare raw answers with their key first."
    )
    table = np.asarray(as_array("table", table, advice=advice))
    if table.ndim != 2:
        raise ValueError(f"`table` must have rows and columns, not shape {table.shape}.")
    rows, columns = np.nonzero(table == table)
    cells = table[rows, columns]
    try:
        labels = check_rows(cells)[0]
    except ValueError:
        other = ~np.isin(cells, [-1, 0, 1])
        first = np.argmax(other if other.any() else cells < 0)
        column = repr(titles[columns[first]]) if titles else columns[first]
        raise ValueError(
            f"`table` holds {cells[first]} in row {rows[first]}, column {column}. {advice}"
        ) from None
    return rows.astype(np.int32), columns.astype(np.int32), np.asarray(labels)
