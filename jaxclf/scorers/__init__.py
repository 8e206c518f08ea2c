"""Models that turn features into scores, and the functions that fit them."""

from jaxclf.scorers._linear import Linear
from jaxclf.scorers._logistic import fit_logistic

__all__ = ["Linear", "fit_logistic"]
