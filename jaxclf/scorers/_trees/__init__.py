"""Decision trees and their ensembles."""

from jaxclf.scorers._trees._binning import bin_knots, find_bins
from jaxclf.scorers._trees._ensembles import Ensemble, fit_boosting, fit_forest
from jaxclf.scorers._trees._fit import fit_checked_tree, fit_tree
from jaxclf.scorers._trees._model import Tree

__all__ = [
    "Ensemble",
    "Tree",
    "bin_knots",
    "find_bins",
    "fit_boosting",
    "fit_checked_tree",
    "fit_forest",
    "fit_tree",
]
