"""Convolutional networks for images.

Their 4x4, stride-2 layers are written as patches and a matmul, which unlike XLA's convolution stays
fast on a CPU inside a compiled loop. Between layers the shape is `(channels, height, width, n)`:
with the batch last, every slice moves whole vectors.
"""

import dataclasses
import itertools
import math

import chex
import jax
import jax.numpy as jnp

from jaxclf._core.backend import random_weights, row_axes
from jaxclf._core.inputs import check_count
from jaxclf.scorers import MLP, init_mlp

_SIDES, _MAX_CHANNELS = range(8, 65), 4


def _patches(maps: jax.Array) -> jax.Array:
    """`(c, 2h, 2w, n) -> (16c, h, w, n)`."""
    channels, height, width, n = maps.shape
    padded = jnp.pad(maps, ((0, 0), (1, 1), (1, 1), (0, 0)))
    blocks = padded.reshape(channels, height // 2 + 1, 2, width // 2 + 1, 2, n)
    # Without the barrier, XLA would repeat the layer before this one in each of the four slices.
    blocks = jax.lax.optimization_barrier(blocks.transpose(2, 4, 0, 1, 3, 5))
    sides = slice(None, -1), slice(1, None)
    halves = [jnp.concatenate([blocks[..., r, c, :] for c in sides], axis=1) for r in sides]
    return jnp.concatenate(halves).reshape(16 * channels, height // 2, width // 2, n)


def _overlap_add(patches: jax.Array) -> jax.Array:
    """The transpose of `_patches`."""
    depth, height, width, n = patches.shape
    maps = jax.ShapeDtypeStruct((depth // 16, 2 * height, 2 * width, n), patches.dtype)
    return jax.linear_transpose(_patches, maps)(patches)[0]


def _mixed(maps: jax.Array, kernel: jax.Array) -> jax.Array:
    if row_axes(maps.shape[-1]):  # Flat, the batch could not stay divided among devices.
        return jnp.tensordot(kernel.T, maps, 1)
    return (kernel.T @ maps.reshape(len(kernel), -1)).reshape(-1, *maps.shape[1:])


def _batch_last(images: jax.Array) -> jax.Array:
    return images.reshape(*images.shape[:3], -1).swapaxes(0, 3)


def _batch_first(maps: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return maps.swapaxes(0, 3).reshape(-1, *shape)


def leaky(values: jax.Array) -> jax.Array:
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
        maps = _batch_last(self.stem(noise).reshape(len(noise), *_coarsest(self.shape), -1))
        for kernel, bias in zip(self.kernels, self.biases, strict=True):
            maps = _overlap_add(_mixed(leaky(maps), kernel)) + bias[:, None, None, None]
        return _batch_first(maps[:, : self.shape[0], : self.shape[1]], self.shape)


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
        margins = [(0, -side % 2 ** len(self.kernels)) for side in images.shape[1:3]]
        maps = jnp.pad(_batch_last(images), [(0, 0), *margins, (0, 0)])
        for kernel, bias in zip(self.kernels, self.biases, strict=True):
            maps = leaky(_mixed(_patches(maps), kernel) + jnp.outer(bias, unit)[:, None, None])
        scores, bias = self.head(_batch_first(maps, (maps[..., 0].size,))), self.head.biases[0]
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


def check_image(shape: tuple[int, ...], width: int | None) -> None:
    if not is_image(shape):
        raise ValueError(
            "`shape` must be (columns,), (height, width) or (height, width, channels), with sides "
            f"from {_SIDES[0]} to {_SIDES[-1]} and at most {_MAX_CHANNELS} channels last, not "
            f"{shape}. For other shapes, pass your own `generator` and `discriminator`."
        )
    if width is not None:  # The generator's stem has 16 x width inputs, for each coarsest cell.
        cells = math.prod(_coarsest(shape)) * _channels(shape, 1)[-1]
        check_count("width", width, most=min(512, math.isqrt(2**27 // (16 * cells))))


def init_generator(
    key: chex.PRNGKey, shape: tuple[int, ...], latent: int, width: int
) -> ImageGenerator:
    channels = _channels(shape, width)[::-1]
    first, *keys = jax.random.split(key, len(channels))
    layers = list(zip(keys, itertools.pairwise(channels), strict=True))
    cells = math.prod(_coarsest(shape)) * channels[0]
    return ImageGenerator(
        stem=init_mlp(first, inputs=latent, hidden=(), outputs=cells),
        # Four patches overlap on each pixel.
        kernels=tuple(random_weights(k, (a, 16 * b), (4 * a) ** -0.5) for k, (a, b) in layers),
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
        kernels=tuple(random_weights(k, (16 * a, b), (16 * a) ** -0.5) for k, (a, b) in layers),
        biases=tuple(jnp.zeros(count) for count in channels[1:]),
        head=init_mlp(
            last, inputs=math.prod(_coarsest(shape)) * channels[-1], hidden=(), outputs=classes
        ),
    )
