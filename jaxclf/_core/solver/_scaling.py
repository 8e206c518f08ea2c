"""From a checked table to the solver's units, in which columns and weights are at most about 1."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float
from scipy.sparse import issparse

from jaxclf._core.backend import aligned_zeros, hide_constants, is_float, is_traced
from jaxclf._core.base import Array
from jaxclf._core.inputs import Table
from jaxclf._core.solver._dense_design import SAMPLE_ROWS, standardise
from jaxclf._core.solver._design import Design
from jaxclf._core.solver._sparse_design import SparseMatrix, sparse_to_device


class Scaled(NamedTuple):
    """The solver's objective is the user's over `unit`. Derivatives reach `x` and the weights."""

    design: Design
    origin: Float[Array, " d"]
    """What was subtracted from the user's columns before `design` saw them."""
    sign: Float[Array, " n"]
    weights: Float[Array, " n"]
    unit: Float[Array, ""]

    def per_parameter(self, penalty: Array, power: int) -> Array:
        dtype = self.sign.dtype
        scaled = (penalty / self.unit).astype(dtype) * (1 / self.design.scale) ** power
        return jnp.append(jnp.minimum(scaled, jnp.finfo(dtype).max / 16), 0)

    def class_weights(self) -> tuple[Array, Array]:
        return self.weights.sum(where=self.sign > 0), self.weights.sum(where=self.sign < 0)


def scale_table(table: Table, *, intercept: bool) -> Scaled:
    x, origin = _to_device(table, shift=intercept)
    scaled = _measure(x, table.positive, table.weights, intercept=intercept)
    return scaled._replace(design=dataclasses.replace(scaled.design, x=x), origin=origin)


@jax.jit(static_argnames="intercept")
def _measure(x: Any, positive: Array, weights: Array, *, intercept: bool) -> Any:
    """A `Scaled` without its `x`, which XLA would copy in order to return it."""
    x, positive, weights = hide_constants((lax.stop_gradient(x), positive, weights))
    unit = lax.stop_gradient(weights).max()
    weights, sign = (weights / unit).astype(x.dtype), jnp.where(positive, 1, -1).astype(x.dtype)
    make: Any = SparseMatrix.design if isinstance(x, SparseMatrix) else standardise
    design = dataclasses.replace(make(x, weights > 0, intercept=intercept), x=None)
    return Scaled(design, design.centre, sign, weights, unit)


def _to_device(table: Table, *, shift: bool) -> tuple[Any, np.ndarray]:
    """`(x - origin, origin)`, the first in JAX as floats of 32 bits or more.

    With `shift`, host columns move near 0 before they lose bits, so that timestamps keep theirs.
    """
    x = table.x
    dtype = jnp.result_type(float)
    if is_float(x) and x.dtype.itemsize <= 4:
        dtype = np.dtype(np.float32)
    if issparse(x):
        return sparse_to_device(x, table.weights > 0, dtype, shift=shift)
    origin = np.zeros(x.shape[1])
    if isinstance(x, jax.Array):
        return x.astype(dtype), origin
    if x.dtype == dtype and x.flags.c_contiguous and x.ctypes.data % 64 == 0:
        return jax.device_put(x), origin
    # NumPy fills it three times as fast as XLA would.
    aligned = aligned_zeros(x.shape, dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        if shift and not np.can_cast(x.dtype, dtype):
            origin = _median_of_sample(table)
            np.subtract(x, origin, out=aligned, casting="unsafe")
        else:
            aligned[...] = x
    return jax.device_put(aligned), origin


def _median_of_sample(table: Table) -> np.ndarray:
    rows = np.arange(len(table.x)) if is_traced(table.weights) else np.flatnonzero(table.weights)
    sample = table.x[rows[np.linspace(0, len(rows) - 1, SAMPLE_ROWS).astype(int)]].astype(float)
    return np.ma.median(np.ma.masked_invalid(sample), axis=0).filled(0)
