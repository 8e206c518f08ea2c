"""A table's responses: ids, checked triples, and their grouping by row or column."""

from jaxclf.factorisation._responses._cells import Cells
from jaxclf.factorisation._responses._groups import Groups, group
from jaxclf.factorisation._responses._ids import IdMap
from jaxclf.factorisation._responses._layout import (
    Table,
    by_rows,
    by_rows_and_columns,
    class_masses,
)
from jaxclf.factorisation._responses._reading import Responses, read_responses
from jaxclf.factorisation._responses._triples import (
    MAX_SIZE,
    Triples,
    check_indices,
    check_responses,
    check_row_weights,
    check_shape,
    check_stopping,
    people_per_weight,
    read_indices,
    refuse_derivatives,
    require_some,
)
from jaxclf.factorisation._responses._wide_table import to_triples

__all__ = [
    "MAX_SIZE",
    "Cells",
    "Groups",
    "IdMap",
    "Responses",
    "Table",
    "Triples",
    "by_rows",
    "by_rows_and_columns",
    "check_indices",
    "check_responses",
    "check_row_weights",
    "check_shape",
    "check_stopping",
    "class_masses",
    "group",
    "people_per_weight",
    "read_indices",
    "read_responses",
    "refuse_derivatives",
    "require_some",
    "to_triples",
]
