"""The three faces of a model: its scores give its probabilities, and those its decisions."""

import jax
import jax.numpy as jnp

from jaxclf._core.base._types import Array

_LEAST_SHARE = 2.0**-24
"""The gap between 1 and the float32 below it."""


def to_probabilities(log_odds: jax.Array) -> jax.Array:
    return jax.nn.sigmoid(log_odds)


def to_log_odds(probabilities: jax.Array) -> jax.Array:
    """Kept finite: 0 and 1 give ±16.6."""
    share = probabilities.clip(_LEAST_SHARE, 1 - _LEAST_SHARE)
    return jnp.log(share / (1 - share))


def to_decisions(probabilities: jax.Array, threshold: Array) -> jax.Array:
    return probabilities > threshold.astype(probabilities.dtype)
