"""Elementwise functions that `jax.numpy` and NumPy do not share."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.scipy.special
import numpy as np
from jax import lax

from jaxclf._core.backend._arrays import is_traced, namespace
from jaxclf._core.base import Array

T = TypeVar("T")


def stop_gradient(tree: T) -> T:
    return lax.stop_gradient(tree) if is_traced(tree) else tree


def softplus(values: Array) -> Array:
    if isinstance(values, jax.Array):
        return jax.nn.softplus(values)
    return np.maximum(values, 0) + np.log1p(np.exp(-np.abs(values)))


def round_mantissa(values: Array, bits: int) -> Array:
    """Round float64 values to `bits` bits after the leading one, with halves to even."""
    if isinstance(values, jax.Array):
        return lax.reduce_precision(values, 11, bits)
    whole, dropped = values.view(np.int64), 52 - bits
    whole = whole + ((whole >> dropped & 1) + (2 ** (dropped - 1) - 1))
    return (whole & -(2**dropped)).view(np.float64)


def evaluate_where(
    mask: Array, function: Callable[..., Array], *arrays: Array, fill: float
) -> Array:
    """`where(mask, function(*arrays), fill)`. NumPy skips the other entries, if they are many."""
    if isinstance(mask, jax.Array) or 3 * np.count_nonzero(mask) > mask.size:
        return namespace(mask).where(mask, function(*arrays), fill)
    flat = np.flatnonzero(mask)
    index = np.divmod(flat, mask[0].size)
    values = function(
        *(np.broadcast_to(a, mask.shape).reshape(len(mask), -1)[index] for a in arrays)
    )
    result = np.full(mask.size, fill, values.dtype)
    result[flat] = values
    return result.reshape(mask.shape)


def special_functions(array: Array) -> Any:
    """`scipy.special`, or JAX's."""
    if isinstance(array, jax.Array):
        return jax.scipy.special
    import scipy.special  # Slow to import.

    return scipy.special
