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
    return sort_packed(
        pack(keys, np.arange(keys.shape[-1], dtype=np.int32) if tags is None else tags)
    )


def pack(keys: np.ndarray, tags: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Words of 64 bits, with a key above its tag. Tags must not be negative."""
    packed = np.left_shift(keys, 32, out=out, dtype=np.int64)
    packed |= tags
    return packed


def sort_packed(packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The keys and tags of `pack`'s words, which are sorted in place."""
    packed.sort()
    words = packed[..., None].view(np.int32)
    return words[..., _HIGH], words[..., _LOW]


def sort_by_two_on_host(groups: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, ...]:
    """Keys, rows and groups, sorted by a group that is not negative and then by key.

    One word holds the group, the row, and as many of the key's leading bits as there is room for.
    """
    row_bits, group_bits = (len(keys) - 1).bit_length(), int(groups.max()).bit_length()
    low, key_bits = int(keys.min()), 63 - row_bits - group_bits
    dropped = max(0, (int(keys.max()) - low).bit_length() - key_bits)
    packed = keys.astype(np.int64)
    packed -= low
    packed = (packed.view(np.uint64) >> dropped).view(np.int64)
    packed |= np.left_shift(groups, key_bits, dtype=np.int64)
    packed <<= row_bits
    packed |= np.arange(len(keys))
    packed.sort()
    order = packed & (2**row_bits - 1)
    packed >>= row_bits
    keys = keys.take(order)
    if len(wrong := np.flatnonzero((packed[1:] == packed[:-1]) & (keys[1:] < keys[:-1]))):
        close = np.flatnonzero(np.isin(packed, packed[wrong]))
        mended = close[np.lexsort((keys[close], packed[close]))]
        keys[close], order[close] = keys[mended], order[mended]
    return keys, order, packed >> key_bits


def take_on_host(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    if 1 in (values.ndim, index.ndim):
        return values.take(index, axis=-1)
    return np.take_along_axis(values, index[(None,) * (values.ndim - index.ndim)], axis=-1)
