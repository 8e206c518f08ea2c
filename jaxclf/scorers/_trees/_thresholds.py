"""From the values on either side of a split to an exact threshold between them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core.backend import is_traced
from jaxclf._core.base import Array
from jaxclf._core.inputs import MOST_PARTS, Parts, to_parts
from jaxclf._core.order import parts_at_most


def values_at(x: Array, rows: jax.Array, feature: jax.Array) -> Parts:
    dtype = jnp.result_type(float)
    if is_traced(rows) or isinstance(x, jax.Array):
        return tuple(part[rows, feature[:, None]] for part in to_parts(x, dtype))
    return to_parts(x[np.asarray(rows), np.asarray(feature)[:, None]], dtype)


@jax.jit
def thresholds_between(
    values: Parts, between_values: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each split's `threshold` and `remainder`, and whether its two `values` are still apart."""
    values += (jnp.zeros_like(values[0]),) * (MOST_PARTS - len(values))
    low, high = jnp.moveaxis(jnp.stack(values), -1, 0)
    # Midway between 0.1 and 0.3, a row with 0.2 must go the same way in float64 as in float32.
    size = jnp.maximum(jnp.abs(low[0]), jnp.abs(high[0]))
    coarse = (high[0] - low[0] > size * 2.0**-16) & (size < 2.0**22)
    middle = _midpoint(
        *(end.at[1:].set(jnp.where(coarse[None], 0, end[1:])) for end in (low, high))
    )
    floor = jnp.where(middle[1] < 0, jnp.nextafter(middle[0], -np.inf), middle[0])
    middle = jnp.where(coarse[None], jnp.full_like(middle, np.inf).at[0].set(floor), middle)
    between = parts_at_most(list(low), list(middle)) & ~parts_at_most(list(high), list(middle))
    between &= jnp.isfinite(middle[0])
    parts = jnp.where(between_values[None], jnp.where(between[None], middle, low), np.inf)
    return parts[0], parts[1:].T, ~(between_values & parts_at_most(list(high), list(low)))


def _midpoint(low: jax.Array, high: jax.Array) -> jax.Array:
    """The parts of the mean of two values, given as `(parts, ...)`."""
    parts = []
    with jax.enable_x64(True):
        halves = jnp.stack([low, high]).astype(float) / 2
        rest = halves.sum(axis=(0, 1))
        for index in range(MOST_PARTS):
            # The barrier keeps a compiler from skipping the rounding.
            parts.append(lax.optimization_barrier(rest.astype(low.dtype)))
            if index == 0:
                leading = halves[:, 0] - parts[0].astype(float)[None] / 2
                rest = leading.sum(axis=0) + halves[:, 1:].sum(axis=(0, 1))
            else:
                rest -= parts[-1].astype(float)
    return jnp.stack(parts)
