"""How a user's array, list, column or frame becomes an array."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import in_host_memory, is_float, is_traced
from jaxclf._core.base import Array, ArrayLike, SciPySparse
from jaxclf._core.inputs._digits import float64_spoils, is_wide_integer

_NOT_NUMBERS = "Convert it to numbers; `jaxclf.Encoder` does that for a frame's categories."


_READY = frozenset(map(np.dtype, ("?", "u1", "i4", "i8", "f4", "f8")))
"""A stream reads several such arrays for each step."""


class _Cells(NamedTuple):
    """Integers have no NaN, so those that a float would round keep a mask of their gaps."""

    values: np.ndarray
    missing: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class NamedColumns:
    """Columns that are to be read as a frame's are."""

    columns: list[tuple[Any, Any]]
    rows: int


class _DigitsLost(Exception):
    pass


def as_array(
    name: str,
    value: ArrayLike | SciPySparse | NamedColumns,
    *,
    advice: str = _NOT_NUMBERS,
    kept: Array | None = None,
    axis: int = 0,
) -> Array:
    """Read an array, list, column or frame as real numbers, with NaN for its missing cells.

    Integers stay exact if all that are missing lie outside `kept`, a mask along `axis`.
    """
    if type(value) is np.ndarray and value.dtype in _READY:
        return value
    if hasattr(value, "toarray"):
        raise ValueError(
            f"`{name}` is a sparse matrix, which only `fit_logistic`, `fit_linear` and `Linear` "
            "take. Make it dense with `.toarray()`."
        )
    if isinstance(value, list | tuple) and is_traced(value):
        value = jnp.asarray(value)
    if isinstance(value, jax.Array) and not in_host_memory(value):
        array: Array = value
    else:
        try:
            array = _without_gaps(_read(value), kept, axis)
        except _DigitsLost as place:
            raise ValueError(
                f"`{name}` holds integers past 2^53{place} beside missing values or other kinds of "
                "number, and a float would round them. Subtract an offset, such as their least."
            ) from None
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"`{name}` must hold real numbers: {error}. {advice}") from None
    if not (array.dtype.kind in "biu" or is_float(array)):
        raise ValueError(f"`{name}` must hold real numbers, not {array.dtype}. {advice}")
    return array


def frame_columns(value: Any) -> list[tuple[Any, Any]] | None:
    """The names and narwhals series of a data frame, or None for anything else."""
    if not hasattr(value, "columns"):
        return None
    import narwhals.stable.v2 as nw  # Only those who hold frames wait for it.

    names = None
    if nw.dependencies.is_pandas_dataframe(value):  # Its names may repeat.
        names, value = list(value.columns), value.set_axis(range(value.shape[1]), axis=1)
    frame = nw.from_native(value, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError("A lazy frame has no rows yet. Call its `collect()` first.")
    if not isinstance(frame, nw.DataFrame):
        return None
    return list(zip(names or frame.columns, frame.iter_columns(), strict=True))


def python_cells(column: Any) -> np.ndarray:
    """The cells as Python objects. NumPy would take nullable integers through floats."""
    if hasattr(column, "to_pylist"):
        column = column.to_pylist()
    return np.array(column.to_list() if hasattr(column, "to_list") else column, object)


def _read(value: Any) -> _Cells:
    if (columns := frame_columns(value)) is not None:
        value = NamedColumns([(name, each.to_native()) for name, each in columns], len(value))
    if isinstance(value, NamedColumns):
        return _join([(name, _read_column(name, each)) for name, each in value.columns], value.rows)
    if isinstance(value, np.ma.MaskedArray):
        if is_wide_integer(integers := value.filled(0)):
            return _Cells(integers, np.ma.getmaskarray(value))
        return _read(np.ma.filled(value.astype(object if value.dtype == object else float), np.nan))
    kind = str(getattr(value, "dtype", getattr(value, "type", ""))).lower()
    array = python_cells(value) if kind.endswith("int128") else np.asarray(value)
    was_float = "float" in kind or "double" in kind or isinstance(value, np.ndarray)
    if array.dtype == np.float64 and not was_float and (np.abs(array) >= 2**53).any():
        array = python_cells(value)
    if array.dtype.kind in "OSUT":
        return _from_objects(array)
    if array.dtype == np.longdouble:
        return _Cells(array.astype(float))
    return _Cells(array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("=")))


def _read_column(title: Any, column: Any) -> _Cells:
    try:
        cells = _read(column)
        if cells.values.dtype.kind in "cmM":
            raise TypeError(f"found {cells.values.dtype}")
    except (TypeError, ValueError) as error:
        raise TypeError(f"{error} in column {title!r}") from None
    return cells


def _join(columns: list[tuple[Any, _Cells]], rows: int) -> _Cells:
    if not columns:
        return _Cells(np.zeros((rows, 0)))
    values = np.array([cells.values for _, cells in columns]).T
    if values.dtype.kind == "f":
        for number, (title, cells) in enumerate(columns):
            if cells.values.dtype.kind in "iu":
                values[:, number] = _as_floats(cells, f" in column {title!r}")
    elif any(cells.missing is not None for _, cells in columns):
        none = np.zeros(len(values), bool)
        return _Cells(
            values, np.array([none if c.missing is None else c.missing for _, c in columns]).T
        )
    return _Cells(values)


def _from_objects(array: np.ndarray) -> _Cells:
    cells = array.ravel().tolist()
    floats = np.array([_cell_to_float(cell) for cell in cells]).reshape(array.shape)
    if not (np.abs(floats) >= 2**53).any():
        return _Cells(floats)
    whole = np.reshape([isinstance(cell, int | np.integer) for cell in cells], array.shape)
    integers = np.array([int(cell) for cell in array[whole]], object)
    for dtype in (np.int64, np.uint64) if (whole | np.isnan(floats)).all() else ():
        if np.iinfo(dtype).min <= integers.min() and integers.max() <= np.iinfo(dtype).max:
            values = np.zeros(array.shape, dtype)
            values[whole] = integers
            return _Cells(values, ~whole)
    if float64_spoils(integers):
        raise _DigitsLost
    return _Cells(floats)


def _without_gaps(cells: _Cells, kept: Array | None, axis: int) -> np.ndarray:
    values, missing = cells
    if missing is None or not missing.any():
        return values
    if (
        kept is not None
        and not is_traced(kept)
        and kept.shape in (missing.shape, (missing.shape[axis],))
    ):
        gaps = missing if kept.ndim > 1 else np.moveaxis(missing, axis, -1)
        if not (gaps & np.asarray(kept, bool)).any():
            return np.where(missing, values.max(axis=axis, keepdims=True), values)
    return np.apply_along_axis(
        lambda index: _as_floats(_Cells(values.flat[index], missing.flat[index])),
        axis,
        np.arange(values.size).reshape(values.shape),
    )


def _as_floats(column: _Cells, place: str = "") -> np.ndarray:
    values, missing = column
    if float64_spoils(values if missing is None else values[~missing]):
        raise _DigitsLost(place)
    return values.astype(float) if missing is None else np.where(missing, np.nan, values)


def _cell_to_float(cell: Any) -> float:
    if cell is None or type(cell).__name__ == "NAType":
        return np.nan
    if isinstance(cell, str | bytes):
        raise TypeError(f"found the string {cell!r}")
    if not hasattr(cell, "__float__"):
        raise TypeError(f"found a {type(cell).__name__}")
    return float(cell)
