"""Reading real or generated examples, and their classes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import default_float, fetch, is_traced, namespace, to_device
from jaxclf._core.base import Array, PerRow, Stacked
from jaxclf._core.frames import as_frame
from jaxclf._core.inputs import (
    as_array,
    refuse_wide_integers,
    require,
    require_finite,
    require_rows,
)
from jaxclf.gan._classes import class_counts
from jaxclf.gan._tables import Schema, TableUnits
from jaxclf.gan._units import Units


def read_examples(
    name: str, x: Stacked, shape: tuple[int, ...] | None = None, *, fewest: int = 2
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
    refuse_wide_integers(name, x)
    valid = require_finite(x.reshape(len(x), -1), name=name)
    if x.dtype == np.float64:
        limit = float(jnp.finfo(default_float()).max) / 4
        message = f"`{name}` holds values beyond {limit:.1e}. Rescale it."
        valid &= require((x.max() < limit) & (x.min() > -limit), message)
    return x, valid


def read_real(
    name: str, x: Any, shape: tuple[int, ...], schema: Schema | None, *, fewest: int = 2
) -> tuple[Array, Any]:
    """Examples for a GAN to learn from."""
    if schema is None:
        advice = "For a frame with categories or gaps, make the GAN with `init_gan(like=frame)`."
        x = x if as_frame(x) is None else as_array(name, x, advice=advice)
        return read_examples(name, x, shape, fewest=fewest)
    if len(rows := schema.read(name, x)) < fewest:
        raise ValueError(f"`{name}` must hold {fewest} or more examples, but has {len(rows)}.")
    return rows, True


def scale_examples(x: Array, units: Units | TableUnits) -> jax.Array:
    """Host data is scaled in NumPy, which subtracts before it drops digits."""
    if is_traced(units) or namespace(x) is jnp:
        return _scaled(units, jnp.asarray(x, float))
    # Scaled all at once in float64, bytes would briefly take 24 times their memory.
    parts = np.array_split(x, min(len(x), 1 + x.size // 2**20))
    return to_device(np.concatenate([units.scaled(part) for part in parts]))


@jax.jit
def _scaled(units: Units | TableUnits, x: jax.Array) -> jax.Array:
    return jnp.asarray(units.scaled(x))


def read_classes(labels: PerRow | int | None, classes: int | None, count: int) -> tuple[Any, Any]:
    """`(count,)` int32 labels, or None for a GAN without classes; and whether they are valid."""
    if labels is None and classes is None:
        return None, True
    if classes is None:
        raise ValueError("`labels` needs a conditional GAN. Make one with `init_gan(classes=)`.")
    advice = f"This GAN's classes are the whole numbers from 0 to {classes - 1}."
    if labels is None:
        raise ValueError(f"A conditional GAN needs `labels=`. {advice}")
    given = as_array("labels", labels, advice=advice).astype(float)
    if given.shape not in ((), (count,)):
        raise ValueError(f"`labels` must be one class or have shape ({count},), not {given.shape}.")
    xp = namespace(given)
    given = xp.broadcast_to(given, (count,))
    ok = (given >= 0) & (given < classes) & (given == xp.floor(given))
    valid = require_rows("labels", given, ok, None, advice)
    return to_device(xp.where(ok, given, 0).astype(np.int32)), valid


def require_every_class(labels: Any, classes: int | None) -> Any:
    if classes is None:
        return True
    seen = class_counts(fetch(labels), classes) > 0
    return require(
        seen.all(),
        lambda: f"`labels` has no example of class {np.argmin(seen)}, so it cannot be learnt.",
    )
