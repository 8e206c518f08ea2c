"""Models that turn features into scores, and the functions that fit them."""

from jaxclf.scorers._linear import Linear, LogisticPath, fit_linear, fit_logistic, logistic_path
from jaxclf.scorers._neighbours import KNN, Neighbours, fit_knn
from jaxclf.scorers._networks import (
    MLP,
    Embedding,
    TableNetwork,
    fit_network,
    init_embedding,
    init_mlp,
)
from jaxclf.scorers._trees import Ensemble, Tree, fit_boosting, fit_forest, fit_tree

__all__ = [
    "KNN",
    "MLP",
    "Embedding",
    "Ensemble",
    "Linear",
    "LogisticPath",
    "Neighbours",
    "TableNetwork",
    "Tree",
    "fit_boosting",
    "fit_forest",
    "fit_knn",
    "fit_linear",
    "fit_logistic",
    "fit_network",
    "fit_tree",
    "init_embedding",
    "init_mlp",
    "logistic_path",
]
