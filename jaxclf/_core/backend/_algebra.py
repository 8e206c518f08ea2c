"""Products and factorisations that are exact enough, and safe, on every device."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular

from jaxclf._core.backend._arrays import namespace
from jaxclf._core.backend._platform import by_platform
from jaxclf._core.backend._threads import threads_for
from jaxclf._core.base import Array


def dot(a: Array, b: Array) -> Array:
    """A matmul that accelerators may not round to TF32. On a CPU, asking for that only slows it."""
    if not (isinstance(a, jax.Array) or isinstance(b, jax.Array)):
        return a @ b
    return _dot(a, b)


@jax.jit(inline=True)
def _dot(a: jax.Array, b: jax.Array) -> jax.Array:
    highest = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)
    return by_platform(jnp.matmul, highest, a, b)


def sum_last(terms: Array) -> Array:
    """Sum the last axis. On a CPU, a plain sum of short rows is four times slower."""
    return dot(terms, namespace(terms).ones(terms.shape[-1], terms.dtype))


def _lapack(in_jax: Callable[..., Any], in_numpy: Callable[..., Any]) -> Callable[[Array], Any]:
    """A factorisation that gives NaN where it fails.

    On a CPU, `vmap` takes one matrix after another: jaxlib's batched LAPACK blocks a thread of
    XLA's pool until others have done its work, and two such calls at once deadlock a pool of two.
    """
    in_jax = jax.jit(in_jax, inline=True)
    in_turn = jax.custom_batching.sequential_vmap(lambda matrix: in_jax(matrix))

    def factorise(matrix: Array) -> Any:
        if isinstance(matrix, jax.Array):
            return by_platform(in_turn, in_jax, matrix)
        if np.isfinite(matrix).all():
            with contextlib.suppress(np.linalg.LinAlgError), threads_for(matrix):
                return in_numpy(matrix)
        shapes = jax.eval_shape(in_jax, matrix)
        return jax.tree.map(lambda like: np.full(like.shape, np.nan, matrix.dtype), shapes)

    return factorise


def _invert_upper(factor: jax.Array) -> jax.Array:
    return solve_triangular(factor, jnp.eye(len(factor), dtype=factor.dtype))


def _cholesky(matrix: jax.Array) -> jax.Array:
    """Of a symmetric matrix. LAPACK reads by columns, so the transpose spares a copy."""
    return lax.linalg.cholesky(matrix.T, symmetrize_input=False)


def _eigh(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    vectors, values = lax.linalg.eigh(matrix.T, symmetrize_input=False)
    return values, vectors


eigh = _lapack(_eigh, lambda matrix: tuple(np.linalg.eigh(matrix)))
svd = _lapack(jnp.linalg.svd, np.linalg.svd)
cholesky = _lapack(_cholesky, np.linalg.cholesky)
invert_upper = _lapack(_invert_upper, np.linalg.inv)
triangular_factor = _lapack(*(functools.partial(xp.linalg.qr, mode="r") for xp in (jnp, np)))
"""The R of a QR factorisation."""
