"""The logistic loss as Newton's method needs it."""

from typing import Any, NamedTuple

from jaxclf._core.backend import namespace, softplus
from jaxclf._core.base import Array
from jaxclf._core.faces import LabelNoise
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


class NoisyLogLoss(NamedTuple):
    """The log loss of the given labels, where the scores are log-odds of the true ones.

    Unlike an unbiased estimate of the true log loss, it is bounded below. It is not convex, so the
    curvature is the expected one, as in Fisher's scoring.
    """

    given: LogLoss
    chances: Any
    """Logarithms of `LabelNoise.chances`."""

    @classmethod
    def of(cls, given: LogLoss, noise: LabelNoise, odds: Array) -> "NoisyLogLoss":
        xp = namespace(given, noise)
        chances = xp.stack([xp.stack(pair) for pair in noise.chances(odds)])
        return cls(given, xp.log(chances.astype(odds.dtype)))

    def __call__(self, scores: Array) -> Terms:
        xp, (log_odds, parts) = namespace(self, scores), self._of_label(scores)
        one, zero = (xp.exp(-softplus(-part)) for part in parts)
        values, slope, curvature = self.given(log_odds)
        return Terms(values, slope * (one - zero), curvature * (one - zero) ** 2)

    def total(self, scores: Array) -> Array:
        return self.given.total(self._of_label(scores)[0])

    def _of_label(self, scores: Array) -> tuple[Array, list[Array]]:
        """The log-odds of label 1; and those of a true positive, given label 1 and label 0."""
        xp, scores = namespace(self, scores), scores.clip(-SATURATED, SATURATED)
        one, zero = (xp.logaddexp(scores + hit, miss) for hit, miss in self.chances)
        return one - zero, [scores + (hit - miss) for hit, miss in self.chances]
