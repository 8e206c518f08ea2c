"""Convolutional networks for images.

Their 4x4, stride-2 layers are written as patches and a matmul. On a CPU that is as fast as XLA's
convolution, and unlike it stays so inside a compiled loop.
"""

import dataclasses
import itertools
import math

import chex
import jax
import jax.numpy as jnp

from jaxclf.scorers import MLP, init_mlp

_SIDES, _MAX_CHANNELS = range(8, 65), 4


def _patches(images: jax.Array) -> jax.Array:
    """`(n, 2h, 2w, c) -> (n, h, w, 16c)`."""
    n, height, width, channels = images.shape
    padded = jnp.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)))
    blocks = padded.reshape(n, height // 2 + 1, 2, width // 2 + 1, 2 * channels)
    blocks, sides = blocks.swapaxes(2, 3), (slice(None, -1), slice(1, None))
    halves = [jnp.concatenate([blocks[:, r, c] for c in sides], axis=-1) for r in sides]
    return jnp.concatenate(halves, axis=-2).reshape(n, height // 2, width // 2, -1)


def _overlap_add(patches: jax.Array) -> jax.Array:
    """The transpose of `_patches`."""
    n, height, width, depth = patches.shape
    images = jax.ShapeDtypeStruct((n, 2 * height, 2 * width, depth // 16), patches.dtype)
    return jax.linear_transpose(_patches, images)(patches)[0]


def _matmul(values: jax.Array, weights: jax.Array) -> jax.Array:
    return (values.reshape(-1, len(weights)) @ weights).reshape(*values.shape[:-1], -1)


def _leaky(values: jax.Array) -> jax.Array:
    """`_gradient_penalty` needs this to be piecewise linear, and the head to be a single layer."""
    return jax.nn.leaky_relu(values, 0.2)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageGenerator:
    stem: MLP
    kernels: tuple[jax.Array, ...]
    biases: tuple[jax.Array, ...]
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    def __call__(self, noise: jax.Array) -> jax.Array:
        images = self.stem(noise).reshape(len(noise), *_coarsest(self.shape), -1)
        for kernel, bias in zip(self.kernels, self.biases, strict=True):
            images = _overlap_add(_matmul(_leaky(images), kernel)) + bias[None, None, None]
        return images[:, : self.shape[0], : self.shape[1]].reshape(len(noise), *self.shape)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageDiscriminator:
    kernels: tuple[jax.Array, ...]
    biases: tuple[jax.Array, ...]
    head: MLP

    def __call__(self, images: jax.Array) -> jax.Array:
        return self.homogeneous(images, jnp.ones(len(images), self.head.biases[0].dtype))

    def homogeneous(self, images: jax.Array, unit: jax.Array) -> jax.Array:
        """The scores with each image's biases times its `unit`. Between kinks, this is linear."""
        images = images.reshape(*images.shape[:3], -1)
        margins = [(0, -side % 2 ** len(self.kernels)) for side in images.shape[1:3]]
        images = jnp.pad(images, [(0, 0), *margins, (0, 0)])
        for kernel, bias in zip(self.kernels, self.biases, strict=True):
            shift = unit[:, None, None, None] * bias[None, None, None]
            images = _leaky(_matmul(_patches(images), kernel) + shift)
        scores, bias = self.head(images.reshape(len(images), -1)), self.head.biases[0]
        return scores + jnp.outer(unit - 1, bias).reshape(scores.shape)


def _halvings(shape: tuple[int, ...]) -> int:
    """Until the longer side is 4 to 7."""
    return max(shape[:2]).bit_length() - 3


def _coarsest(shape: tuple[int, ...]) -> list[int]:
    return [-(-side // 2 ** _halvings(shape)) for side in shape[:2]]


def _channels(shape: tuple[int, ...], width: int) -> list[int]:
    return [math.prod(shape[2:]), *(width * 2**level for level in range(_halvings(shape)))]


def is_image(shape: tuple[int, ...]) -> bool:
    """Whether these networks take an example of this shape."""
    return (
        len(shape) in (2, 3) and set(shape[:2]) <= set(_SIDES) and sum(shape[2:]) <= _MAX_CHANNELS
    )


def init_networks(
    key: chex.PRNGKey, shape: tuple[int, ...], latent: int, width: int, classes: int | None
) -> tuple:
    if not is_image(shape):
        raise ValueError(
            "`shape` must be (columns,), (height, width) or (height, width, channels), with sides "
            f"from {_SIDES[0]} to {_SIDES[-1]} and at most {_MAX_CHANNELS} channels last, not "
            f"{shape}. For other shapes, pass your own `generator` and `discriminator`."
        )
    first, second = jax.random.split(key)
    generator = _init_generator(first, shape, latent + (classes or 0), width)
    return generator, init_discriminator(second, shape, width, classes)


def _init_generator(
    key: chex.PRNGKey, shape: tuple[int, ...], latent: int, width: int
) -> ImageGenerator:
    channels = _channels(shape, width)[::-1]
    first, *keys = jax.random.split(key, len(channels))
    layers = list(zip(keys, itertools.pairwise(channels), strict=True))
    cells = math.prod(_coarsest(shape)) * channels[0]
    return ImageGenerator(
        stem=init_mlp(first, inputs=latent, hidden=(), outputs=cells),
        # Four patches overlap on each pixel.
        kernels=tuple(jax.random.normal(k, (a, 16 * b)) / (4 * a) ** 0.5 for k, (a, b) in layers),
        biases=tuple(jnp.zeros(count) for count in channels[1:]),
        shape=shape,
    )


def init_discriminator(
    key: chex.PRNGKey, shape: tuple[int, ...], width: int, classes: int | None
) -> ImageDiscriminator:
    channels = _channels(shape, width)
    last, *keys = jax.random.split(key, len(channels))
    layers = list(zip(keys, itertools.pairwise(channels), strict=True))
    return ImageDiscriminator(
        kernels=tuple(jax.random.normal(k, (16 * a, b)) / (16 * a) ** 0.5 for k, (a, b) in layers),
        biases=tuple(jnp.zeros(count) for count in channels[1:]),
        head=init_mlp(
            last, inputs=math.prod(_coarsest(shape)) * channels[-1], hidden=(), outputs=classes
        ),
    )
