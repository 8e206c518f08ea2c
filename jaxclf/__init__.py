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
from jaxclf._core.base import (
    ConvergenceWarning,
    Fit,
    Interrupted,
    Interval,
    Loss,
    Metric,
    Reason,
    Run,
    Scorer,
    keeps_conventions,
)
from jaxclf._core.faces import Faces
from jaxclf._core.frames import Encoder
from jaxclf._inference.tables import Summary, report, summary
from jaxclf._padding import pad_rows

__version__ = "0.2.0"

__all__ = [
    "ConvergenceWarning",
    "Encoder",
    "Faces",
    "Fit",
    "Interrupted",
    "Interval",
    "Loss",
    "Metric",
    "Reason",
    "Run",
    "Scorer",
    "Summary",
    "datasets",
    "decisions",
    "factorisation",
    "gan",
    "keeps_conventions",
    "load",
    "load_metadata",
    "losses",
    "metrics",
    "pad_rows",
    "report",
    "save",
    "scorers",
    "summary",
    "training",
    "uncertainty",
]
