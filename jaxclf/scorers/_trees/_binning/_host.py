"""Binning a table in host memory, a column at a time and on several threads."""

import numpy as np

from jaxclf._core.backend import aligned_zeros, default_float
from jaxclf._core.base import Array
from jaxclf.scorers._trees._binning._bins import Bins, bin_column, cut_column
from jaxclf.scorers._trees._binning._sorting import column_keys, each_column, in_order, sort_column

_MOST_BUCKET_BITS = 20


def bin_on_host(x: Array, weights: Array | None, bins: int) -> Bins:
    """As `bin_columns`, but the order of all the columns would take as much memory as `x`."""
    codes = aligned_zeros(x.shape[::-1], np.min_scalar_type(bins))
    ends = np.zeros((x.shape[1], bins, 2), np.int32)
    if weights is not None:  # Rounded as JAX would, so that both engines cut alike.
        weights = weights.astype(default_float()).astype(float)

    def fill(place: int, values: Array) -> None:
        if weights is None:
            codes[place], ends[place] = _by_value(values, bins)
        else:
            codes[place], ends[place] = bin_column(sort_column(values)[0], weights, bins)

    each_column(x, fill)
    return Bins(codes, ends)


def _by_value(values: Array, bins: int) -> Bins:
    """Without weights, only the values need sorting. Each row then looks up its bin's ends."""
    keys = column_keys(values)
    ordered = np.sort(keys)
    column = in_order(np.arange(len(keys), dtype=np.int32), ordered, values)
    starts, ends = cut_column(column, None, bins)
    marks = np.unique(np.append(ordered[ends], ordered[-1]))
    mark, holders = _search(marks, keys), np.zeros(len(marks), np.int32)
    holding = np.flatnonzero(marks.take(mark) == keys)
    holders[mark[holding]] = holding
    codes = starts.searchsorted(ordered.searchsorted(marks), "right")
    return Bins(
        codes.astype(np.min_scalar_type(bins)).take(mark),
        holders[marks.searchsorted(ordered[ends])],
    )


def _search(marks: Array, keys: Array) -> Array:
    """`searchsorted`, for keys within the marks. A table of leading bits settles most."""
    # The last mark may be NaN's, far above the others.
    first, last = int(marks[0]), int(marks[-2:][0])
    shift = max(1, (last - first).bit_length() - min(len(keys).bit_length(), _MOST_BUCKET_BITS))
    buckets = (marks.clip(max=last) >> shift) - (first >> shift)
    table = np.arange(len(marks), dtype=np.int32).repeat(np.diff(buckets, prepend=-1))
    found = table.take((keys >> shift) - (first >> shift), mode="clip").astype(np.intp)
    later = np.flatnonzero(marks.take(found) < keys)
    found[later] = marks.searchsorted(keys[later])
    return found
