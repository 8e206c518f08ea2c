"""Decision trees."""

from jaxclf.scorers._trees._fit import fit_checked_tree, fit_tree
from jaxclf.scorers._trees._model import Tree

__all__ = ["Tree", "fit_checked_tree", "fit_tree"]
