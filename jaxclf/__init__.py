"""Exact, fast binary classification in JAX."""

from jaxclf import (
    datasets,
    decisions,
    factorisation,
    gan,
    losses,
    metrics,
    scorers,
    training,
    uncertainty,
)
from jaxclf._archive import load, load_metadata, save
from jaxclf._core import ConvergenceWarning, Fit, Interval, Run
from jaxclf._padding import pad_rows
from jaxclf._report import report

__all__ = [
    "ConvergenceWarning",
    "Fit",
    "Interval",
    "Run",
    "datasets",
    "decisions",
    "factorisation",
    "gan",
    "load",
    "load_metadata",
    "losses",
    "metrics",
    "pad_rows",
    "report",
    "save",
    "scorers",
    "training",
    "uncertainty",
]
