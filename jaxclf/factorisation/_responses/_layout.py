"""The choice of a layout for the responses. It goes by shapes alone, so it can be traced."""

from typing import Any

from jaxclf._core.backend import hide_constants, move, program, row_axes
from jaxclf.factorisation._responses._dense import Dense, dense_table
from jaxclf.factorisation._responses._groups import Groups, group
from jaxclf.factorisation._responses._triples import Triples

Table = Dense | Groups
"""Responses by row or by column. A kernel asks one for `sum`s over each group's cells."""

_CELLS_PER_RESPONSE = 1.5


def by_rows(responses: Triples, shape: tuple[int, int], engine: Any) -> Table:
    if _is_nearly_full(responses, shape):
        return move(_dense_tables(responses, shape=shape)[0], engine)
    return group(responses, shape[0], engine)


def by_rows_and_columns(
    responses: Triples, shape: tuple[int, int], engine: Any
) -> tuple[Table, Table]:
    if _is_nearly_full(responses, shape):
        return move(_dense_tables(responses, shape=shape), engine)
    return group(responses, shape[0], engine), group(responses.transposed(), shape[1], engine)


def _is_nearly_full(responses: Triples, shape: tuple[int, int]) -> bool:
    """Responses on several devices stay where they are, which only `Groups` allows."""
    count = len(responses.rows)
    return shape[0] * shape[1] <= _CELLS_PER_RESPONSE * count and not row_axes(count)


@program("shape")
def _dense_tables(responses: Triples, *, shape: tuple[int, int]) -> tuple[Dense, Dense]:
    table = dense_table(hide_constants(responses), shape)
    return table, table.transposed()
