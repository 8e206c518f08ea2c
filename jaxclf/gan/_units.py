"""Between the data's own units and the networks'."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core import (
    Array,
    ArrayLike,
    as_array,
    is_float,
    is_traced,
    namespace,
    narrow_upwards,
    require,
    require_finite,
)

_PILE = 0.02
"""The share of the examples at an end of their range that shows it to be a wall."""
_FURTHEST = 8
"""No example lies more than about this far from 0, once it is scaled."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Units:
    """The networks see `(x - centre) / scale`. Each array has the shape of a batch of one."""

    centre: jax.Array
    scale: jax.Array
    ends: tuple[jax.Array, jax.Array]
    walls: tuple[jax.Array, jax.Array]
    """The scaled ends at which examples pile up, as black pixels do, and infinity at others."""
    whole: jax.Array
    dtype: str = dataclasses.field(metadata={"static": True})

    def scaled(self, x: Array) -> jax.Array:
        xp = jnp if is_traced(self) else namespace(x)  # NumPy subtracts before it drops digits.
        centre, scale = xp.asarray(self.centre, float), xp.asarray(self.scale, float)
        return jnp.asarray((xp.asarray(x, float) - centre) / scale, self.centre.dtype)

    def clipped(self, scaled: jax.Array) -> jax.Array:
        """A clip can hit a wall exactly. At any other end it would only cut off the gradient."""
        return jnp.clip(scaled.astype(self.scale.dtype), *self.walls)

    def restored(self, scaled: jax.Array) -> jax.Array:
        x = jnp.clip(scaled.astype(self.scale.dtype) * self.scale + self.centre, *self.ends)
        return jnp.where(self.whole, jnp.round(x), x).astype(self.dtype)


def units_of(x: Array) -> Units:
    """An image's range becomes [-1, 1]. A table's columns are standardised one by one."""
    narrow = not is_float(x) and x.dtype.itemsize <= 2
    dtype, xp = x.dtype if narrow else jnp.result_type(float), namespace(x)
    over = {"axis": 0 if x.ndim == 2 else None, "keepdims": True}
    x = xp.asarray(x, float)
    low, high = x.min(**over), x.max(**over)
    centre, scale = low / 2 + high / 2, high / 2 - low / 2
    if x.ndim == 2:
        unit = (x - centre) / xp.where(scale > 0, scale, 1)
        centre = centre + scale * unit.mean(**over)
        scale = scale * xp.maximum(unit.std(**over), 2 / _FURTHEST)
    centre = xp.asarray(centre.astype(jnp.result_type(float)), float)
    scale = xp.where(scale > 0, scale, 1)

    def wall(end: Array, otherwise: float) -> jax.Array:
        piled = (x == end).sum(**over) > max(1, _PILE * (x.size // end.size))
        return jnp.asarray(xp.where(piled, (end - centre) / scale, otherwise), float)

    return Units(
        centre=jnp.asarray(centre, float),
        scale=jnp.asarray(scale, float),
        ends=(jnp.asarray(narrow_upwards(low)), -jnp.asarray(narrow_upwards(-high))),
        walls=(wall(low, -np.inf), wall(high, np.inf)),
        whole=jnp.asarray((x == xp.round(x)).all(**over)),
        dtype=dtype.name,
    )


def read_examples(
    name: str, x: ArrayLike, shape: tuple[int, ...] | None = None, *, fewest: int = 2
) -> tuple[Array, Any]:
    """Finite examples `(n, *shape)`, and whether they are valid. A vector is one column."""
    x = as_array(name, x)
    x = x[:, None] if x.ndim == 1 else x
    if not x.ndim or len(x) < fewest or not x.size:
        raise ValueError(f"`{name}` must hold {fewest} or more examples, but has shape {x.shape}.")
    if shape not in (None, x.shape[1:]):
        raise ValueError(
            f"`{name}` must hold examples of shape {shape}, but has shape {x.shape}. "
            "Examples go on the first axis, and an image's channels on the last."
        )
    valid = require_finite(x.reshape(len(x), -1), name=name)
    if x.dtype == np.float64:
        limit = float(jnp.finfo(jnp.result_type(float)).max) / 4
        message = f"`{name}` holds values beyond {limit:.1e}. Rescale it."
        valid &= require((x.max() < limit) & (x.min() > -limit), message)
    return x, valid
