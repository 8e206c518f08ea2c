"""The types that all other code shares: arrays, protocols, results and a model's three faces."""

from jaxclf._core.base._faces import sigmoid, to_decisions, to_log_odds
from jaxclf._core.base._protocols import Loss, Metric, Scorer, has_declared, keeps_conventions
from jaxclf._core.base._results import (
    ConvergenceWarning,
    Fit,
    Interrupted,
    Interval,
    Reason,
    Run,
    warn_caller,
    warn_unconverged,
    warnings_held,
)
from jaxclf._core.base._shares import share_to_log_odds
from jaxclf._core.base._types import (
    Array,
    ArrayLike,
    Features,
    Ids,
    Indices,
    Listed,
    PerExample,
    PerRow,
    Queries,
    Scalar,
    SciPySparse,
    Stacked,
)

__all__ = [
    "Array",
    "ArrayLike",
    "ConvergenceWarning",
    "Features",
    "Fit",
    "Ids",
    "Indices",
    "Interrupted",
    "Interval",
    "Listed",
    "Loss",
    "Metric",
    "PerExample",
    "PerRow",
    "Queries",
    "Reason",
    "Run",
    "Scalar",
    "SciPySparse",
    "Scorer",
    "Stacked",
    "has_declared",
    "keeps_conventions",
    "share_to_log_odds",
    "sigmoid",
    "to_decisions",
    "to_log_odds",
    "warn_caller",
    "warn_unconverged",
    "warnings_held",
]
