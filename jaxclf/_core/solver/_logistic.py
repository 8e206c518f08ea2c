"""The logistic loss as Newton's method needs it."""

from typing import NamedTuple

from jaxclf._core.backend import namespace
from jaxclf._core.base import Array

SATURATED = 60
"""Past this score, a row keeps the slope and the curvature that it has there."""


class Logistic(NamedTuple):
    """The loss, and its first two derivatives in the scores."""

    value: Array
    slope: Array
    curvature: Array


def logistic_curvature(scores: Array, weights: Array) -> Array:
    tail = _tail(scores)
    return weights * tail / (1 + tail) ** 2


def _tail(scores: Array) -> Array:
    """Were this to underflow, a fit on its way to infinity would seem to have come to rest."""
    xp = namespace(scores)
    return xp.exp(-xp.minimum(xp.abs(scores), SATURATED))


def logistic_terms(scores: Array, sign: Array, weights: Array) -> Logistic:
    xp = namespace(scores)
    margin = sign * scores
    tail = _tail(scores)
    likelier = 1 / (1 + tail)
    return Logistic(
        value=weights * (xp.maximum(-margin, 0) + xp.log1p(tail)),
        slope=-sign * weights * xp.maximum(tail, (margin <= 0).astype(tail.dtype)) * likelier,
        curvature=weights * tail * likelier**2,
    )


def smoothed_logistic_terms(scores: Array, sign: Array, weights: Array, doubt: Array) -> Logistic:
    """Each label is moved by `doubt` towards the other, which adds a linear term to the loss."""
    value, slope, curvature = logistic_terms(scores, sign, weights)
    pull = weights * sign * doubt
    return Logistic(value + pull * scores, slope + pull, curvature)
