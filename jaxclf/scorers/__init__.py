"""Models that turn features into scores, and the functions that fit them."""

from jaxclf.scorers._any_loss import fit_linear
from jaxclf.scorers._knn import KNN, Neighbours, fit_knn
from jaxclf.scorers._linear import Linear
from jaxclf.scorers._logistic import fit_logistic
from jaxclf.scorers._mlp import MLP, init_mlp
from jaxclf.scorers._tree import Tree
from jaxclf.scorers._tree_fit import fit_tree

__all__ = [
    "KNN",
    "MLP",
    "Linear",
    "Neighbours",
    "Tree",
    "fit_knn",
    "fit_linear",
    "fit_logistic",
    "fit_tree",
    "init_mlp",
]
