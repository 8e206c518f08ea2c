"""Raw tables, as ensembles and networks both read them."""

from jaxclf.scorers._tables._categories import (
    FEW_LEVELS,
    Layout,
    Levels,
    codes_of_few,
    count_levels,
    index_levels,
    keys_of,
    lay_out,
    look_up,
)
from jaxclf.scorers._tables._chance import COLUMNS, CUTS, FOLDS, HELD_OUT, ROWS, uniform
from jaxclf.scorers._tables._rows import (
    NO_DERIVATIVE,
    Rows,
    by_rows,
    light_engine,
    read_table,
    whole,
)

__all__ = [
    "COLUMNS",
    "CUTS",
    "FEW_LEVELS",
    "FOLDS",
    "HELD_OUT",
    "NO_DERIVATIVE",
    "ROWS",
    "Layout",
    "Levels",
    "Rows",
    "by_rows",
    "codes_of_few",
    "count_levels",
    "index_levels",
    "keys_of",
    "lay_out",
    "light_engine",
    "look_up",
    "read_table",
    "uniform",
    "whole",
]
