"""Rows that belong together, such as the visits of one patient."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import is_traced
from jaxclf._core.base import Array, Ids, PerExample
from jaxclf._core.frames import find_twins, tidy
from jaxclf._core.inputs import as_array, python_cells
from jaxclf._core.order._running import cuts
from jaxclf._core.order._sort import order_keys, sort_by_key, unsort


def read_groups(groups: Ids, rows: int, where: Array | None) -> Array:
    """Turn ids of any kind into numbers below `rows`: how many rows have a smaller id."""
    ids = _read_ids(groups)
    if ids.shape != (rows,):
        raise ValueError(f"`groups` must hold one id for each of {rows} rows, not {ids.shape}.")
    return _ranks(ids, where)


def group_codes(groups: Any, where: PerExample | None, *, twins: bool = False) -> Array:
    """An int32 for each id, in any shape. Unlike `read_groups`, this seldom has to sort.

    With `twins`, names that differ only in case are two ids, and no error.
    """
    ids = _read_ids(groups, twins=twins)
    if ids.dtype.kind in "biu" and is_traced(ids) and ids.itemsize <= 4:
        return ids.astype(np.int32)
    if (
        ids.dtype.kind in "biu"
        and not is_traced(ids)
        and ids.size
        and int(ids.max()) - int(ids.min()) < 2**31
    ):
        return np.subtract(ids, ids.min(), dtype=np.uint64, casting="unsafe").astype(np.int32)
    kept = None if where is None else as_array("where", where)
    kept = kept.ravel() if kept is not None and kept.shape == ids.shape else None
    return _ranks(ids.ravel(), kept).reshape(ids.shape)


def _read_ids(groups: Any, *, twins: bool = False) -> Any:
    if is_traced(groups):
        return jnp.asarray(groups)
    if isinstance(groups, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(groups), np.array(None), groups.data.astype(object))
    ids = np.asarray(groups)
    mixed_list = isinstance(groups, list | tuple) and ids.dtype.kind == "U"
    rounded = ids.dtype == np.float64 and (abs(ids) >= 2**53).any()
    ids = python_cells(groups) if mixed_list or rounded else ids
    if ids.dtype.kind not in "OUT":
        return ids
    kind = str(getattr(groups, "dtype", getattr(groups, "type", ""))).lower()
    return _respelt(ids, categorical=twins or kind.startswith(("categor", "enum", "dictionary")))


def _respelt(ids: np.ndarray, *, categorical: bool) -> np.ndarray:
    """Names are matched as a frame's levels are, or a stray space would split a group."""
    cells = ids.ravel().tolist()
    names = {cell: tidy(cell) or None for cell in {cell for cell in cells if isinstance(cell, str)}}
    if not categorical and (twins := find_twins(sorted(filter(None, set(names.values()))))):
        raise ValueError(
            f"`groups` holds both {twins[0]!r} and {twins[1]!r}. Spell them alike or, if they are "
            "two groups, pass numbers or a categorical column."
        )
    if all(cell == name for cell, name in names.items()):
        return ids
    return np.array([names.get(cell, cell) for cell in cells], object).reshape(ids.shape)


def _ranks(ids: Any, where: Array | None) -> Array:
    if is_traced(ids):
        keys, order = sort_by_key(order_keys(ids if ids.itemsize >= 4 else ids.astype(float)))
        return unsort(cuts(keys)[:-1], order)
    if where is not None and not is_traced(where) and (kept := np.asarray(where, bool)).any():
        ids = np.where(kept, ids, ids[[kept.argmax()]])
    try:
        distinct, number = _factorise(ids)
        complete = all(id_ is not None and id_ == id_ for id_ in distinct)
    except TypeError:
        complete = False
    if not complete:
        raise ValueError("`groups` holds missing or mixed ids. Give each row a number or a name.")
    sizes = np.bincount(number)
    return (sizes.cumsum() - sizes)[number].astype(np.int32)


def _factorise(ids: np.ndarray) -> tuple[Any, np.ndarray]:
    """The ids that might be missing ones, and each row's place among the sorted, distinct ids."""
    if ids.dtype.kind not in "OUT":
        distinct, number = np.unique(ids, return_inverse=True)
        return distinct[-1:], number
    cells = ids.tolist()  # Hashing strings is far quicker than sorting them.
    places = {id_: place for place, id_ in enumerate(sorted(set(cells)))}
    return places, np.fromiter(map(places.__getitem__, cells), int, len(cells))
