"""`sort_by_key` for NumPy arrays."""

import functools
import sys
import timeit

import numpy as np

_HIGH, _LOW = (1, 0) if sys.byteorder == "little" else (0, 1)
_NETWORK = 256
"""NumPy sorts this many int64 in vector registers, without partitioning them."""


def sort_on_host(keys: np.ndarray, tags: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    if keys.dtype.itemsize == 8:
        # The high words settle nearly every row, and a merge sort skips what is in order.
        _, order = sort_on_host((keys >> 32).astype(np.int32), None)
        order = take_on_host(order, np.argsort(take_on_host(keys, order), kind="stable"))
        return take_on_host(keys, order), order if tags is None else take_on_host(tags, order)

    packed = np.left_shift(keys, 32, dtype=np.int64)
    packed |= np.arange(keys.shape[-1], dtype=np.int32) if tags is None else tags
    if keys.shape[-1] <= 64 * _NETWORK or not _partitioning_stalls():
        packed.sort()
    elif keys.ndim == 1:
        packed = _bucket_sort(packed, keys)
    else:
        for row in np.ndindex(keys.shape[:-1]):
            packed[row] = _bucket_sort(packed[row], keys[row])
    words = packed[..., None].view(np.int32)
    return words[..., _HIGH], words[..., _LOW]


def take_on_host(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    return values.take(index) if values.ndim == 1 else np.take_along_axis(values, index, axis=-1)


@functools.cache
def _partitioning_stalls() -> bool:
    """Whether NumPy's quicksort is crippled here, as its AVX-512 code is on AMD's Zen 4.

    A long sort should take some three times as long as short ones of the same total size. On such
    a processor it takes over ten. The answer chooses between two sorts that give the same result.
    """
    sample = np.random.default_rng(0).integers(2**62, size=(64, _NETWORK))
    long = min(timeit.repeat(lambda: np.sort(sample, axis=None), number=1, repeat=3))
    short = min(timeit.repeat(lambda: np.sort(sample), number=1, repeat=3))
    return long > 6 * short


def _bucket_sort(packed: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Sort without partitioning: deal into buckets, sort short blocks, merge where they overlap."""
    from scipy.sparse import csr_array  # Slow to import, and most processors never get here.

    rows, low, high = len(keys), int(keys.min()), int(keys.max())
    shift = max(1, (high - low).bit_length() - rows.bit_length() + 2)
    buckets = keys >> shift
    buckets -= low >> shift
    shape = (1, (high >> shift) - (low >> shift) + 1)
    # Turning a sparse row into columns is a counting sort, which NumPy lacks.
    dealt = csr_array((packed, buckets, np.array([0, rows], np.int32)), shape=shape).tocsc().data
    dealt[: rows - rows % _NETWORK].reshape(-1, _NETWORK).sort()
    dealt.sort(kind="stable")
    return dealt
