"""A generator with its discriminator."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Real

from jaxclf._core.backend import default_float, on_mesh
from jaxclf._core.base import PerRow
from jaxclf._core.inputs import check_count, check_key, nan_unless
from jaxclf._core.loop import check_network, most_rows
from jaxclf.gan import _images, _vectors
from jaxclf.gan._classes import one_hot, with_class
from jaxclf.gan._examples import read_classes
from jaxclf.gan._units import Units

_MOST_NUMBERS, _MOST_LATENT = 2**26, 2**13


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class GAN:
    """A generative adversarial network: two networks, and the scaling of their training data.

    Attributes:
        generator: maps noise `(n, latent)` to scaled examples `(n, *shape)`. For images, and
            tables of up to 8 columns, the first number picks a learned code, so examples jump as it
            changes. `walk` moves smoothly.
        discriminator: maps scaled examples to scores `(n,)`, high for real ones.
        units: set by `train_gan`. Its contents are private.
        shape: the shape of one example.
        latent: how many standard normal numbers the generator is given for an example.
        classes: how many a conditional GAN has, or None. Its generator takes a one-hot class after
            the noise, and its discriminator gives `(n, classes)` scores.

    >>> import jax
    >>> from jaxclf.gan import init_gan
    >>> gan = init_gan(jax.random.key(0), shape=(2,))
    >>> print(gan.shape, gan.latent, gan.classes)
    (2,) 4 None
    """

    generator: Any
    discriminator: Any
    units: Units | None = None
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    latent: int = dataclasses.field(metadata={"static": True})
    classes: int | None = dataclasses.field(default=None, metadata={"static": True})

    @on_mesh
    def sample(
        self, key: chex.PRNGKey, n: int, *, labels: PerRow | int | None = None
    ) -> Real[jax.Array, " n *shape"]:
        """Generate examples from noise, in the training data's units and within its range.

        Training data of whole numbers gives whole numbers. Integers of up to 16 bits keep their
        dtype, and all else comes back as floats.

        Args:
            key: a JAX random key.
            n: how many examples. It sets a shape, so it cannot be traced.
            labels: for a conditional GAN, one class or `(n,)` classes, from 0. For any other, None.

        Returns:
            Shape `(n, *shape)`.

        Raises:
            ValueError: if `key` or `n` is invalid, or `labels` is missing, unwanted or out of
                range. Under `jit`, a class out of range gives NaN in float samples instead.

        >>> import jax
        >>> from jaxclf.gan import init_gan
        >>> init_gan(jax.random.key(0), shape=(2,)).sample(jax.random.key(1), 5).shape
        (5, 2)
        """
        check_key(key)
        n = check_count("n", n, most=most_examples(self))
        return _sample(self, key, n, *read_classes(labels, self.classes, n))

    @on_mesh
    def walk(
        self, key: chex.PRNGKey, n: int, *, labels: PerRow | int | None = None
    ) -> Real[jax.Array, " n *shape"]:
        """Generate examples that change step by step from one random sample into another.

        The ends are the two examples of `sample(key, 2)`. Between them the noise moves along a
        straight line, and so does the learned code that it picks, if any.

        Args:
            key: a JAX random key.
            n: how many examples, 2 or more. It sets a shape, so it cannot be traced.
            labels: for a conditional GAN, one class, or the two ends' classes. For any other, None.

        Returns:
            Shape `(n, *shape)`, in the units and dtype that `sample` gives.

        Raises:
            ValueError: as `sample` does.

        >>> import jax
        >>> from jaxclf.gan import init_gan
        >>> init_gan(jax.random.key(0), shape=(2,)).walk(jax.random.key(1), 5).shape
        (5, 2)
        """
        check_key(key)
        n = check_count("n", n, least=2, most=most_examples(self))
        return _walk(self, key, n, *read_classes(labels, self.classes, 2))


@functools.partial(jax.jit, static_argnums=2)
def _sample(gan: GAN, key: chex.PRNGKey, n: int, labels: jax.Array | None, valid: Any) -> jax.Array:
    return _restored(gan, gan.generator(_noise(gan, key, n, labels)), valid)


@functools.partial(jax.jit, static_argnums=2)
def _walk(gan: GAN, key: chex.PRNGKey, n: int, labels: jax.Array | None, valid: Any) -> jax.Array:
    ends, decode = _noise(gan, key, 2, labels), gan.generator
    if isinstance(decode, _images.Autoencoder | _vectors.CodedGenerator):
        ends, decode = decode.code(ends), decode.decode
    return _restored(gan, decode(jnp.linspace(ends[0], ends[1], n)), valid)


def _noise(gan: GAN, key: chex.PRNGKey, n: int, labels: jax.Array | None) -> jax.Array:
    return with_class(jax.random.normal(key, (n, gan.latent)), one_hot(labels, gan.classes))


def _restored(gan: GAN, scaled: jax.Array, valid: Any) -> jax.Array:
    scaled = scaled if gan.classes is None else nan_unless(scaled, valid)
    return scaled if gan.units is None else gan.units.restored(scaled)


def init_gan(
    key: chex.PRNGKey,
    *,
    shape: int | Sequence[int],
    latent: int | None = None,
    width: int | None = None,
    classes: int | None = None,
    generator: Any = None,
    discriminator: Any = None,
) -> GAN:
    """An untrained GAN: MLPs for vectors, and convolutional networks for images.

    The generator of images is an autoencoder. Once trained it holds a code for each training image,
    and decodes a random one with noise added, so its samples are variations on those images.

    Args:
        key: a JAX random key.
        shape: that of one example: `(columns,)`, `(height, width)` or `(height, width, channels)`,
            with sides from 8 to 64 and at most 4 channels. With two networks of your own, any.
        latent: how many standard normal numbers the generator is given for an example. The
            default is 32, or `d + 2` for a table of `d <= 8` columns. The built-in generator of
            images needs 8 or more.
        width: an MLP's hidden units, by default 64 in three layers up to 8 columns and 128 in two
            beyond; or the channels next to the image, by default 16, which double at each halving.
        classes: how many, for a conditional GAN, which is trained and sampled with `labels=`. None
            makes an unconditional one.
        generator: your own callable pytree, `(n, latent) -> (n, *shape)`. With `classes` it takes
            `(n, latent + classes)`, which ends in the one-hot class. None builds one.
        discriminator: your own, `(n, *shape) -> (n,)`, or `(n, classes)` with a score for each
            class. It must score each example on its own. None builds one.

    Returns:
        A `GAN`, for `train_gan`.

    Raises:
        ValueError: if `key` is invalid, a size is invalid or too large, the built-in networks
            cannot take `shape`, or a network of your own gives the wrong shape.

    >>> import jax
    >>> from jaxclf.gan import init_gan
    >>> init_gan(jax.random.key(0), shape=(28, 28)).sample(jax.random.key(1), 5).shape
    (5, 28, 28)
    """
    check_key(key)
    sides = shape if isinstance(shape, Sequence) else [shape]
    shape = ()
    for side in sides:
        shape += (check_count("shape", side, most=_MOST_NUMBERS // math.prod(shape)),)
    few = len(shape) == 1 and shape[0] <= _vectors.FEW_COLUMNS
    latent = (shape[0] + 2 if few else 32) if latent is None else latent
    latent = check_count("latent", latent, most=_MOST_LATENT)
    width = None if width is None else check_count("width", width)
    classes = None if classes is None else check_count("classes", classes, least=2, most=10_000)
    if generator is None or discriminator is None:
        if len(shape) == 1:
            ours = _vectors.init_networks(key, shape[0], latent, width, classes)
            generator = ours[0] if generator is None else generator
            discriminator = ours[1] if discriminator is None else discriminator
        else:
            _images.check_image(shape, width)
            *keys, last = jax.random.split(key, 5)
            if generator is None:
                generator = _images.init_autoencoder(keys, shape, latent, width or 16, classes)
            if discriminator is None:
                discriminator = _images.init_discriminator(last, shape, width or 16, classes)
    gan = GAN(
        generator=generator,
        discriminator=discriminator,
        shape=shape,
        latent=latent,
        classes=classes,
    )
    check_networks(gan)
    return gan


def most_examples(gan: GAN) -> int:
    """The limit on how many go through the networks at once. A convolution has 16 maps."""
    cells = math.prod(gan.shape) if len(gan.shape) < 2 else 16 * math.prod(gan.shape[:2])
    return most_rows(max(cells, math.prod(gan.shape)) + gan.latent, gan.discriminator)


def check_networks(gan: GAN) -> None:
    for name, given, wanted in [
        ("generator", (2, gan.latent + (gan.classes or 0)), (2, *gan.shape)),
        ("discriminator", (2, *gan.shape), (2, gan.classes) if gan.classes else (2,)),
    ]:
        check_network(name, network := getattr(gan, name))
        batch = jax.ShapeDtypeStruct(given, default_float())
        if (found := jax.eval_shape(_apply, network, batch).shape) != wanted:
            raise ValueError(f"`{name}` must map shape {given} to {wanted}, but gave {found}.")


def _apply(network: Any, batch: jax.Array) -> jax.Array:
    return network(batch)
