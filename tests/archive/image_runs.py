"""Runs on images, written as a program for the first release would be, which saved them."""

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


def start(**networks):
    return gan.init_gan(KEY, shape=(8, 8), latent=8, width=2, **networks)


def plain(state=None):
    return gan.train_gan(KEY, start(), IMAGES, steps=2, batch_size=4, state=state)


def customised(state=None):
    own, options = Partial(squashed, start().generator), {"generator_optimizer": BY_RANK}
    return gan.train_gan(
        KEY, start(generator=own), IMAGES, steps=2, batch_size=4, state=state, **options
    )


RUNS = {"image_run": plain, "image_run_customised": customised}
