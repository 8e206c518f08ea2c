"""`jax.random` for both engines: a key gives the same numbers on either.

NumPy's key is the two words of a Threefry key (Salmon et al. 2011), JAX's default generator.
"""

import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxclf._core.base import Array

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)


def is_key(array: jax.Array) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def has_numpy_twin(key: jax.Array) -> bool:
    threefry = str(jax.random.key_impl(key)) == "threefry2x32"
    return threefry and jax.config.values.get("jax_threefry_partitionable", True)


def typed_key(key: chex.PRNGKey) -> jax.Array:
    """A key in either of JAX's forms, as one that names its generator."""
    return key if isinstance(key, jax.Array) and is_key(key) else jax.random.wrap_key_data(key)


def split_key(key: Array, count: int = 2) -> Array:
    if isinstance(key, jax.Array):
        return jax.random.split(key, count)
    return np.stack(_threefry(key, count), axis=-1)


def random_bits(key: Array, shape: tuple[int, ...]) -> Array:
    """uint32."""
    if isinstance(key, jax.Array):
        return jax.random.bits(key, shape, np.uint32)
    return np.bitwise_xor(*_threefry(key, math.prod(shape))).reshape(key.shape[:-1] + shape)


def random_normal(key: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """The engines differ by the rounding of the inverse error function."""
    if isinstance(key, jax.Array):
        # Drawn as a matrix with short rows, the same numbers take far longer to compile.
        return jax.random.normal(key, (math.prod(shape),), dtype).reshape(shape)
    from scipy.special import erfinv  # Slow to import.

    limits, (high, low) = np.finfo(dtype), _threefry(key, math.prod(shape))
    bits = high ^ low if limits.bits == 32 else high.astype(np.uint64) << 32 | low
    unit = (bits >> limits.bits - limits.nmant).astype(dtype) * limits.eps
    return (2**0.5 * erfinv(2 * unit - (1 - limits.epsneg))).astype(dtype).reshape(shape)


def _threefry(key: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Encrypt the numbers below `count` under each of the keys `(..., 2)`."""
    words = [key[..., :1], key[..., 1:], key[..., :1] ^ key[..., 1:] ^ np.uint32(0x1BD11BDA)]
    high, low = words[0], np.arange(count, dtype=np.uint32) + words[1]
    for block in range(1, 6):
        for shift in _ROTATIONS[(block - 1) % 2]:
            high = high + low
            low = (low << shift | low >> 32 - shift) ^ high
        high, low = high + words[block % 3], low + words[(block + 1) % 3] + block
    return high, low
