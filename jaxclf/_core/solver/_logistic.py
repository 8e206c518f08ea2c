"""The logistic loss as Newton's method needs it."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxclf._core.base import Array


class Logistic(NamedTuple):
    """The loss, and its first two derivatives in the scores."""

    value: Array
    slope: Array
    curvature: Array


def logistic_terms(scores: Array, sign: Array, weights: Array) -> Logistic:
    margin = sign * scores
    # Were this to underflow, a fit on its way to infinity would seem to have come to rest.
    tail = jnp.exp(-jnp.minimum(jnp.abs(scores), 60))
    likelier = 1 / (1 + tail)
    return Logistic(
        value=weights * (jnp.maximum(-margin, 0) + jnp.log1p(tail)),
        slope=-sign * weights * jnp.where(margin > 0, tail, 1) * likelier,
        curvature=weights * tail * likelier**2,
    )
