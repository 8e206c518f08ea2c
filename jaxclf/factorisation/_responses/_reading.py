"""From a table as people hold it to triples, with their ids."""

import dataclasses
from typing import Any

import numpy as np

from jaxclf._core.backend import is_traced
from jaxclf._core.frames import find_twins
from jaxclf._core.inputs import NamedColumns, frame_columns
from jaxclf.factorisation._responses._ids import IdMap, number_ids
from jaxclf.factorisation._responses._wide_table import filled_cells


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Responses:
    """A table's responses as indices, and the ids that those stand for.

    Attributes:
        triples: `(rows, columns, labels)`, each `(n,)`, to unpack into a fit. The labels are bool,
            or None for a long table without any.
        row_ids: an `IdMap` of the people.
        column_ids: an `IdMap` of the items.

    >>> from jaxclf.factorisation import read_responses
    >>> test = read_responses([[1, None, 0], [0, 1, 1]])
    >>> print(test.shape, test.triples[1])
    (2, 3) [0 2 0 1 2]
    """

    triples: tuple[np.ndarray, np.ndarray, np.ndarray | None]
    row_ids: IdMap
    column_ids: IdMap

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns, with those that have no response."""
        return len(self.row_ids), len(self.column_ids)


def read_responses(
    table: Any,
    *,
    row: Any = None,
    column: Any = None,
    label: Any = None,
    like: Responses | None = None,
) -> Responses:
    """Read a wide frame or array, a long frame, or a sparse matrix.

    A label is bool, {0, 1} or {-1, +1}; a missing one is left out. A wide table keeps the order of
    its rows and columns, and a long one sorts its ids. Each entry that a sparse matrix stores is a
    response, a 0 included. A pair that repeats is two responses. Ids are matched as an `IdMap`
    matches them, whatever their stray spaces and Unicode form.

    Args:
        table: a pandas, Polars or PyArrow frame, an array, or a SciPy sparse matrix.
        row: the name of the column of people's ids, which are strings or integers. A wide table
            without one goes by its pandas index, or else by position.
        column: the name of the column of items' ids, which makes the table long, with a row for
            each response. None means a wide table, with a column for each item.
        label: the name of a long table's labels. Without it, all its pairs are positives.
        like: earlier responses, whose numbers to keep. An unknown item is an error, and new people
            get rows after the known ones. People who have only positions are numbered from 0. None
            numbers all afresh.

    Returns:
        `Responses`, with `.triples`, `.shape`, `.row_ids` and `.column_ids`.

    Raises:
        ValueError: if `table` is traced, a cell is neither a label nor missing, a named column is
            absent, an id is invalid, or an item is unknown to `like`.

    >>> import pandas
    >>> from jaxclf.factorisation import read_responses
    >>> frame = pandas.DataFrame({"who": ["bo", "al"], "q2": [1, 0], "q1": [None, 1]})
    >>> test = read_responses(frame, row="who")
    >>> print(*test.triples, test.column_ids.decode([0, 1]))
    [0 1 1] [0 0 1] [ True False  True] ['q2' 'q1']
    """
    if is_traced(table):
        raise ValueError("`table` cannot be traced: its values set the number of triples.")
    if like is not None and not isinstance(like, Responses):
        raise ValueError(f"`like` must be a `Responses`, not a {type(like).__name__}.")
    found = frame_columns(table)
    if found is None and any(name is not None for name in (row, column, label)):
        raise ValueError("`row`, `column` and `label` name columns, so `table` must be a frame.")
    named = [(name, series.to_native()) for name, series in found or ()]
    is_long = column is not None
    if (is_long or label is not None) and (row is None or column is None):
        raise ValueError("A long table needs both `row=` and `column=`.")
    people = None if row is None else _column(named, "row", row)
    labels: np.ndarray | None
    if is_long:
        items, rows, labels = _column(named, "column", column), np.arange(len(table)), None
        if label is not None:
            answers = NamedColumns([(label, _column(named, "label", label))], len(table))
            rows, _, labels = filled_cells(answers, [label])
        columns, count = rows, len(table)
    elif found is not None:
        people = _index_of(table) if people is None else people
        named = [(name, cells) for name, cells in named if row is None or name != row]
        items, count = _item_names([name for name, _ in named]), len(table)
        rows, columns, labels = filled_cells(NamedColumns(named, count), items)
    else:
        rows, columns, labels, (count, width) = _cells_by_position(table)
        items = np.arange(width)
    known = like.row_ids if like is not None and people is not None else None
    row_ids, row_of = _number(np.arange(count) if people is None else people, row, known, is_long)
    column_ids, column_of = _number(items, column, like.column_ids if like else None, is_long)
    if like is not None and len(unknown := column_ids.ids[len(like.column_ids) :]):
        raise ValueError(
            f"`table` has {len(unknown):,} items that `like` does not, such as "
            f"{', '.join(map(repr, unknown[:5].tolist()))}. Leave them out, or fit again with them."
        )
    triples = row_of[rows], column_of[columns], labels
    return Responses(triples=triples, row_ids=row_ids, column_ids=column_ids)


def _column(named: list[tuple[Any, Any]], option: str, name: Any) -> Any:
    matches = [cells for title, cells in named if title == name]
    if len(matches) != 1:
        titles = [title for title, _ in named[:12]]
        raise ValueError(
            f"`{option}` must name one column of `table`, as in {titles}, not {name!r}."
        )
    return matches[0]


def _index_of(frame: Any) -> Any:
    """A pandas index, unless it only counts the rows."""
    if not hasattr(frame, "iloc"):
        return None
    index = frame.index
    if index.nlevels > 1 or index.dtype.kind in "mM":
        raise ValueError(
            "The index of `table` must hold strings or integers, on one level, to serve as ids. "
            "Call `reset_index(drop=True)`, or name a column of ids with `row=`."
        )
    if index.name is None and not index.is_unique:
        raise ValueError(
            "The index of `table` repeats, which would merge people. Call `reset_index(drop=True)` "
            "or, if it holds their ids, give it a name."
        )
    return None if index.name is None and index.tolist() == list(range(len(index))) else index


def _item_names(names: list) -> list:
    names = names if all(isinstance(n, int | np.integer) for n in names) else list(map(str, names))
    if twins := find_twins(names):
        raise ValueError(
            f"`table` has several columns named {' or '.join(map(repr, dict.fromkeys(twins)))}. "
            "Give each item its own name."
        )
    return names


def _cells_by_position(table: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[int, ...]]:
    if not hasattr(table, "tocoo"):
        return *filled_cells(table, []), np.shape(table)
    if table.ndim != 2:
        raise ValueError(f"`table` must have rows and columns, not shape {table.shape}.")
    cells = table.tocoo()
    raw = ~np.isin(cells.data, [-1, 0, 1]) & (cells.data == cells.data)
    if not raw.any() and (cells.data == 0).any():
        raw = cells.data == -1
    if raw.any():
        raise ValueError(
            f"`table` holds {cells.data[raw][0]} in row {cells.row[raw][0]}, column "
            f"{cells.col[raw][0]}. Score the responses as 0 and 1."
        )
    filled, _, labels = filled_cells(cells.data[:, None], [])
    return cells.row[filled], cells.col[filled], labels, table.shape


def _number(ids: Any, name: Any, known: IdMap | None, sort: bool) -> tuple[IdMap, np.ndarray]:
    """Its errors name the column."""
    try:
        return number_ids(ids, known, sort)
    except ValueError as error:
        place = "the names or positions of `table`" if name is None else f"column {name!r}"
        raise ValueError(f"In {place}: {error}") from None
