"""Conditioning on a class. The generator is told it, and the discriminator has a score for each."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import bincount, default_float, fetch, namespace, to_device
from jaxclf._core.base import Array, PerRow
from jaxclf._core.inputs import as_array, require, require_rows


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


def class_counts(labels: Array, classes: int) -> Array:
    return bincount(labels, namespace(labels).ones(len(labels), bool), classes).astype(np.int32)


def require_every_class(labels: Any, classes: int | None) -> Any:
    if classes is None:
        return True
    seen = class_counts(fetch(labels), classes) > 0
    return require(
        seen.all(),
        lambda: f"`labels` has no example of class {np.argmin(seen)}, so it cannot be learnt.",
    )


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
