"""Runs on images. `model` is that of a saved run, whose generator may have no encoder."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial

from jaxclf import gan

KEY = jax.random.key(0)
IMAGES = np.uint8(np.arange(24 * 64).reshape(24, 8, 8) ** 2 % 251)
BY_RANK = optax.multi_transform(
    {"weights": optax.adam(0.01), "biases": optax.sgd(0.1)},
    lambda network: jax.tree.map(lambda leaf: "weights" if leaf.ndim > 1 else "biases", network),
)


def squashed(generator, noise):
    return jnp.tanh(generator(noise))


def start(width=2, **networks):
    return gan.init_gan(KEY, shape=(8, 8), latent=8, width=width, **networks)


def play(model, state, **options):
    return gan.train_gan(KEY, model, IMAGES, steps=2, batch_size=4, state=state, **options)


def plain(state=None, model=None, width=2):
    return play(model or start(width), state)


def wrapped(state=None, model=None, width=2, **options):
    own = Partial(squashed, start(width).generator)
    return play(model or start(width, generator=own), state, **options)


RUNS = {"image_run": plain, "image_run_customised": partial(wrapped, generator_optimizer=BY_RANK)}
