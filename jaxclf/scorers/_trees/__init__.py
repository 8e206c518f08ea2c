"""Decision trees."""

from jaxclf.scorers._trees._ensembles import Ensemble, Layout, fit_boosting, fit_forest
from jaxclf.scorers._trees._fit import fit_checked_tree, fit_tree
from jaxclf.scorers._trees._model import Tree

__all__ = [
    "Ensemble",
    "Layout",
    "Tree",
    "fit_boosting",
    "fit_checked_tree",
    "fit_forest",
    "fit_tree",
]
