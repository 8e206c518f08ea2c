"""Exact, fast binary classification in JAX."""

from jaxclf import datasets, decisions, factorisation, metrics, scorers
from jaxclf._core import ConvergenceWarning, Fit

__all__ = [
    "ConvergenceWarning",
    "Fit",
    "datasets",
    "decisions",
    "factorisation",
    "metrics",
    "scorers",
]
