"""k nearest neighbours."""

from jaxclf.scorers._neighbours._knn import KNN, Neighbours, fit_knn

__all__ = ["KNN", "Neighbours", "fit_knn"]
