"""How much noise a code is given: enough that samples are not copies, and no more."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import dot
from jaxclf.gan._images._autoencoder import LEAST_SPREAD

_MOST_IMAGES, _PROBES = 2048, 8
_RATE, _MOST_SPREAD = 0.01, 3.0
_DUPLICATE = 0.03
"""Two images are one if their distance is below this share of their distances from the mean."""


class Reference(NamedTuple):
    """Training images, and their mean distance to the nearest other one that is no duplicate."""

    rows: jax.Array
    squared_norms: jax.Array
    usual: jax.Array


@jax.jit
def reference_of(x: jax.Array) -> Reference:
    count = min(len(x), _MOST_IMAGES)
    rows = x[np.linspace(0, len(x) - 1, count).astype(np.int32)].reshape(count, -1)
    centred = rows - rows.mean(axis=0, keepdims=True)
    norms = jnp.sum(centred**2, axis=1)
    sums = norms[:, None] + norms[None]
    squares = sums - 2 * dot(centred, centred.T)
    nearest = jnp.where(squares > _DUPLICATE**2 * sums, squares, jnp.inf).min(axis=1)
    return Reference(rows, jnp.sum(rows**2, axis=1), jnp.sqrt(nearest).mean())


def next_spread(
    spread: jax.Array, fake: jax.Array, sources: jax.Array, reference: Reference
) -> jax.Array:
    """It grows while samples lie nearer to training images than those do to each other."""
    fake, sources = (each[:_PROBES].reshape(-1, each[0].size) for each in (fake, sources))
    to_rows = reference.squared_norms[:, None] - 2 * dot(reference.rows, fake.T)
    squares = jnp.sum(fake**2, axis=1) + to_rows.min(axis=0)
    # The image that a sample came from may not be among the reference's rows.
    squares = jnp.clip(squares, 0, jnp.sum((fake - sources) ** 2, axis=1))
    shortfall = 1 - jnp.sqrt(squares).mean() / reference.usual
    return jnp.clip(
        spread * jnp.exp(_RATE * shortfall).astype(spread.dtype), LEAST_SPREAD, _MOST_SPREAD
    )
