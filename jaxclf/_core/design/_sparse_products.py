"""A sparse matrix's product with a vector: in ELLPACK form for XLA, and SciPy's on the host."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import IN_BOUNDS, TileCells
from jaxclf._core.base import Array

_WIDTHS = np.arange(1, 65)
_SEGMENT_COST = 6
"""Adding a segment's sum to its row takes about as long as this many entries."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class EllMatrix:
    """Rows are cut into segments of one width, which may lie in any order.

    A short segment is padded with zeros, at an index that it holds already.
    """

    rows: jax.Array
    """`(segments,)`: the row of each."""
    indices: jax.Array
    values: jax.Array
    size: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, matrix: Any, values: np.ndarray) -> "EllMatrix":
        """The rows of a CSR matrix or the columns of a CSC one, with `values` as its data."""
        lengths = np.diff(matrix.indptr)
        width = _best_width(lengths)
        segments = -(-lengths // width)
        rows = np.repeat(np.arange(len(lengths), dtype=np.int32), segments)
        first_segments = segments.cumsum() - segments
        starts = (matrix.indptr[:-1] - first_segments * width)[rows] + np.arange(len(rows)) * width
        # Segments that read one stretch of a long vector go together, so that it stays in cache.
        order = np.argsort(matrix.indices[starts] // TileCells.SPARSE_STRETCH, kind="stable")
        rows, starts = rows[order], starts[order]
        ends = matrix.indptr[rows + 1, None]
        places = starts.astype(ends.dtype)[:, None] + np.arange(width, dtype=ends.dtype)
        padding = places >= ends
        np.minimum(places, ends - 1, out=places)
        indices, values = matrix.indices[places].astype(np.int32, copy=False), values[places]
        values[padding] = 0
        put = jax.device_put
        return cls(put(rows), put(indices), put(values), len(lengths))

    def times(self, vector: Array, power: int = 1) -> jax.Array:
        """The product with the entries raised to `power`."""
        picked = jnp.asarray(vector).at[self.indices].get(**IN_BOUNDS)
        sums = jnp.sum(self.values**power * picked, axis=1)
        return jnp.zeros(self.size, sums.dtype).at[self.rows].add(sums, **IN_BOUNDS)


def _best_width(lengths: np.ndarray) -> int:
    distinct, counts = np.unique(lengths, return_counts=True)
    costs = [(width + _SEGMENT_COST) * (-(-distinct // width) @ counts) for width in _WIDTHS]
    return int(_WIDTHS[np.argmin(costs)])


class HostMatrix:
    """The same interface for NumPy."""

    def __init__(self, matrix: Any) -> None:
        self._powers, self.size = {1: matrix}, matrix.shape[0]

    @classmethod
    def of(cls, matrix: Any, values: np.ndarray) -> "HostMatrix":
        from scipy.sparse import csr_array

        shape = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
        return cls(csr_array((values, matrix.indices, matrix.indptr), shape))

    def times(self, vector: Array, power: int = 1) -> np.ndarray:
        if power not in self._powers:
            self._powers[power] = self._powers[1].power(power)
        return self._powers[power] @ vector
