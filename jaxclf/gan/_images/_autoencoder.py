"""The generator of images. It decodes codes that are like those of the training images.

A few hundred images are too few for the game alone to teach their structure, so the generator also
learns to reconstruct them, as in Larsen et al. (2016), "Autoencoding beyond pixels using a learned
similarity metric".
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, TypeGuard

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.inputs import check_count
from jaxclf.gan._classes import one_hot, pick
from jaxclf.gan._images._convolutions import ImageGenerator, init_generator, leaky
from jaxclf.gan._images._prior import FEWEST_IMAGES, Prior, fit_prior
from jaxclf.scorers import MLP, init_mlp

LEAST_SPREAD = 0.25
"""The noise on a code that is to be reconstructed. It makes nearby codes give similar images."""
_SAMPLING_SPREAD = 0.85
"""The prior's codes lie between the training images' already, so they need less of the noise."""
_LEAST_LATENT, _MOST_LATENT = 8, 512
_FIRST_GREYS = 0.3, -0.3, 0.3, -0.3, 0.0
"""The palette's start: for each map, and then for the background."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Decoder:
    """From a code come four maps of an image's structure, and a colour for each."""

    stem: MLP
    convolutions: ImageGenerator
    palette: MLP
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    def __call__(self, codes: jax.Array) -> jax.Array:
        n, hidden = len(codes), leaky(self.stem(codes))
        maps = self.convolutions(hidden).reshape(n, math.prod(self.shape[:2]), -1)
        palette = self.palette(hidden).reshape(n, len(_FIRST_GREYS), -1)
        return (maps @ palette[:, :-1] + palette[:, -1:]).reshape(n, *self.shape)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Autoencoder:
    """`spread` times noise is added to a code: a real image's in the game, else the `prior`'s."""

    encoder: MLP
    decoder: Decoder
    spread: jax.Array
    prior: Prior | None = None
    """None until it is trained, on so many images that their moments do not give them away."""
    codes: jax.Array | None = None
    """Only in files of the second release: each training image's, in the order of the classes."""
    counts: jax.Array | None = None
    """How many of those each class has."""
    latent: int = dataclasses.field(metadata={"static": True})

    def __call__(self, noise: jax.Array) -> jax.Array:
        return self.decode(self.code(noise))

    def code(self, noise: jax.Array) -> jax.Array:
        """The first number is needed only to pick among saved `codes`."""
        _, own, chosen = jnp.split(noise, [1, self.latent], axis=1)
        labels = chosen.argmax(axis=1) if chosen.shape[1] else jnp.zeros(len(noise), np.int32)
        if self.codes is None:
            if self.prior is not None:
                own = self.prior.codes(own, labels, _SAMPLING_SPREAD * self.spread)
            return jnp.concatenate([own.astype(chosen.dtype), chosen], axis=1)
        if self.counts is None:
            index = pick(noise[:, 0], len(self.codes))
        else:
            firsts = self.counts.cumsum() - self.counts
            index = firsts[labels] + pick(noise[:, 0], self.counts[labels])
        return self._with_noise(self.codes[index], noise, self.spread)

    def decode(self, codes: jax.Array) -> jax.Array:
        codes, chosen = jnp.split(codes, [self.latent - 1], axis=1)
        return self.decoder(jnp.concatenate([_normalised(codes), chosen], axis=1))

    def encode(self, images: jax.Array) -> jax.Array:
        """Structure is read apart from colour and contrast, so a dark image's counts as much."""
        pixels = images.reshape(len(images), math.prod(images.shape[1:3]), -1)
        colour = pixels.mean(axis=1, keepdims=True)
        structure = (pixels - colour).reshape(len(images), -1)
        contrast = jnp.sqrt(jnp.mean(structure**2, axis=1, keepdims=True) + 1e-4)
        structure *= 4 / structure.shape[1] ** 0.5 / contrast
        features = jnp.concatenate([structure, colour[:, 0], jnp.log(contrast) / 2 + 1], axis=1)
        return _normalised(self.encoder(features))

    def varied_codes(self, images: jax.Array, noise: jax.Array) -> jax.Array:
        """The codes of these images, with noise added."""
        return self._with_noise(self.encode(images), noise, self.spread)

    def reconstruction_loss(self, images: jax.Array, noise: jax.Array, walls: tuple) -> jax.Array:
        """The mean absolute error of the pixels, and of the differences between neighbours."""
        codes = self._with_noise(self.encode(images), noise, LEAST_SPREAD)
        errors = self.decode(codes).astype(images.dtype) - images
        clipped_away = jnp.where(errors < 0, images <= walls[0], images >= walls[1])
        errors = jnp.where(clipped_away, 0, errors)
        down, across = (jnp.abs(jnp.diff(errors, axis=axis)).mean() for axis in (1, 2))
        return jnp.abs(errors).mean() + (down + across) / 2

    def _with_noise(self, codes: jax.Array, noise: jax.Array, spread: chex.Numeric) -> jax.Array:
        """The class, if any, follows the code as it followed the noise."""
        _, own, chosen = jnp.split(noise.astype(self.spread.dtype), [1, self.latent], axis=1)
        return jnp.concatenate([codes + spread * own, chosen], axis=1)


@jax.jit(static_argnums=3)
def with_prior(
    generator: Autoencoder, x: jax.Array, labels: jax.Array | None, classes: int | None
) -> Autoencoder:
    if len(x) < FEWEST_IMAGES:
        return generator
    prior = fit_prior(generator.encode(x), one_hot(labels, classes))
    return dataclasses.replace(generator, prior=prior)


def without_prior(generator: Autoencoder) -> Autoencoder:
    return dataclasses.replace(generator, prior=None, codes=None, counts=None)


def is_autoencoder(network: Any) -> TypeGuard[Autoencoder]:
    return isinstance(network, Autoencoder)


def _normalised(codes: jax.Array) -> jax.Array:
    return codes * jax.lax.rsqrt(jnp.mean(codes**2, axis=1, keepdims=True) + 1e-12)


def init_autoencoder(
    keys: Sequence[chex.PRNGKey],
    shape: tuple[int, ...],
    latent: int,
    width: int,
    classes: int | None,
) -> Autoencoder:
    if latent < _LEAST_LATENT:
        raise ValueError(
            f"`latent` must be {_LEAST_LATENT} or more for images, not {latent}: shorter codes "
            "cannot tell them apart. Leave it out, and use `walk` to move between "
            "samples; or pass a `generator` of your own."
        )
    check_count("latent", latent, most=_MOST_LATENT)
    for_stem, for_maps, for_palette, for_encoder = keys
    size, hidden = latent - 1, 16 * width
    pixels, channels = math.prod(shape[:2]), math.prod(shape[2:])

    def dense(key: chex.PRNGKey, inputs: int, outputs: int, gain: float) -> MLP:
        layer = init_mlp(key, inputs=inputs, hidden=(), outputs=outputs)
        return dataclasses.replace(layer, weights=(gain * layer.weights[0],))

    greys = jnp.asarray(np.repeat(_FIRST_GREYS, channels), float)
    decoder = Decoder(
        stem=dense(for_stem, size + (classes or 0), hidden, 1.4),
        convolutions=init_generator(for_maps, (*shape[:2], len(_FIRST_GREYS) - 1), hidden, width),
        palette=dataclasses.replace(dense(for_palette, hidden, len(greys), 0.1), biases=(greys,)),
        shape=shape,
    )
    return Autoencoder(
        encoder=dense(for_encoder, (pixels + 1) * channels + 1, size, 1.0),
        decoder=decoder,
        spread=jnp.asarray(LEAST_SPREAD, float),
        latent=latent,
    )
