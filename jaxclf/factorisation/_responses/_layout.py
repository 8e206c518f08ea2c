"""The choice of a layout for the responses. It goes by shapes alone, so it can be traced."""

from typing import Any

from jaxclf._core.backend import move, row_axes
from jaxclf._core.base import Array
from jaxclf.factorisation._responses._dense import Dense, dense_table
from jaxclf.factorisation._responses._groups import Groups, group
from jaxclf.factorisation._responses._triples import Triples

Table = Dense | Groups
"""Responses by row or by column. A kernel asks one for `sum`s over each group's cells."""

_CELLS_PER_RESPONSE = 1.5


def class_masses(table: Table) -> tuple[Array, Array]:
    """The weight of each group's positives, and of its negatives."""
    return table.total(lambda positive, _: positive), table.total(lambda _, negative: negative)


def by_rows(responses: Triples, shape: tuple[int, int], engine: Any) -> Table:
    count = len(responses.rows)
    # Responses on several devices stay where they are, which only `Groups` allows.
    if shape[0] * shape[1] <= _CELLS_PER_RESPONSE * count and not row_axes(count):
        return move(dense_table(responses, shape=shape), engine)
    return group(responses, shape[0], engine)


def by_rows_and_columns(
    responses: Triples, shape: tuple[int, int], engine: Any
) -> tuple[Table, Table]:
    table = by_rows(responses, shape, engine)
    if isinstance(table, Dense):
        return table, table.transposed()
    return table, group(responses.transposed(), shape[1], engine)
