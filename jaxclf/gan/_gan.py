"""A generator with its discriminator."""

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import default_float, fetch, is_traced, on_mesh, searchsorted
from jaxclf._core.base import PerRow
from jaxclf._core.inputs import check_count, check_key, nan_unless
from jaxclf._core.loop import check_network, keyed_by_class, most_rows
from jaxclf.gan import _images, _vectors
from jaxclf.gan._classes import one_hot, with_class
from jaxclf.gan._examples import read_classes
from jaxclf.gan._tables import Schema, TableUnits, schema_of
from jaxclf.gan._units import Units

_MOST_NUMBERS, _MOST_LATENT = 2**26, 2**13
_PROBES, _MOST_PROBED = 2**13, 2**24
"""The rows, and at most the numbers, that tell a generator's quantiles."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class GAN:
    """A generative adversarial network: two networks, and the scaling of their training data.

    It holds nothing for each training example, and its size does not grow with their number.

    Attributes:
        generator: maps noise `(n, latent)` to scaled examples `(n, *shape)`. For tables of up to
            8 columns, the first number picks a learned code, so examples jump as it changes. `walk`
            moves smoothly.
        discriminator: maps scaled examples to scores `(n,)`, high for real ones.
        units: the range of images, or a summary of each column. Its contents are private.
        schema: if it was made `like=` a frame, that frame's names, dtypes and common levels, and
            otherwise None. Its contents are private.
        shape: the shape of one example, as the networks see it.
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
    units: Units | TableUnits | None = None
    schema: Schema | None = dataclasses.field(default=None, metadata={"static": True})
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    latent: int = dataclasses.field(metadata={"static": True})
    classes: int | None = dataclasses.field(default=None, metadata={"static": True})

    @on_mesh
    def sample(self, key: chex.PRNGKey, n: int, *, labels: PerRow | int | None = None) -> Any:
        """Generate examples from noise, in the training data's units and within its range.

        Training data of whole numbers gives whole numbers. Integers of up to 16 bits keep their
        dtype, and all else comes back as float32 unless x64 is on, so a timestamp has seven digits.
        A GAN that was made `like=` a frame gives a frame of that kind, with its columns and dtypes.
        That keeps all digits, and prices keep their decimals, but the decimal types of Polars and
        PyArrow come back as floats.

        A value that many rows of a table share comes back exactly. Its column goes by the rank of
        the generator's output, and so has its distribution however short the run. Samples of images
        have derivatives in the noise and the decoder, and refuse one in the prior of their codes.

        Args:
            key: a JAX random key.
            n: how many examples. It sets a shape, so it cannot be traced.
            labels: for a conditional GAN, one class or `(n,)` classes, from 0. For any other, None.

        Returns:
            An array of shape `(n, *shape)`, or a frame of n rows.

        Raises:
            ValueError: if `key` or `n` is invalid, or `labels` is missing, unwanted or out of
                range, or a frame is asked for under `jit`. There, a class out of range gives NaN in
                float samples instead.

        >>> import jax
        >>> from jaxclf.gan import init_gan
        >>> init_gan(jax.random.key(0), shape=(2,)).sample(jax.random.key(1), 5).shape
        (5, 2)
        """
        check_key(key)
        n = check_count("n", n, most=most_examples(self))
        return _written(self, _sample(self, key, n, *read_classes(labels, self.classes, n)))

    @on_mesh
    def walk(self, key: chex.PRNGKey, n: int, *, labels: PerRow | int | None = None) -> Any:
        """Generate examples that change step by step from one random sample into another.

        The ends are the two examples of `sample(key, 2)`. Between them the noise moves along a
        straight line, and so does the code that the generator makes of it, if any.

        Args:
            key: a JAX random key.
            n: how many examples, 2 or more. It sets a shape, so it cannot be traced.
            labels: for a conditional GAN, one class, or the two ends' classes. For any other, None.

        Returns:
            n examples, in the form that `sample` gives.

        Raises:
            ValueError: as `sample` does.

        >>> import jax
        >>> from jaxclf.gan import init_gan
        >>> init_gan(jax.random.key(0), shape=(2,)).walk(jax.random.key(1), 5).shape
        (5, 2)
        """
        check_key(key)
        n = check_count("n", n, least=2, most=most_examples(self))
        return _written(self, _walk(self, key, n, *read_classes(labels, self.classes, 2)))


@keyed_by_class
@functools.partial(jax.jit, static_argnums=2)
def _sample(gan: GAN, key: chex.PRNGKey, n: int, labels: jax.Array | None, valid: Any) -> jax.Array:
    return _restored(gan, _output(gan, key, n, labels), valid)


@keyed_by_class
@functools.partial(jax.jit, static_argnums=2)
def _walk(gan: GAN, key: chex.PRNGKey, n: int, labels: jax.Array | None, valid: Any) -> jax.Array:
    (ends, luck), decode = draw_noise(gan, key, 2, one_hot(labels, gan.classes)), gan.generator
    if isinstance(decode, _images.Autoencoder | _vectors.CodedGenerator):
        ends, decode = decode.code(ends), decode.decode
    codes, luck = jax.tree.map(lambda pair: jnp.linspace(pair[0], pair[1], n), (ends, luck))
    return _restored(gan, lucky(decode(codes), luck), valid)


def draw_noise(
    gan: Any, key: chex.PRNGKey, n: int, chosen: jax.Array | None
) -> tuple[jax.Array, jax.Array | None]:
    """For a `GAN` or a `State`: what the generator takes, and the luck that picks levels."""
    noise = with_class(jax.random.normal(key, (n, gan.latent)), chosen)
    if not isinstance(gan.units, TableUnits) or not gan.units.sets:
        return noise, None
    return noise, gan.units.level_noise(jax.random.fold_in(key, 1), n, gan.shape[0])


def lucky(output: jax.Array, luck: jax.Array | None) -> jax.Array:
    return output if luck is None else output.astype(luck.dtype) + luck


def _output(gan: GAN, key: chex.PRNGKey, n: int, labels: Any) -> jax.Array:
    noise, luck = draw_noise(gan, key, n, one_hot(labels, gan.classes))
    return lucky(gan.generator(noise), luck)


def _restored(gan: GAN, scaled: jax.Array, valid: Any) -> jax.Array:
    """A frame's rows are left for the host, which has all their digits."""
    scaled = scaled if gan.classes is None else nan_unless(scaled, valid)
    if gan.units is None or gan.schema is not None:
        return scaled
    return jnp.asarray(gan.units.restored(scaled)).astype(gan.units.dtype)


def _written(gan: GAN, samples: jax.Array) -> Any:
    if gan.schema is None or not isinstance(gan.units, TableUnits):
        return samples
    if is_traced(samples):
        raise ValueError("This GAN gives frames, which cannot be traced. Sample outside `jit`.")
    if np.isnan(output := np.asarray(samples, float)).any():
        raise ValueError("The generator gives NaN, as it does after a traced run on invalid input.")
    return gan.schema.write(np.asarray(gan.units.restored(output)))


def with_matched_quantiles(gan: GAN, class_shares: jax.Array | None) -> GAN:
    """A table's GAN whose samples give each spike its share of the training rows."""
    if not isinstance(gan.units, TableUnits):
        return gan
    output = _probe(gan, class_shares)
    matched = _matched(gan.units, output) if is_traced(output) else gan.units.matched(fetch(output))
    return dataclasses.replace(gan, units=matched)


_matched = jax.jit(TableUnits.matched)


@keyed_by_class
@jax.jit
def _probe(gan: GAN, class_shares: jax.Array | None) -> jax.Array:
    n, labels = min(_PROBES, max(_MOST_PROBED // (gan.shape[0] + gan.latent), 2)), None
    if class_shares is not None:
        labels = searchsorted(class_shares.cumsum()[:-1], (jnp.arange(n, dtype=float) + 0.5) / n)
    return _output(gan, jax.random.key(0), n, labels).astype(default_float())


def init_gan(
    key: chex.PRNGKey,
    *,
    shape: int | Sequence[int] | None = None,
    like: Any = None,
    latent: int | None = None,
    width: int | None = None,
    classes: int | None = None,
    generator: Any = None,
    discriminator: Any = None,
) -> GAN:
    """An untrained GAN: MLPs for tables, and convolutional networks for images.

    Give either the `shape` of an array's examples, or a frame that the GAN is to be `like`. The
    generator of images is an autoencoder. It turns an image into a code of `latent - 1` numbers,
    and a code into four maps of structure and a palette that colours them. Once trained, it draws
    its codes from a mixture of up to 64 Gaussians. For up to 8 columns, a table's generator also
    gets one of 1,024 learned vectors, which let it leave the space between clusters empty.

    The networks see an image's range as [-1, 1], and a table's numbers as the normal quantiles of
    their ranks, with clusters held apart. A frame's columns are read by name, as an `Encoder` reads
    them. Its gaps and levels add indicators, which count in `GAN.shape`. A column of over 64 levels
    is instead treated as a number, its level's rank by frequency.

    Args:
        key: a JAX random key.
        shape: that of one example: `(columns,)`, `(height, width)` or `(height, width, channels)`,
            with sides from 8 to 64 and at most 4 channels. With two networks of your own, any.
            None goes with `like`.
        like: the training frame, of pandas, Polars or PyArrow. It may hold numbers, booleans, text,
            categories and gaps. A level in fewer than five rows is never generated, and stays in
            its dtype only if that is an ordered scale of up to 64. None goes with `shape`.
        latent: how many standard normal numbers the generator is given for an example. The
            default is 32, or `d + 2` for a table of `d <= 8` columns. The built-in generator of
            images needs 8 to 512.
        width: an MLP's hidden units, by default 64 in three layers up to 8 columns and 128 in two
            beyond; or the channels next to the image, by default 16, which double at each halving.
        classes: how many, for a conditional GAN, which is trained and sampled with `labels=`. None
            makes an unconditional one.
        generator: your own callable pytree, `(n, latent) -> (n, *shape)`. With `classes` it takes
            `(n, latent + classes)`, which ends in the one-hot class. It plays the game alone, and
            learns no reconstruction. None builds one.
        discriminator: your own, `(n, *shape) -> (n,)`, or `(n, classes)` with a score for each
            class. It must score each example on its own. None builds one.

    Returns:
        A `GAN`, for `train_gan`.

    Raises:
        ValueError: if `key` is invalid, a size is invalid or too large, the built-in networks
            cannot take `shape`, a network of your own gives the wrong shape, or a column of `like`
            holds ids, free text, dates or integers past 2^53. A column of over 64 values that is
            named like an id counts as ids. So do integers that never repeat where chance would
            repeat many; if they are measurements, convert them to floats.

    >>> import jax
    >>> from jaxclf.gan import init_gan
    >>> init_gan(jax.random.key(0), shape=(28, 28)).sample(jax.random.key(1), 5).shape
    (5, 28, 28)
    """
    check_key(key)
    if (shape is None) == (like is None):
        raise ValueError("Give one of `shape=`, for arrays, and `like=`, a training frame.")
    schema = units = None
    if like is not None:
        schema = schema_of(like)
        units = schema.units(rows := schema.read("like", like))
        shape = units.scaled(rows[:1]).shape[1:]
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
            if generator is None:
                generator = ours[0] if units is None else _vectors.suited(ours[0], units)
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
        units=units,
        schema=schema,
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
        found = jax.eval_shape(functools.partial(operator.call, network), batch).shape
        if found != wanted:
            raise ValueError(f"`{name}` must map shape {given} to {wanted}, but gave {found}.")
