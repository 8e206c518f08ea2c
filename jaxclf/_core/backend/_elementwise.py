"""Elementwise functions that `jax.numpy` and NumPy do not share."""

from typing import Any, TypeVar

import jax
import jax.scipy.special
import numpy as np
from jax import lax

from jaxclf._core.backend._arrays import is_traced
from jaxclf._core.base import Array

T = TypeVar("T")


def stop_gradient(tree: T) -> T:
    return lax.stop_gradient(tree) if is_traced(tree) else tree


def softplus(values: Array) -> Array:
    if isinstance(values, jax.Array):
        return _softplus(values)
    return np.maximum(values, 0) + np.log1p(np.exp(-np.abs(values)))


# JAX's own derivative needs the value, whose logarithm takes most of the time.
_softplus = jax.custom_jvp(lambda values: jax.nn.softplus(values))
_softplus.defjvps(lambda tangent, _, values: tangent * jax.nn.sigmoid(values))


def round_mantissa(values: Array, bits: int) -> Array:
    """Round float64 values to `bits` bits after the leading one, with halves to even."""
    if isinstance(values, jax.Array):
        return lax.reduce_precision(values, 11, bits)
    whole, dropped = values.view(np.int64), 52 - bits
    whole = whole + ((whole >> dropped & 1) + (2 ** (dropped - 1) - 1))
    return (whole & -(2**dropped)).view(np.float64)


def special_functions(array: Array) -> Any:
    """`scipy.special`, or JAX's."""
    if isinstance(array, jax.Array):
        return jax.scipy.special
    import scipy.special  # Slow to import.

    return scipy.special
