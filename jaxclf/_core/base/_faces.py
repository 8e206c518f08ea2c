"""The three faces of a model: its scores give its probabilities, and those its decisions."""

import jax
import numpy as np

from jaxclf._core.base._types import Array

_LEAST_SHARE = 2.0**-24
"""The gap between 1 and the float32 below it."""


def sigmoid(log_odds: Array) -> Array:
    if isinstance(log_odds, jax.Array):
        return jax.nn.sigmoid(log_odds)
    return 1 / (1 + np.exp(-log_odds))


def to_log_odds(probabilities: Array) -> Array:
    """Kept finite: 0 and 1 give ±16.6."""
    share = probabilities.clip(_LEAST_SHARE, 1 - _LEAST_SHARE)
    return share.__array_namespace__().log(share / (1 - share))


def to_decisions(probabilities: Array, threshold: Array) -> Array:
    return probabilities > threshold.astype(probabilities.dtype)
