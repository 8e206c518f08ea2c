"""A column's dtype as plain values that a file can hold, and frames built from those."""

import dataclasses
import importlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxclf._core.frames import as_level

_NUMBERS = [f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)]
_PLAIN = {*_NUMBERS, "Int128", "Float32", "Float64", "Boolean", "String", "Categorical"}
"""The names of narwhals's dtypes that take no arguments."""
_LIBRARIES = "pandas", "polars", "pyarrow"
_LONGEST_SCALE = 64


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dtype:
    name: str
    """As pandas spells it, or for other libraries narwhals. With `categories`, it is theirs."""
    categories: tuple | None = None
    ordered: bool = False


def library_of(series: Any) -> str:
    if (library := str(series.implementation)) not in _LIBRARIES:
        raise ValueError(f"`like` must be a frame of pandas, Polars or PyArrow, not of {library}.")
    return library


def dtype_of(series: Any, levels: tuple) -> Dtype:
    """Of a narwhals series, whose common `levels` these are."""
    if library_of(series) != "pandas":
        name = type(series.dtype).__name__
        if name == "Enum":
            scale = _shared(series.dtype.categories, levels, ordered=True)
            return Dtype(name="String", categories=scale, ordered=True)
        return Dtype(name=name if name in _PLAIN else "Float64")
    pd, dtype = sys.modules["pandas"], series.to_native().dtype
    if not isinstance(dtype, pd.CategoricalDtype):
        return Dtype(name=_pandas_name(pd, dtype))
    categories = (
        (as_level(each.left), as_level(each.right))
        if isinstance(each, pd.Interval)
        else as_level(each)
        for each in _shared(dtype.categories, levels, ordered=dtype.ordered)
    )
    name = _pandas_name(pd, dtype.categories.dtype)
    return Dtype(name=name, categories=tuple(categories), ordered=bool(dtype.ordered))


def _shared(categories: Sequence, levels: tuple, *, ordered: bool) -> tuple:
    """A short, ordered scale is a definition. Other categories are data, even if no row is left."""
    whole, common = ordered and len(categories) <= _LONGEST_SCALE, set(levels)
    return tuple(each for each in categories if whole or as_level(each) in common)


def _pandas_name(pd: Any, dtype: Any) -> str:
    """One that pandas reads back as this dtype or, failing that, "object"."""
    text = str(dtype)
    for name in text, f"{text}[{getattr(dtype, 'storage', '')}]", "utf8[pyarrow]":
        try:
            if pd.api.types.pandas_dtype(name) == dtype:
                return name
        except (TypeError, ImportError, NotImplementedError):
            continue
    return "object"


def frame_of(library: str, columns: list[tuple[Any, Dtype, np.ndarray]]) -> Any:
    """Each column has a name, a dtype, and Python's own values, with None for a gap."""
    import narwhals.stable.v2 as nw

    # A file names the library, and must not get anything else imported.
    module = importlib.import_module(_LIBRARIES[_LIBRARIES.index(library)])
    if library == "pandas":
        frame = module.concat([_pandas_column(module, *column[1:]) for column in columns], axis=1)
        return frame.set_axis(module.Index([name for name, *_ in columns]), axis=1)

    def native(dtype: Dtype, cells: list) -> Any:
        kind = getattr(nw, dtype.name if dtype.name in _PLAIN else "Float64")
        kind = kind if dtype.categories is None else nw.Enum(dtype.categories)
        if dtype.categories is None and dtype.name != "Categorical":
            return nw.new_series("", cells, kind, backend=module).to_native()
        if library == "pyarrow":
            return module.array(cells).dictionary_encode()
        return nw.new_series("", cells, nw.String, backend=module).cast(kind).to_native()

    build = module.table if library == "pyarrow" else module.DataFrame
    return build({name: native(dtype, cells.tolist()) for name, dtype, cells in columns})


def _pandas_column(pd: Any, dtype: Dtype, cells: np.ndarray) -> Any:
    if dtype.categories is None:
        return pd.Series(cells, dtype=object).astype(dtype.name)
    if dtype.name.startswith("interval"):
        kind = pd.api.types.pandas_dtype(dtype.name)
        ends = (pd.Index([pair[end] for pair in dtype.categories], kind.subtype) for end in (0, 1))
        categories = pd.IntervalIndex.from_arrays(*ends, dtype=kind)
    else:
        categories = pd.Index(dtype.categories, dtype.name)
    codes = {as_level(category): code for code, category in enumerate(categories)} | {None: -1}
    return pd.Series(
        pd.Categorical.from_codes([codes[cell] for cell in cells], categories, dtype.ordered)
    )
