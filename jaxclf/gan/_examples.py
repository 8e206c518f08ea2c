"""Reading real or generated examples."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import default_float
from jaxclf._core.base import Array, Stacked
from jaxclf._core.inputs import as_array, refuse_wide_integers, require, require_finite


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
