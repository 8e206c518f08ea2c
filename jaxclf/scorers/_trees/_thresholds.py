"""From the values on either side of a split to an exact threshold between them."""

import jax
import numpy as np

from jaxclf._core.backend import (
    default_float,
    hide_constants,
    indexed,
    is_traced,
    namespace,
    program,
    to_device,
)
from jaxclf._core.base import Array
from jaxclf._core.inputs import MOST_PARTS, Parts, to_parts
from jaxclf._core.order import parts_at_most


def values_at(x: Array, rows: Array, feature: Array) -> Parts:
    dtype = default_float()
    if is_traced(rows) or isinstance(x, jax.Array):
        return tuple(part[rows, feature[:, None]] for part in to_device(to_parts(x, dtype)))
    return to_parts(x[np.asarray(rows), np.asarray(feature)[:, None]], dtype)


@program()
def thresholds_between(values: Parts, between_values: Array) -> tuple[Array, Array, Array]:
    """Each split's `threshold` and `remainder`, and whether its two `values` are still apart."""
    xp = namespace(values, between_values)
    values += (xp.zeros_like(values[0]),) * (MOST_PARTS - len(values))
    low, high = xp.moveaxis(xp.stack(values), -1, 0)
    # Midway between 0.1 and 0.3, a row with 0.2 must go the same way in float64 as in float32.
    size = xp.maximum(xp.abs(low[0]), xp.abs(high[0]))
    coarse = (high[0] - low[0] > size * 2.0**-16) & (size < 2.0**22)
    middle = _midpoint(
        *(indexed(end)[1:].set(xp.where(coarse[None], 0, end[1:])) for end in (low, high))
    )
    floor = xp.where(middle[1] < 0, xp.nextafter(middle[0], -np.inf), middle[0])
    middle = xp.where(coarse[None], indexed(xp.full_like(middle, np.inf))[0].set(floor), middle)
    between = parts_at_most(list(low), list(middle)) & ~parts_at_most(list(high), list(middle))
    between &= xp.isfinite(middle[0])
    parts = xp.where(between_values[None], xp.where(between[None], middle, low), np.inf)
    return parts[0], parts[1:].T, ~(between_values & parts_at_most(list(high), list(low)))


def _midpoint(low: Array, high: Array) -> Array:
    """The parts of the mean of two values, given as `(parts, ...)`."""
    xp = namespace(low)
    parts = []
    with jax.enable_x64(True):
        halves = xp.stack([low, high]).astype(float) / 2
        rest = halves.sum(axis=(0, 1))
        for index in range(MOST_PARTS):
            # The barrier keeps a compiler from skipping the rounding.
            parts.append(hide_constants(rest.astype(low.dtype)))
            if index == 0:
                leading = halves[:, 0] - parts[0].astype(float)[None] / 2
                rest = leading.sum(axis=0) + halves[:, 1:].sum(axis=(0, 1))
            else:
                rest -= parts[-1].astype(float)
    return xp.stack(parts)
