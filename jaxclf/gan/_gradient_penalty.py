"""How steep a discriminator is at each example, which is what the gradient penalties charge for."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxclf.gan._classes import of_class
from jaxclf.gan._images import ImageDiscriminator


def scores_and_gradient_norms(
    discriminator: Callable, x: jax.Array, chosen: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """Each example's score, and the squared norm of its gradient over all of the example's axes."""
    find = _between_kinks if isinstance(discriminator, ImageDiscriminator) else _scores_and_slopes
    scores, slopes = find(discriminator, x, chosen)
    return scores, jnp.sum(slopes.reshape(len(x), -1) ** 2, axis=1)


def _scores_and_slopes(
    discriminator: Callable, x: jax.Array, chosen: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    scores, pull_back = jax.vjp(lambda x: of_class(discriminator(x), chosen), x)
    return scores, pull_back(jnp.ones_like(scores))[0]


def _forward(discriminator: ImageDiscriminator, x: jax.Array, chosen: jax.Array | None) -> tuple:
    scores, slopes = _scores_and_slopes(discriminator, x, chosen)
    return (scores, slopes), (discriminator, x, slopes, chosen)


def _backward(saved: tuple, pulls: tuple) -> tuple:
    """A piecewise linear network's score is its derivative along the example itself.

    So both pulls make one directional derivative: four passes in all, where autodiff takes six.
    """
    (discriminator, x, slopes, chosen), (on_scores, on_slopes) = saved, pulls
    per_pixel = jnp.expand_dims(on_scores, range(1, x.ndim)).astype(x.dtype)
    at, along = (x, jnp.ones_like(on_scores)), (per_pixel * x + on_slopes, on_scores)

    def derivative(network: ImageDiscriminator) -> jax.Array:
        return of_class(jax.jvp(network.homogeneous, at, along)[1], chosen).sum()

    return jax.grad(derivative)(discriminator), per_pixel * slopes, None


_between_kinks = jax.custom_vjp(_scores_and_slopes)
_between_kinks.defvjp(_forward, _backward)
