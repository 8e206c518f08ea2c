"""A regression's terms: their standard errors, and which of them the data cannot estimate."""

from jaxclf._inference.terms._aliasing import (
    name_separation,
    terms_without_estimate,
    without_aliased,
)
from jaxclf._inference.terms._standard_errors import MAX_COLUMNS, Errors, errors_at_optimum

__all__ = [
    "MAX_COLUMNS",
    "Errors",
    "errors_at_optimum",
    "name_separation",
    "terms_without_estimate",
    "without_aliased",
]
