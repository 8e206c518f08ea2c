"""How a user's array, list, column or frame becomes an array."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import cpu_count_of, is_float, is_traced
from jaxclf._core.base import Array, ArrayLike, SciPySparse

_NOT_NUMBERS = (
    "Convert it to numbers; encode categories first, as with `get_dummies` or `to_dummies`."
)


def as_array(name: str, value: ArrayLike | SciPySparse, *, advice: str = _NOT_NUMBERS) -> Array:
    """Read an array, list, column or frame as real numbers, with NaN for its missing cells."""
    if hasattr(value, "toarray"):
        raise ValueError(
            f"`{name}` is a sparse matrix, which only `fit_logistic`, `fit_linear` and `Linear` "
            "take. Make it dense with `.toarray()`."
        )
    if isinstance(value, list | tuple) and is_traced(value):
        value = jnp.asarray(value)
    if isinstance(value, jax.Array) and cpu_count_of(value) != 1:
        array: Array = value
    else:
        try:
            array = _to_numpy(value)
        except (TypeError, ValueError) as error:
            raise ValueError(f"`{name}` must hold real numbers: {error}. {advice}") from None
    if not (array.dtype.kind in "biu" or is_float(array)):
        raise ValueError(f"`{name}` must hold real numbers, not {array.dtype}. {advice}")
    return array


def _to_numpy(value: Any) -> np.ndarray:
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


def _column_to_numpy(title: Any, column: Any) -> np.ndarray:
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
