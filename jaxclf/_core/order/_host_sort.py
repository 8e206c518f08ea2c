"""`sort_by_key` for NumPy arrays."""

import functools
import io
import platform
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from jaxclf._core.backend import host_tiles

_HIGH, _LOW = (1, 0) if sys.byteorder == "little" else (0, 1)
_NETWORK = 256
"""NumPy sorts this many int64 in vector registers, without partitioning them."""


def sort_on_host(keys: np.ndarray, tags: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    if keys.dtype.itemsize == 8:
        # The high words settle nearly every row, and a merge sort skips what is in order.
        _, order = sort_on_host((keys >> 32).astype(np.int32), None)
        order = take_on_host(order, np.argsort(take_on_host(keys, order), kind="stable"))
        return take_on_host(keys, order), order if tags is None else take_on_host(tags, order)

    if keys.ndim == 1 and tags is not None and tags.dtype == bool and not _stalls(len(keys)):
        return _sort_with_flags(keys, tags)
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
    words = packed[..., None].view(np.int32)
    if _stalls(packed.shape[-1]):
        for row in np.ndindex(packed.shape[:-1]):
            packed[row] = _bucket_sort(packed[row], words[row][:, _HIGH].copy())
    else:
        packed.sort()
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
    if values.ndim == 1 and not values.flags.contiguous:  # `take` would copy it all first.
        return values[index]
    if 1 in (values.ndim, index.ndim):
        return values.take(index, axis=-1)
    return np.take_along_axis(values, index[(None,) * (values.ndim - index.ndim)], axis=-1)


def _sort_with_flags(keys: np.ndarray, flags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keys of one sign have a bit to spare for a flag, and 32 bits sort twice as fast as 64."""
    words, low, high = np.empty(len(keys), np.uint32), 0, len(keys)
    for part in host_tiles(len(keys)):
        packed, negative = keys[part].view(np.uint32) << 1 | flags[part], keys[part] < 0
        below, above = packed.compress(negative), packed.compress(~negative)
        words[low : low + len(below)], words[high - len(above) : high] = below, above
        low, high = low + len(below), high - len(above)
    words[:low].sort()
    words[low:].sort()
    flags = np.bitwise_and(words, 1, dtype=np.uint8, casting="unsafe")
    words >>= 1
    words[:low] |= 2**31
    return words.view(np.int32), flags


def _stalls(rows: int) -> bool:
    return rows > 64 * _NETWORK and _partitioning_stalls()


@functools.cache
def _partitioning_stalls() -> bool:
    """Whether NumPy's quicksort is crippled here. Both sorts give the same result."""
    listing = Path("/proc/cpuinfo")
    with listing.open() if listing.exists() else io.StringIO(platform.processor()) as file:
        processor = file.read(512)
    show_config: Any = np.show_config  # Older NumPy's stub knows no `mode`.
    return _is_zen_4(processor, show_config("dicts")["SIMD Extensions"].get("found", []))


def _is_zen_4(processor: str, extensions: list[str]) -> bool:
    """NumPy partitions with an AVX-512 store that Zen 4 runs in microcode, ten times as slowly.

    AMD's family 25 is Zen 3, which has no AVX-512, and Zen 4.
    """
    family_25 = "AuthenticAMD" in processor and re.search(r"(?i)family\W+25\b", processor)
    return bool(family_25) and any(name.startswith("AVX512") for name in extensions)


def _bucket_sort(packed: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Sort without partitioning: fill buckets, sort short blocks, merge where they overlap."""
    from scipy.sparse import csr_array  # Slow to import, and most processors never get here.

    rows, low, high = len(keys), int(keys.min()), int(keys.max())
    shift = max(1, (high - low).bit_length() - rows.bit_length() + 2)
    buckets = keys >> shift
    buckets -= low >> shift
    shape = (1, (high >> shift) - (low >> shift) + 1)
    # Turning a sparse row into columns is a counting sort, which NumPy lacks.
    bucketed = csr_array((packed, buckets, np.array([0, rows], np.int32)), shape=shape).tocsc().data
    bucketed[: rows - rows % _NETWORK].reshape(-1, _NETWORK).sort()
    bucketed.sort(kind="stable")
    return bucketed
