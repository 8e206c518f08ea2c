"""From columns of values to bin numbers, and back to thresholds."""

from jaxclf.scorers._trees._binning._bins import Bins
from jaxclf.scorers._trees._binning._edges import bin_knots, bin_rows, bin_table, find_bins
from jaxclf.scorers._trees._binning._thresholds import thresholds_between, values_at

__all__ = [
    "Bins",
    "bin_knots",
    "bin_rows",
    "bin_table",
    "find_bins",
    "thresholds_between",
    "values_at",
]
