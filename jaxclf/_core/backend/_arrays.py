"""Where an array lives, and arithmetic that works in either place.

Concrete data in host memory is held as NumPy arrays, and everything else (tracers, arrays on an
accelerator or on several devices) as JAX arrays. Arithmetic is written once, over `namespace`.
"""

import math
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state
from jax.typing import DTypeLike

from jaxclf._core.base import Array, ArrayLike

T = TypeVar("T")


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def known_or(value: Any, otherwise: Any) -> Any:
    """A scalar as Python's, to skip needless work. If it is traced, a bound that is always safe."""
    return otherwise if is_traced(value) else np.asarray(value).item()


def is_compiling() -> bool:
    """Whether `jit` or a loop is tracing the caller, even if all its arguments are concrete."""
    return is_traced(jax.device_put(0))


def is_transformed() -> bool:
    """Whether any transformation is under way, so that any closure may hold a tracer."""
    current = get_opaque_trace_state()
    with jax.core.eval_context():
        return current != get_opaque_trace_state()


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if any leaf is a JAX array, and `numpy` otherwise."""
    for tree in trees:
        if type(tree) is np.ndarray:  # Small work on the host asks this thousands of times.
            continue
        if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree)):
            return jnp
    return np


def is_float(array: Array) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def default_float() -> np.dtype:
    """JAX's: float32, unless x64 is on."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def as_float(array: ArrayLike) -> Array:
    """Cast to the widest float at hand: float64 on the host or with x64 on, else float32."""
    return namespace(array).asarray(array, dtype=float)


def hide_constants(tree: T) -> T:
    """Hide values from the compiler, which would work through closed-over data itself, slowly."""
    return jax.lax.optimization_barrier(tree) if is_traced(tree) else tree


def is_too_wide(array: Array) -> bool:
    """Whether JAX would drop bits of this host array, because x64 is off."""
    return jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype


def narrow_upwards(scores: Array) -> Array:
    """Round too-wide scores up to float32, which keeps `scores > t` for every float32 `t`."""
    if not is_too_wide(scores):
        return scores
    with np.errstate(over="ignore"):
        nearest = scores.astype(np.float32)
        return np.where(nearest < scores, np.nextafter(nearest, np.float32(np.inf)), nearest)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Memory that XLA takes as it is, without a slow copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 64, np.uint8)
    return buffer[-buffer.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def ratio(numerator: Array | float, denominator: Array | float) -> Array:
    """Divide as floats, where 41/41 must be 1 and 4/5 must be 0.8. 0/0 is NaN, unwarned."""
    if namespace(numerator, denominator) is np:
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.divide(numerator, denominator, dtype=float)  # Makes no float64 copies.
    return _long_division(*jnp.broadcast_arrays(as_float(numerator), as_float(denominator)))


@jax.custom_jvp
@jax.jit(inline=True)
def _long_division(part: jax.Array, whole: jax.Array) -> jax.Array:
    """XLA's own is off by a digit on a GPU, and on any device if it divides by a constant.

    Products of numbers with half the digits are exact, so the remainder mends the quotient.
    """
    limits, rough = jnp.finfo(part.dtype), part / whole
    first, high = (
        jax.lax.reduce_precision(each, limits.nexp, (limits.nmant - 1) // 2)
        for each in (rough, whole)
    )
    quotient = first + (part - first * high - first * (whole - high)) / whole
    underflows = jnp.minimum(abs(part), abs(rough)) < limits.tiny / limits.eps
    return jnp.where(underflows | ~jnp.isfinite(quotient), rough, quotient)


@_long_division.defjvp
def _long_division_jvp(primals: tuple, tangents: tuple) -> tuple:
    quotient = _long_division(*primals)
    return quotient, (tangents[0] - quotient * tangents[1]) / primals[1]
