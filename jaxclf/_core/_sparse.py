"""SciPy sparse matrices, laid out so that a product with either side is a gather and a sum."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from jaxclf._core._arrays import Array, aligned_zeros, is_traced
from jaxclf._core._reading import as_array

_MAX_ENTRIES = 2**30
_WIDTHS = np.arange(1, 65)
_STRIP_COST = 6
"""Adding a strip's sum to its line takes about as long as this many entries."""


def read_sparse(x: Any) -> scipy.sparse.csr_array:
    """A matrix in any of SciPy's formats, with repeated entries added up."""
    if x.ndim != 2:
        raise ValueError(f"`x` must be a matrix with a row for each example, not shape {x.shape}.")
    if x.nnz > _MAX_ENTRIES:
        raise ValueError(f"A sparse `x` takes at most {_MAX_ENTRIES:,} entries, not {x.nnz:,}.")
    x = scipy.sparse.csr_array(x)
    as_array("x", x.data)
    if not x.has_canonical_format:
        x = x.copy()
        x.sum_duplicates()
    return x


def broken_rows(x: scipy.sparse.csr_array, kept: Array | None) -> np.ndarray:
    """Which rows hold NaN or infinity. It raises if one of them is known to be kept."""
    entries = np.flatnonzero(~np.isfinite(x.data))
    rows = np.searchsorted(x.indptr, entries, side="right") - 1
    if not is_traced(kept):
        for entry, row in zip(entries, rows, strict=True):
            if kept is None or kept[row]:
                raise ValueError(
                    f"`x` holds {x.data[entry]} in row {row}, column {x.indices[entry]}. "
                    "Fill in missing values, or leave such rows out."
                )
    return np.bincount(rows, minlength=x.shape[0]) > 0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Strips:
    """The lines of a matrix, each cut into strips of one width and padded with zeros."""

    lines: jax.Array
    """`(strips,)`: whose they are."""
    indices: jax.Array
    values: jax.Array
    size: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, matrix: Any, values: np.ndarray) -> "Strips":
        """The rows of a CSR matrix or the columns of a CSC one, with `values` as its data."""
        lengths = np.diff(matrix.indptr)
        distinct, counts = np.unique(lengths, return_counts=True)
        costs = [(width + _STRIP_COST) * (-(-distinct // width) @ counts) for width in _WIDTHS]
        width = int(_WIDTHS[np.argmin(costs)])
        pieces = -(-lengths // width)
        lines = np.repeat(np.arange(len(lengths), dtype=np.int32), pieces)
        used = np.full(len(lines), width, np.int8)
        used[pieces.cumsum()[pieces > 0] - 1] = (lengths[pieces > 0] - 1) % width + 1
        filled = np.arange(width, dtype=np.int8) < used[:, None]

        def padded(entries: np.ndarray, dtype: Any) -> jax.Array:
            array = aligned_zeros(filled.shape, dtype)
            array[filled] = entries
            return jax.device_put(array)

        indices, values_ = padded(matrix.indices, np.int32), padded(values, values.dtype)
        return cls(jax.device_put(lines), indices, values_, len(lengths))

    def times(self, vector: jax.Array, power: int = 1) -> jax.Array:
        """The product with the entries raised to `power`."""
        picked = vector.at[self.indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
        sums = jnp.sum(self.values**power * picked, axis=1)
        totals = jnp.zeros(self.size, sums.dtype).at[self.lines]
        return totals.add(
            sums, indices_are_sorted=True, mode="promise_in_bounds", wrap_negative_indices=False
        )
