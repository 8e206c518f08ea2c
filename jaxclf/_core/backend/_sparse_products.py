"""A sparse matrix's product with a vector: in ELLPACK form for XLA, and SciPy's on the host."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend._arrays import aligned_zeros
from jaxclf._core.base import Array

_WIDTHS = np.arange(1, 65)


_SEGMENT_COST = 6
"""Adding a segment's sum to its row takes about as long as this many entries."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class EllMatrix:
    """Rows are cut into segments of one width, and the last of each is padded with zeros."""

    rows: jax.Array
    """`(segments,)`: the row of each."""
    indices: jax.Array
    values: jax.Array
    size: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, matrix: Any, values: np.ndarray) -> "EllMatrix":
        """The rows of a CSR matrix or the columns of a CSC one, with `values` as its data."""
        lengths = np.diff(matrix.indptr)
        distinct, counts = np.unique(lengths, return_counts=True)
        costs = [(width + _SEGMENT_COST) * (-(-distinct // width) @ counts) for width in _WIDTHS]
        width = int(_WIDTHS[np.argmin(costs)])
        segments = -(-lengths // width)
        rows = np.repeat(np.arange(len(lengths), dtype=np.int32), segments)
        used = np.full(len(rows), width, np.int8)
        used[segments.cumsum()[segments > 0] - 1] = (lengths[segments > 0] - 1) % width + 1
        filled = np.arange(width, dtype=np.int8) < used[:, None]

        def padded(entries: np.ndarray, dtype: Any) -> jax.Array:
            array = aligned_zeros(filled.shape, dtype)
            array[filled] = entries
            return jax.device_put(array)

        indices, values_ = padded(matrix.indices, np.int32), padded(values, values.dtype)
        return cls(jax.device_put(rows), indices, values_, len(lengths))

    def times(self, vector: Array, power: int = 1) -> jax.Array:
        """The product with the entries raised to `power`."""
        picked = (
            jnp.asarray(vector)
            .at[self.indices]
            .get(mode="promise_in_bounds", wrap_negative_indices=False)
        )
        sums = jnp.sum(self.values**power * picked, axis=1)
        totals = jnp.zeros(self.size, sums.dtype).at[self.rows]
        return totals.add(
            sums, indices_are_sorted=True, mode="promise_in_bounds", wrap_negative_indices=False
        )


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
