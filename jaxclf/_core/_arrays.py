"""Where an array lives, and how a user's data becomes one.

Concrete data in host memory is held as NumPy arrays, and everything else (tracers, arrays on an
accelerator or on several devices) as JAX arrays. Arithmetic is written once, over `namespace`.
"""

from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

Array: TypeAlias = jax.Array | np.ndarray
ArrayLike: TypeAlias = Any
T = TypeVar("T")

_NOT_NUMBERS = (
    "Convert it to numbers; encode categories first, as with `get_dummies` or `to_dummies`."
)


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if any leaf is a JAX array, and `numpy` otherwise."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def is_float(array: Array) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def as_float(array: ArrayLike) -> Array:
    """Cast to the widest float at hand: float64 on the host or with x64 on, else float32."""
    return namespace(array).asarray(array, dtype=float)


def select(condition: jax.Array, a: Any, b: Any) -> Any:
    """One of two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), a, b)


def opaque(tree: T) -> T:
    """Hide values from the compiler, which would work through closed-over data itself, slowly."""
    return jax.lax.optimization_barrier(tree)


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
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 64, np.uint8)
    return buffer[-buffer.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """Divide as floats. 0/0 is the NaN of an undefined result, and no cause for a warning."""
    with np.errstate(invalid="ignore", divide="ignore"):
        if namespace(numerator, denominator) is np:
            return np.divide(numerator, denominator, dtype=float)  # Makes no float64 copies.
        return as_float(numerator) / as_float(denominator)


def as_array(name: str, value: ArrayLike, *, advice: str = _NOT_NUMBERS) -> Array:
    """Read an array, list, column or frame as real numbers, with NaN for its missing cells."""
    if hasattr(value, "toarray"):
        raise ValueError(
            f"`{name}` is a sparse matrix, which only `fit_logistic`, `fit_linear` and `Linear` "
            "take. Make it dense with `.toarray()`."
        )
    if isinstance(value, list | tuple) and is_traced(value):
        value = jnp.asarray(value)
    if isinstance(value, jax.Array) and not _is_on_host(value):
        array: Array = value
    else:
        try:
            array = _to_numpy(value)
        except (TypeError, ValueError) as error:
            raise ValueError(f"`{name}` must hold real numbers: {error}. {advice}") from None
    if not (array.dtype.kind in "biu" or is_float(array)):
        raise ValueError(f"`{name}` must hold real numbers, not {array.dtype}. {advice}")
    return array


def _is_on_host(array: jax.Array) -> bool:
    return not is_traced(array) and [device.platform for device in array.devices()] == ["cpu"]


def _to_numpy(value: ArrayLike) -> np.ndarray:
    if hasattr(value, "iloc") and value.ndim == 2:
        # NumPy would box every cell of a pandas frame that mixes dtypes.
        return np.array([_column_to_numpy(*column) for column in value.items()]).T
    if hasattr(value, "iter_columns") and not all(kind.is_numeric() for kind in value.dtypes):
        return np.array([_column_to_numpy(each.name, each) for each in value.iter_columns()]).T
    if isinstance(value, np.ma.MaskedArray):
        return np.ma.filled(value.astype(float), np.nan)
    array = np.asarray(value)
    if array.dtype.kind in "OSUT":
        cells = np.array([_cell_to_float(cell) for cell in array.ravel().tolist()])
        return cells.reshape(array.shape)
    if array.dtype == np.longdouble:
        return array.astype(float)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _column_to_numpy(title: Any, column: ArrayLike) -> np.ndarray:
    try:
        array = _to_numpy(column)
        if array.dtype.kind in "cmM":
            raise TypeError(f"found {array.dtype}")
    except (TypeError, ValueError) as error:
        raise TypeError(f"{error} in column {title!r}") from None
    return array


def _cell_to_float(cell: Any) -> float:
    if cell is None or type(cell).__name__ == "NAType":
        return np.nan
    if isinstance(cell, str | bytes):
        raise TypeError(f"found the string {cell!r}")
    if not hasattr(cell, "__float__"):
        raise TypeError(f"found a {type(cell).__name__}")
    return float(cell)
