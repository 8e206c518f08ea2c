"""Exact, fast binary classification in JAX."""

from jaxclf import datasets, decisions, factorisation, gan, losses, metrics, scorers, training
from jaxclf._core import ConvergenceWarning, Fit, Run

__all__ = [
    "ConvergenceWarning",
    "Fit",
    "Run",
    "datasets",
    "decisions",
    "factorisation",
    "gan",
    "losses",
    "metrics",
    "scorers",
    "training",
]
