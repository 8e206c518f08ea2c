"""A sparse matrix as a `Design`. It is centred and scaled on the host."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclf._core.backend import is_traced, namespace
from jaxclf._core.base import Array
from jaxclf._core.design._protocol import Design, scale_of
from jaxclf._core.design._sparse_products import EllMatrix, HostMatrix
from jaxclf._core.inputs import broken_rows


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class SparseMatrix:
    """Scaled entries, by row and by column. The other fields mean what they do in a `Design`."""

    by_row: EllMatrix | HostMatrix
    by_column: EllMatrix | HostMatrix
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

    def design(self, live: Array, *, intercept: bool) -> "SparseDesign":
        xp = namespace(live)
        return SparseDesign(
            x=self,
            live=live,
            centre=xp.zeros_like(self.scale),
            spread=xp.where(xp.any(live & self.broken), np.nan, self.spread),
            typical=xp.asarray(self.typical),
            scale=xp.asarray(self.scale),
            ones=xp.asarray(intercept, self.dtype),
        )


def scale_sparse(
    x: Any, kept: Array, dtype: np.dtype, engine: Any, *, shift: bool
) -> tuple[SparseMatrix, np.ndarray]:
    """`(x - origin, origin)`. A shift fills a column, so only those over half full get one."""
    from scipy.sparse import csr_array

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
        x = x - csr_array(~dropped[:, None]) @ csr_array(origin[None])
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
    kind = HostMatrix if engine is np else EllMatrix
    by_column = kind.of(columns, columns.data.astype(dtype, copy=False))
    values = x.data * inverse[x.indices]
    with np.errstate(over="ignore"):
        matrix = SparseMatrix(
            by_row=kind.of(x, values.astype(dtype, copy=False)),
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
    x: SparseMatrix
    live: Array
    centre: Array
    spread: Array
    typical: Array
    scale: Array
    ones: Array

    def narrow(self) -> None:
        return None

    def with_all_rows(self) -> "SparseDesign":
        return dataclasses.replace(self, live=~self.x.broken)

    def map_blocks(self, visit: Callable[..., Any], *vectors: Array) -> tuple[Any, Any]:
        return visit(_SparseBlock(self, power=1), *vectors)


class _SparseBlock(NamedTuple):
    """All the rows, with their entries raised to `power`."""

    design: SparseDesign
    power: int

    def times(self, theta: Array) -> Array:
        xp = namespace(theta)
        design = self.design
        scores = design.x.by_row.times(theta[:-1], self.power) + design.ones * theta[-1]
        return xp.where(design.live, scores, 0)

    def transposed_times(self, values: Array) -> Array:
        xp = namespace(values)
        design, values = self.design, xp.where(self.design.live, values, 0)
        return xp.append(design.x.by_column.times(values, self.power), design.ones * values.sum())

    def squared(self) -> "_SparseBlock":
        return self._replace(power=2)
