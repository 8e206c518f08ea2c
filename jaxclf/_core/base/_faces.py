"""The three faces of a model: its scores give its probabilities, and those its decisions."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.base._types import Array

_LEAST_SHARE = 2.0**-24
"""The gap between 1 and the float32 below it."""


def sigmoid(log_odds: Array) -> Array:
    if isinstance(log_odds, jax.Array):
        return jax.nn.sigmoid(log_odds)
    return 1 / (1 + np.exp(-log_odds))


def to_probabilities(log_odds: Array) -> Array:
    """Never rounded to 0 or 1, which would make one far row's log loss infinite."""
    with np.errstate(over="ignore"):
        probabilities = sigmoid(log_odds)
    limits = jnp.finfo(probabilities.dtype)
    return probabilities.clip(float(limits.tiny), 1 - float(limits.epsneg))


def to_log_odds(probabilities: Array) -> Array:
    """Kept finite: 0 and 1 give ±16.6."""
    share = probabilities.clip(_LEAST_SHARE, 1 - _LEAST_SHARE)
    return share.__array_namespace__().log(share / (1 - share))


def to_decisions(probabilities: Array, threshold: Array) -> Array:
    return probabilities > threshold.astype(probabilities.dtype)


def share_to_log_odds(share: Array, rows: Array | int) -> Array:
    """A pure group counts as if it held half a row more of each class, since few rows prove little.

    Shares within one row of 0 or 1 move part of that way, which keeps their order.
    """
    xp, one_row = share.__array_namespace__(), 1 / (rows + 1)
    return to_log_odds(xp.clip(share, (share + one_row) / 2, (share + 1 - one_row) / 2))
