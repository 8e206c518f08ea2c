"""The low-rank logistic model, fitted by alternation."""

from jaxclf.factorisation._low_rank._fit import fit_low_rank
from jaxclf.factorisation._low_rank._halves import update_columns, update_rows
from jaxclf.factorisation._low_rank._model import LowRank

__all__ = ["LowRank", "fit_low_rank", "update_columns", "update_rows"]
