"""What each part of the GAN for images does: the judges on the tiles, with one part left out."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from experiments import images
from jaxclf.gan import GAN, init_gan, train_gan

LEAST_SPREAD = 0.25
JUDGES = "linear", "forest", "convolutional"


def with_decoder(gan: GAN, **layers: Any) -> GAN:
    decoder = dataclasses.replace(gan.generator.decoder, **layers)
    return dataclasses.replace(gan, generator=dataclasses.replace(gan.generator, decoder=decoder))


def with_methods(gan: GAN, **methods: Any) -> GAN:
    kind = jax.tree_util.register_dataclass(type("Variant", (type(gan.generator),), methods))
    return dataclasses.replace(gan, generator=kind(**vars(gan.generator)))


def ignoring_its_input(layer: Any) -> Partial:
    return Partial(lambda layer, hidden: layer(jnp.zeros_like(hidden)), layer)


def encode_raw_pixels(generator: Any, batch: jax.Array) -> jax.Array:
    pixels = batch.reshape(len(batch), -1)
    unused = len(generator.encoder.weights[0]) - pixels.shape[1]
    codes = generator.encoder(jnp.pad(pixels * 4 / pixels.shape[1] ** 0.5, [(0, 0), (0, unused)]))
    return codes / jnp.sqrt(jnp.mean(codes**2, axis=1, keepdims=True))


def error_of_pixels(generator: Any, batch: jax.Array, noise: jax.Array, walls: tuple) -> jax.Array:
    """Doubled, to weigh about as much as it does with the differences."""
    errors = generator.decode(generator.encode(batch) + LEAST_SPREAD * noise[:, 1:]) - batch
    clipped_away = jnp.where(errors < 0, batch <= walls[0], batch >= walls[1])
    return 2 * jnp.where(clipped_away, 0, jnp.abs(errors)).mean()


WITHOUT = {
    "Nothing": lambda gan: gan,
    "The game": lambda gan: dataclasses.replace(
        gan, discriminator=Partial(lambda batch: jnp.zeros(len(batch)))
    ),
    "Codes and reconstruction": lambda gan: dataclasses.replace(
        gan, generator=gan.generator.decoder, latent=gan.latent - 1
    ),
    "A palette for each image": lambda gan: with_decoder(
        gan, palette=ignoring_its_input(gan.generator.decoder.palette)
    ),
    "Encoding structure apart from colour": lambda gan: with_methods(gan, encode=encode_raw_pixels),
    "The error of differences": lambda gan: with_methods(gan, reconstruction_loss=error_of_pixels),
}


def samples_without(part: str, train: np.ndarray, steps: int) -> dict[str, np.ndarray]:
    keys = jax.random.split(jax.random.key(0), 3)
    start = WITHOUT[part](init_gan(keys[1], shape=train.shape[1:]))
    gans = {part: train_gan(keys[0], start, train, steps=steps).model}
    if part == "Nothing":
        generator = dataclasses.replace(gans[part].generator, spread=jnp.float32(LEAST_SPREAD))
        gans["The tuned noise, in sampling"] = dataclasses.replace(gans[part], generator=generator)
    return {name: np.asarray(gan.sample(keys[2], len(train))) for name, gan in gans.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m experiments.image_parts", description=__doc__)
    parser.add_argument(
        "--data", type=Path, metavar="FOLDER", required=True, help="where the tiles lie"
    )
    parser.add_argument("--steps", type=int, default=images.STEPS["tiles"], help="of each run")
    options = parser.parse_args()
    train, test = images.split(images.load("tiles", options.data))
    samples = {}
    for part in WITHOUT:
        samples |= samples_without(part, train, options.steps)
    images.report(images.Study("tiles, each row without one part", train, test, samples), JUDGES)
