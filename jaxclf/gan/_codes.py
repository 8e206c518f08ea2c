"""Drawing one of a generator's codes with the noise that it is given."""

import chex
import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr


def pick(noise: jax.Array, count: chex.Numeric) -> jax.Array:
    """A uniform index below `count` for each standard normal number."""
    return jnp.minimum((ndtr(noise) * jnp.asarray(count, noise.dtype)).astype(jnp.int32), count - 1)
