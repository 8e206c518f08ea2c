"""`sort_by_key` for NumPy arrays."""

import sys

import numpy as np

_HIGH, _LOW = (1, 0) if sys.byteorder == "little" else (0, 1)


def sort_on_host(keys: np.ndarray, tags: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    if keys.dtype.itemsize == 8:
        # The high words settle nearly every row, and a merge sort skips what is in order.
        _, order = sort_on_host((keys >> 32).astype(np.int32), None)
        order = take_on_host(order, np.argsort(take_on_host(keys, order), kind="stable"))
        return take_on_host(keys, order), order if tags is None else take_on_host(tags, order)
    packed = np.left_shift(keys, 32, dtype=np.int64)  # Each key above its tag, in one word.
    packed |= np.arange(keys.shape[-1], dtype=np.int32) if tags is None else tags
    packed.sort()
    words = packed[..., None].view(np.int32)
    return words[..., _HIGH], words[..., _LOW]


def take_on_host(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    if 1 in (values.ndim, index.ndim):
        return values.take(index, axis=-1)
    return np.take_along_axis(values, index[(None,) * (values.ndim - index.ndim)], axis=-1)
