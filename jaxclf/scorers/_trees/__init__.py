"""Decision trees, and the reading of raw tables that networks share with them."""

from jaxclf.scorers._trees._binning import bin_knots, find_bins
from jaxclf.scorers._trees._ensembles import Ensemble, Layout, fit_boosting, fit_forest
from jaxclf.scorers._trees._ensembles._categories import (
    Levels,
    keys_of,
    lay_out,
    learn_levels,
    look_up,
)
from jaxclf.scorers._trees._ensembles._chance import FOLDS, uniform
from jaxclf.scorers._trees._ensembles._model import by_rows
from jaxclf.scorers._trees._ensembles._table import Rows, light_engine, read_rows
from jaxclf.scorers._trees._fit import fit_checked_tree, fit_tree
from jaxclf.scorers._trees._model import Tree

__all__ = [
    "FOLDS",
    "Ensemble",
    "Layout",
    "Levels",
    "Rows",
    "Tree",
    "bin_knots",
    "by_rows",
    "find_bins",
    "fit_boosting",
    "fit_checked_tree",
    "fit_forest",
    "fit_tree",
    "keys_of",
    "lay_out",
    "learn_levels",
    "light_engine",
    "look_up",
    "read_rows",
    "uniform",
]
