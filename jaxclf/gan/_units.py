"""Between the units of images, or of any examples but a table's rows, and the networks'."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import default_float, is_float, namespace, narrow_upwards
from jaxclf._core.base import Array

_PILE = 0.02
"""The share of the pixels at an end of their range that shows it to be a wall."""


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


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Units:
    """The networks see `(x - centre) / scale`. Each array has the shape of a batch of one."""

    warp: Warp | None = None
    """Only in files of the first two releases, which scaled tables by these units too."""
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
        x = x if self.warp is None else self.warp.applied(x)
        return ((x - centre) / scale).astype(self.centre.dtype)

    def clipped(self, scaled: jax.Array) -> jax.Array:
        """A clip can hit a wall exactly. At any other end it would only cut off the gradient."""
        return jnp.clip(scaled.astype(self.scale.dtype), *self.walls)

    def restored(self, scaled: jax.Array) -> jax.Array:
        x = scaled.astype(self.scale.dtype) * self.scale + self.centre
        x = jnp.clip(x if self.warp is None else self.warp.undone(x), *self.ends)
        return jnp.where(self.whole, jnp.round(x), x)


def sample_dtype(x: Array) -> str:
    return (x.dtype if not is_float(x) and x.dtype.itemsize <= 2 else default_float()).name


def units_of(x: Array) -> Units:
    """The examples' range becomes [-1, 1]."""
    xp, ends = namespace(x), (x.min(keepdims=True), x.max(keepdims=True))
    low, high = (xp.asarray(end, float) for end in ends)
    centre = xp.asarray((low / 2 + high / 2).astype(default_float()), float)
    scale = xp.where(high > low, high / 2 - low / 2, 1)

    def wall(end: Array, otherwise: float) -> jax.Array:
        piled = (x == end).sum(keepdims=True) > max(1, int(_PILE * x.size))
        return jnp.asarray(xp.where(piled, (end.astype(float) - centre) / scale, otherwise), float)

    return Units(
        centre=jnp.asarray(centre, float),
        scale=jnp.asarray(scale, float),
        ends=(jnp.asarray(narrow_upwards(low)), -jnp.asarray(narrow_upwards(-high))),
        walls=(wall(ends[0], -np.inf), wall(ends[1], np.inf)),
        whole=jnp.asarray((x == (xp.round(x) if is_float(x) else x)).all(keepdims=True)),
        dtype=sample_dtype(x),
    )
