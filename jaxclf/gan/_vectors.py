"""MLPs for the rows of a table."""

import dataclasses
from typing import Any

import chex
import jax
import jax.numpy as jnp

from jaxclf._core.backend import fetch, namespace, random_weights, to_device
from jaxclf._core.inputs import check_count
from jaxclf.gan._classes import pick
from jaxclf.gan._tables import TableUnits
from jaxclf.scorers import MLP, init_mlp

FEW_COLUMNS = 8
_CODES = 1024, 8
_FAINT = 0.2


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class CodedGenerator:
    """The first noise picks a learned code, which an MLP takes with the rest of the noise.

    An MLP alone is continuous, so it must leave a trail of samples between any two clusters.
    """

    codes: jax.Array
    network: MLP

    def __call__(self, noise: jax.Array) -> jax.Array:
        return self.decode(self.code(noise))

    def code(self, noise: jax.Array) -> jax.Array:
        picked = self.codes[pick(noise[:, 0], len(self.codes))]
        return jnp.concatenate([_FAINT * noise[:, 1:], picked], axis=1)

    def decode(self, codes: jax.Array) -> jax.Array:
        return self.network(codes)


def suited(generator: Any, units: TableUnits) -> Any:
    """An untrained generator, for a table of these units.

    Codes that start far apart find clusters. In a table of spikes they only make the samples clump,
    so there they start close together.
    """
    if not isinstance(generator, CodedGenerator) or units.marginals is None:
        return generator
    spiky, codes = fetch(units.marginals).spikes.any(), fetch(generator.codes)
    closer = namespace(spiky, codes).where(spiky, codes / 10, codes).astype(codes.dtype)
    return dataclasses.replace(generator, codes=to_device(closer))


def init_networks(
    key: chex.PRNGKey, columns: int, latent: int, width: int | None, classes: int | None
) -> tuple:
    check_count("shape", columns, most=2**18)
    if width is not None:
        check_count("width", width, most=min(2**13, 2**26 // (columns + latent + (classes or 0))))
    keys, few = jax.random.split(key, 4), columns <= FEW_COLUMNS
    hidden = (width or 64,) * 3 if few else (width or 128,) * 2

    def mlp(key: chex.PRNGKey, inputs: int, outputs: int | None) -> MLP:
        return init_mlp(key, inputs=inputs, hidden=hidden, outputs=outputs, activation="leaky_relu")

    discriminator, latent = mlp(keys[0], columns, classes), latent + (classes or 0)
    if not few:
        return mlp(keys[1], latent, columns), discriminator
    # Kinks that all pass through the origin could not tell nearby clusters apart.
    discriminator = dataclasses.replace(
        discriminator,
        weights=(4 * discriminator.weights[0], *discriminator.weights[1:]),
        biases=(random_weights(keys[2], hidden[:1], 2), *discriminator.biases[1:]),
    )
    codes = random_weights(keys[3], _CODES, _FAINT)
    return CodedGenerator(
        codes=codes, network=mlp(keys[1], latent - 1 + _CODES[1], columns)
    ), discriminator
