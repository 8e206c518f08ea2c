"""Rows that belong together, such as the visits of one patient."""

from typing import Any

import numpy as np

from jaxclf._core.backend import is_traced
from jaxclf._core.base import Array, Ids
from jaxclf._core.order._running import cuts
from jaxclf._core.order._sort import order_keys, sort_by_key, unsort


def read_groups(groups: Ids, rows: int, where: Array | None) -> Array:
    """Turn ids of any kind into numbers below `rows`: how many rows have a smaller id."""
    ids: Any = groups if is_traced(groups) else np.asarray(groups)
    if ids.shape != (rows,):
        raise ValueError(f"`groups` must hold one id for each of {rows} rows, not {ids.shape}.")
    if is_traced(ids):
        keys, order = sort_by_key(order_keys(ids if ids.itemsize >= 4 else ids.astype(float)))
        return unsort(cuts(keys)[:-1], order)
    if where is not None and not is_traced(where) and (kept := np.asarray(where)).any():
        ids = np.where(kept, ids, ids[[kept.argmax()]])
    try:
        distinct, number, sizes = np.unique(ids, return_inverse=True, return_counts=True)
        complete = all(id_ is not None and id_ == id_ for id_ in distinct[[0, -1]])
    except TypeError:
        complete = False
    if not complete:
        raise ValueError("`groups` holds missing or mixed ids. Give each row a number or a name.")
    return (sizes.cumsum() - sizes)[number].astype(np.int32)
