"""What a generator is told besides noise: a class, and which of its codes to take.

The discriminator has a score for each class.
"""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr

from jaxclf._core.backend import bincount, default_float, namespace
from jaxclf._core.base import Array


def class_counts(labels: Array, classes: int) -> Array:
    return bincount(labels, namespace(labels).ones(len(labels), bool), classes).astype(np.int32)


def one_hot(labels: jax.Array | None, classes: int | None) -> jax.Array | None:
    if labels is None or classes is None:
        return None
    return jax.nn.one_hot(labels, classes, dtype=default_float())


def with_class(noise: jax.Array, chosen: jax.Array | None) -> jax.Array:
    """What the generator takes."""
    return noise if chosen is None else jnp.concatenate([noise, chosen.astype(noise.dtype)], axis=1)


def of_class(scores: jax.Array, chosen: jax.Array | None) -> jax.Array:
    """Each example's own score, from what the discriminator gives."""
    return scores if chosen is None else (scores * chosen.astype(scores.dtype)).sum(axis=1)


def pick(noise: jax.Array, count: chex.Numeric) -> jax.Array:
    """A uniform index below `count` for each standard normal number."""
    return jnp.minimum((ndtr(noise) * jnp.asarray(count, noise.dtype)).astype(jnp.int32), count - 1)
