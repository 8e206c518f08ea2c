"""Products and factorisations that are exact enough, and safe, on every device."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxclf._core.backend._platform import by_platform
from jaxclf._core.base import Array

T = TypeVar("T")


def dot(a: Array, b: Array) -> jax.Array:
    """A matmul that accelerators may not round to TF32. On a CPU, asking for that only slows it."""
    highest = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)
    return by_platform(jnp.matmul, highest, a, b)


def sum_last(terms: Array) -> jax.Array:
    """Sum the last axis. On a CPU, XLA fuses a plain sum into a loop that is four times slower."""
    return dot(terms, jnp.ones(terms.shape[-1], terms.dtype))


def lapack(factorise: Callable[..., T]) -> Callable[..., T]:
    """Wrap a factorisation, so that `vmap` on a CPU takes one matrix after another.

    jaxlib's batched LAPACK blocks a thread of XLA's pool until others have done its work. Two such
    calls at once deadlock a pool of two.
    """
    in_turn = jax.custom_batching.sequential_vmap(lambda *arrays: factorise(*arrays))
    return functools.partial(by_platform, in_turn, factorise)


@lapack
def triangular_factor(rows: Array) -> jax.Array:
    """The R of a QR factorisation."""
    return jnp.linalg.qr(rows, mode="r")
