"""From the values on either side of a split to an exact threshold between them."""

import jax
import numpy as np

from jaxclf._core.backend import (
    default_float,
    hide_constants,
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
    zero = xp.zeros_like(values[0][:, 0])
    low, high = ([part[:, side] for part in values] for side in range(2))
    low, high = (end + [zero] * (MOST_PARTS - len(values)) for end in (low, high))
    # Midway between 0.1 and 0.3, a row with 0.2 must go the same way in float64 as in float32.
    size = xp.maximum(xp.abs(low[0]), xp.abs(high[0]))
    coarse = (high[0] - low[0] > size * 2.0**-16) & (size < 2.0**22)
    further = [xp.where(coarse, 0, part) for end in (low, high) for part in end[1 : len(values)]]
    first, *rest = _midpoint(low[0], high[0], further)
    first = xp.where(coarse & (rest[0] < 0), xp.nextafter(first, -np.inf), first)
    middle = [first, *(xp.where(coarse, np.inf, part) for part in rest)]
    between = parts_at_most(low, middle) & ~parts_at_most(high, middle) & xp.isfinite(first)
    threshold, *remainder = (
        xp.where(between_values, xp.where(between, ours, lower), np.inf)
        for ours, lower in zip(middle, low, strict=True)
    )
    remainders = xp.where(np.array([[True, False]]), *(part[:, None] for part in remainder))
    return threshold, remainders, ~(between_values & parts_at_most(high, low))


def _midpoint(low: Array, high: Array, further: list[Array]) -> list[Array]:
    """The parts of the mean of two values, given by their first parts and all `further` ones."""

    def rounded(exact: Array) -> Array:
        return hide_constants(exact.astype(low.dtype))  # Else a compiler may skip the rounding.

    with jax.enable_x64(True):
        ours, theirs, *halves = (part.astype(float) / 2 for part in (low, high, *further))
        parts = [rounded(ours + theirs + sum(halves))]
        half = parts[0].astype(float) / 2
        rest = (ours - half) + (theirs - half) + sum(halves)
        while len(parts) < MOST_PARTS:
            parts.append(rounded(rest))
            rest = rest - parts[-1].astype(float)
    return parts
