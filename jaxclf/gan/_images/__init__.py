"""The networks for images, and what their training adds to the game."""

from jaxclf.gan._images._autoencoder import (
    Autoencoder,
    Decoder,
    init_autoencoder,
    is_autoencoder,
    with_prior,
    without_prior,
)
from jaxclf.gan._images._convolutions import (
    ImageDiscriminator,
    ImageGenerator,
    check_image,
    init_discriminator,
    is_image,
)
from jaxclf.gan._images._prior import Prior
from jaxclf.gan._images._spread import Reference, next_spread, reference_of

__all__ = [
    "Autoencoder",
    "Decoder",
    "ImageDiscriminator",
    "ImageGenerator",
    "Prior",
    "Reference",
    "check_image",
    "init_autoencoder",
    "init_discriminator",
    "is_autoencoder",
    "is_image",
    "next_spread",
    "reference_of",
    "with_prior",
    "without_prior",
]
