"""Between the data's own units and the networks'."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import default_float, is_float, namespace, narrow_upwards
from jaxclf._core.base import Array

_PILE = 0.02
"""The share of the examples at an end of their range that shows it to be a wall."""
_FURTHEST = 8
"""No example lies more than about this far from 0, once it is scaled."""
_SAMPLE = 1021
"""How many examples tell a column's usual distances."""
_LONG_TAIL = 50
"""A column that reaches this many usual distances from its median is put on a log-like scale."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Warp:
    """`asinh((x - pivot) / knee)` for the columns whose knee is above 0."""

    pivot: Array
    knee: Array

    def applied(self, x: Array) -> Array:
        xp = namespace(x)
        pivot, knee = (xp.asarray(part, x.dtype) for part in (self.pivot, self.knee))
        return xp.where(knee > 0, xp.arcsinh((x - pivot) / xp.where(knee > 0, knee, 1)), x)

    def undone(self, x: jax.Array) -> jax.Array:
        warped = self.knee > 0
        return jnp.where(warped, jnp.sinh(jnp.where(warped, x, 0)) * self.knee + self.pivot, x)


def _warp_of(x: Array) -> Warp:
    xp, low, high = namespace(x), x.min(axis=0, keepdims=True), x.max(axis=0, keepdims=True)
    x = x[np.linspace(0, len(x) - 1, min(len(x), _SAMPLE)).astype(np.int32)]
    middle = xp.median(x, axis=0, keepdims=True)

    def distance(pivot: Array, share: float) -> Array:
        """A quantile of each column's distances from the pivot that are not 0."""
        gaps = xp.sort(abs(x - pivot), axis=0)
        apart = (gaps > 0).sum(axis=0, keepdims=True)
        index = len(x) - 1 - ((1 - share) * xp.maximum(apart - 1, 0).astype(float)).astype(int)
        return xp.take_along_axis(gaps, index, axis=0)

    below, above = (
        gap > _LONG_TAIL * distance(middle, 0.5) for gap in (middle - low, high - middle)
    )
    pivot = xp.where(below == above, middle, xp.where(above, low, high))
    knee = xp.where(below | above, distance(pivot, 0.1), 0)
    return Warp(pivot.astype(default_float()), knee.astype(default_float()))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Units:
    """The networks see `(warp(x) - centre) / scale`. Each array has the shape of a batch of one."""

    warp: Warp
    centre: jax.Array
    scale: jax.Array
    ends: tuple[jax.Array, jax.Array]
    walls: tuple[jax.Array, jax.Array]
    """The scaled ends at which examples pile up, as black pixels do, and infinity at others."""
    whole: jax.Array
    dtype: str = dataclasses.field(metadata={"static": True})

    def scaled(self, x: Array) -> Array:
        xp = namespace(x)
        x, centre, scale = (xp.asarray(each, float) for each in (x, self.centre, self.scale))
        x = self.warp.applied(x) if x.ndim == 2 else x
        return ((x - centre) / scale).astype(self.centre.dtype)

    def clipped(self, scaled: jax.Array) -> jax.Array:
        """A clip can hit a wall exactly. At any other end it would only cut off the gradient."""
        return jnp.clip(scaled.astype(self.scale.dtype), *self.walls)

    def restored(self, scaled: jax.Array) -> jax.Array:
        x = self.warp.undone(scaled.astype(self.scale.dtype) * self.scale + self.centre)
        x = jnp.clip(x, *self.ends)
        return jnp.where(self.whole, jnp.round(x), x).astype(self.dtype)


def units_of(x: Array) -> Units:
    """An image's range becomes [-1, 1]. A table's columns are standardised one by one."""
    narrow = not is_float(x) and x.dtype.itemsize <= 2
    dtype, xp = x.dtype if narrow else default_float(), namespace(x)
    over: dict[str, Any] = {"axis": 0 if x.ndim == 2 else None, "keepdims": True}
    given = xp.asarray(x, float) if x.ndim == 2 else x
    warp = _warp_of(given) if x.ndim == 2 else Warp(*np.zeros((2, *[1] * x.ndim), default_float()))
    x = warp.applied(given) if x.ndim == 2 else given
    ends = x.min(**over), x.max(**over)
    low, high = (xp.asarray(end, float) for end in ends)
    centre, scale = low / 2 + high / 2, high / 2 - low / 2
    if x.ndim == 2:
        unit = (x - centre) / xp.where(scale > 0, scale, 1)
        centre = centre + scale * unit.mean(**over)
        scale = scale * xp.maximum(unit.std(**over), 2 / _FURTHEST)
    centre = xp.asarray(centre.astype(default_float()), float)
    scale = xp.where(scale > 0, scale, 1)

    def wall(end: Array, otherwise: float) -> jax.Array:
        piled = (x == end).sum(**over) > max(1, int(_PILE * (x.size // end.size)))
        return jnp.asarray(xp.where(piled, (end.astype(float) - centre) / scale, otherwise), float)

    least, most = (xp.asarray(end, float) for end in (given.min(**over), given.max(**over)))
    rounded = xp.round(given) if is_float(given) else given
    return Units(
        warp=jax.tree.map(jnp.asarray, warp),
        centre=jnp.asarray(centre, float),
        scale=jnp.asarray(scale, float),
        ends=(jnp.asarray(narrow_upwards(least)), -jnp.asarray(narrow_upwards(-most))),
        walls=(wall(ends[0], -np.inf), wall(ends[1], np.inf)),
        whole=jnp.asarray((given == rounded).all(**over)),
        dtype=dtype.name,
    )
