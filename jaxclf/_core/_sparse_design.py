"""A sparse matrix as the solver sees it. It is centred and scaled on the host."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from jaxclf._core._arrays import Array, is_traced
from jaxclf._core._design import Design, scale_of
from jaxclf._core._sparse import Strips, broken_rows


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class SparseMatrix:
    """Scaled entries, by row and by column. The other fields mean what they do in a `Design`."""

    by_row: Strips
    by_column: Strips
    broken: Array
    """The rows whose NaN or infinite entries were dropped."""
    spread: Array
    typical: Array
    scale: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.by_row.size, self.by_column.size

    @property
    def dtype(self) -> np.dtype:
        return self.scale.dtype

    def design(self, live: jax.Array, *, intercept: bool) -> "SparseDesign":
        return SparseDesign(
            x=self,
            live=live,
            centre=jnp.zeros_like(self.scale),
            spread=jnp.where(jnp.any(live & self.broken), jnp.nan, self.spread),
            typical=jnp.asarray(self.typical),
            scale=jnp.asarray(self.scale),
            ones=jnp.asarray(intercept, self.dtype),
        )


def sparse_to_device(
    x: scipy.sparse.csr_array, kept: Array, dtype: np.dtype, *, shift: bool
) -> tuple[SparseMatrix, np.ndarray]:
    """`(x - origin, origin)`. A shift fills a column, so only those over half full get one."""
    broken, rows = broken_rows(x, kept), x.shape[0]
    dropped = broken if is_traced(kept) else ~np.asarray(kept)
    if dropped.any():
        x, rows = x.copy(), rows - dropped.sum()
        x.data[np.repeat(dropped, np.diff(x.indptr))] = 0
        x.eliminate_zeros()
    x = x.astype(np.promote_types(x.dtype, dtype), copy=False)
    columns = x.tocsc()
    origin = np.zeros(x.shape[1], x.dtype)
    if shift and len(full := np.flatnonzero(np.diff(columns.indptr) > rows / 2)):
        origin[full] = [np.median(columns[:, [at]].toarray()[~dropped]) for at in full]
        x = x - scipy.sparse.csr_array(~dropped[:, None]) @ scipy.sparse.csr_array(origin[None])
        columns = x.tocsc()
    lengths = np.diff(columns.indptr)

    def per_column(combine: np.ufunc, values: np.ndarray) -> np.ndarray:
        totals = np.zeros(len(lengths))
        totals[lengths > 0] = combine.reduceat(values, columns.indptr[:-1][lengths > 0])
        return totals

    sizes = np.abs(columns.data)
    spread = per_column(np.maximum, sizes)
    scale = scale_of(spread)
    typical = np.where(spread > 0, per_column(np.add, sizes) / np.maximum(lengths, 1) / scale, 1)
    del sizes

    inverse = (1 / scale).astype(x.dtype)
    columns.data *= np.repeat(inverse, lengths)
    by_column = Strips.of(columns, columns.data.astype(dtype, copy=False))
    values = x.data * inverse[x.indices]
    with np.errstate(over="ignore"):
        matrix = SparseMatrix(
            by_row=Strips.of(x, values.astype(dtype, copy=False)),
            by_column=by_column,
            broken=broken,
            spread=np.where(spread > 0, spread.clip(np.finfo(dtype).tiny), 0).astype(dtype),
            typical=typical.astype(dtype),
            scale=scale.astype(dtype),
        )
    return matrix, origin.astype(float)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class SparseDesign(Design):
    """It is its own one block."""

    x: Any
    power: int = dataclasses.field(default=1, metadata={"static": True})

    @property
    def is_narrow(self) -> bool:
        return False

    def with_all_rows(self, x: Any) -> "SparseDesign":
        return dataclasses.replace(self, live=~self.x.broken)

    def sweep(self, visit: Callable[..., Any], *vectors: jax.Array, **_: Any) -> tuple[Any, Any]:
        return visit(self, *vectors)

    def times(self, theta: jax.Array) -> jax.Array:
        scores = self.x.by_row.times(theta[:-1], self.power) + self.ones * theta[-1]
        return jnp.where(self.live, scores, 0)

    def transposed_times(self, values: jax.Array) -> jax.Array:
        values = jnp.where(self.live, values, 0)
        return jnp.append(self.x.by_column.times(values, self.power), self.ones * values.sum())

    def squared(self) -> "SparseDesign":
        return dataclasses.replace(self, power=2)
