"""From columns of values to bin numbers, and back to thresholds."""

from jaxclf.scorers._trees._binning._bins import bin_columns, bin_shard
from jaxclf.scorers._trees._binning._edges import bin_table, find_bins
from jaxclf.scorers._trees._binning._sorting import SortedColumns, sort_columns
from jaxclf.scorers._trees._binning._thresholds import thresholds_between, values_at

__all__ = [
    "SortedColumns",
    "bin_columns",
    "bin_shard",
    "bin_table",
    "find_bins",
    "sort_columns",
    "thresholds_between",
    "values_at",
]
