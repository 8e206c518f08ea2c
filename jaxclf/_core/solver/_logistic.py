"""The logistic loss as Newton's method needs it."""

from typing import Any, NamedTuple

from jaxclf._core.backend import namespace, softplus
from jaxclf._core.base import Array
from jaxclf._core.solver._newton import Terms
from jaxclf._core.solver._problem import Curvature

SATURATED = 60
"""Past this score, a row keeps the slope and the curvature that it has there."""


def logistic_terms(scores: Array, sign: Array, weights: Array) -> Terms:
    xp = namespace(scores)
    margin = sign * scores
    # Were this to underflow, a fit on its way to infinity would seem to have come to rest.
    tail = xp.exp(-xp.minimum(xp.abs(scores), SATURATED))
    return Terms(
        value=weights * (xp.maximum(-margin, 0) + xp.log1p(tail)),
        slope=-sign * weights * xp.maximum(tail, (margin <= 0).astype(tail.dtype)) / (1 + tail),
        curvature=weights * tail / (1 + tail) ** 2,
    )


class LogLoss(NamedTuple):
    """Each label may be moved by a `doubt` towards the other, which adds a linear term."""

    sign: Array
    weights: Array
    doubt: Any = None

    @classmethod
    def of(cls, targets: Array, weights: Array) -> "LogLoss":
        """For soft labels, from 0 to 1."""
        xp = namespace(targets)
        sign = xp.where(targets > 0.5, 1, -1).astype(targets.dtype)
        return cls(sign, weights, xp.where(targets > 0.5, 1 - targets, targets))

    @property
    def pointwise(self) -> bool:
        return True

    @property
    def smoothing(self) -> None:
        return None

    def __call__(self, scores: Array) -> Terms:
        terms = logistic_terms(scores, self.sign, self.weights)
        if self.doubt is None:
            return terms
        pull = self.weights * self.sign * self.doubt
        return Terms(terms.value + pull * scores, terms.slope + pull, terms.curvature)

    def terms(self, scores: Array) -> Terms:
        values, slope, curvature = self(scores)
        return Terms(values.sum(), slope, curvature)

    def curvature(self, scores: Array, terms: Terms) -> Curvature:
        return Curvature(terms.curvature)

    def total(self, scores: Array) -> Array:
        margins = self.sign * scores
        doubted = 0 if self.doubt is None else self.doubt * margins
        return (self.weights * (softplus(-margins) + doubted)).sum()
