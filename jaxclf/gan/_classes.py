"""Conditioning on a class. The generator is told it, and the discriminator has a score for each."""

import jax
import jax.numpy as jnp
import numpy as np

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
