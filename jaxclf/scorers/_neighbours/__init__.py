"""k nearest neighbours."""

from jaxclf.scorers._neighbours._fit import fit_knn
from jaxclf.scorers._neighbours._knn import KNN, Neighbours

__all__ = ["KNN", "Neighbours", "fit_knn"]
