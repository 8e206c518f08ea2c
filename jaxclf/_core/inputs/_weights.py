"""The scale of weights. A mean ignores it, and to a variance it says how many rows there are."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import (
    as_float,
    fetch,
    is_too_wide,
    namespace,
    stop_gradient,
)
from jaxclf._core.base import Array

_SMALL, _LARGE = 2.0**-20, 2.0**40
"""A largest weight between these leaves float32 room for sums, and for far smaller weights."""
_FAINTEST = 1e-30


def weight_scale(weights: Array) -> Array:
    """`(..., 1)`: what to divide weights by, so that float32 can work with them. Usually 1."""
    xp = namespace(weights)
    largest = stop_gradient(weights).max(axis=-1, keepdims=True, initial=0)
    return xp.where((largest > 0) & (largest < _SMALL), largest, xp.maximum(largest / _LARGE, 1))


def rescale(weights: Array, where: Array | None = None, classes: Array | None = None) -> Array:
    """Weights over their `weight_scale`, or over that of their own class."""
    if isinstance(weights, np.ndarray):
        if weights.max(initial=1) <= _LARGE and not ((weights > 0) & (weights < _SMALL)).any():
            return weights
        if namespace(where, classes) is jnp:  # They must come into range before they meet JAX.
            weights = without_underflow(weights / weight_scale(np.nan_to_num(weights, posinf=0)))
    xp = namespace(weights, where, classes)
    weights = weights if where is None else xp.where(where, weights, 0)
    if classes is None:
        return weights / weight_scale(weights)
    scales = (weight_scale(xp.where(side, weights, 0)) for side in (classes, ~classes))
    return weights / xp.where(classes, *scales)


def kish(weights: Array, total: Array | None = None) -> Array:
    """Kish's effective number along the last axis: as many equal rows give as precise a mean."""
    total = weights.sum(axis=-1) if total is None else total
    with np.errstate(invalid="ignore"):
        shares = as_float(weights) / as_float(total)[..., None]
    return 1 / (shares * shares).sum(axis=-1)


def without_underflow(weights: Array) -> Array:
    """Host weights, with none so far below the largest that float32 would drop its row."""
    if not isinstance(weights, np.ndarray):
        return weights
    least = _FAINTEST * np.nanmax(weights, initial=0, where=weights < np.inf)
    return (
        weights
        if weights.min(initial=least) >= least
        else np.where(weights > 0, weights.clip(least), 0)
    )


def beyond_jax(weights: Array | None) -> bool:
    """Whether JAX's floats cannot hold the totals of these host weights."""
    if not isinstance(weights, np.ndarray) or not is_too_wide(weights):
        return False
    largest = weights.max(initial=0, where=weights < np.inf)
    return bool(largest > 1e28 or 0 < largest < 1e-28)


def refuse_beyond_jax(weights: Array | None) -> None:
    if beyond_jax(weights):
        raise ValueError(
            "This call keeps totals of `weights` in float32, so the largest must lie between "
            "1e-28 and 1e28. Rescale them, or switch x64 on."
        )


def times_scale(total: Array, scale: Any) -> Array:
    """A total of rescaled weights in the user's units, where float32 may overflow."""
    with np.errstate(over="ignore"):
        return total if scale == 1 else (as_float(fetch(total)) * scale).astype(total.dtype)
