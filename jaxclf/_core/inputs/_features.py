"""Checked features and labels: what every fit starts from."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxclf._core.backend import any_of, fetch, is_traced, namespace
from jaxclf._core.base import Array, ArrayLike, PerRow, SciPySparse
from jaxclf._core.inputs._checks import check_rows, read_rows, require, shown
from jaxclf._core.inputs._reading import as_array
from jaxclf._core.inputs._sparse import is_sparse, read_sparse
from jaxclf._core.inputs._weights import refuse_beyond_jax, weight_scale, without_underflow


class NoRowsLeft(ValueError):
    """A table is empty, or all masked."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table:
    x: Array
    """`(n, d)`, as the caller holds it. `require_finite` checks its values."""
    positive: Array
    weights: Array
    """`(n,)`, with 0 for masked rows."""
    where: Array | None
    valid: Any
    weighted: bool
    """Whether the caller gave weights or a mask."""

    def rescaled(self) -> tuple["Table", Any]:
        """With host weights that float32 can hold, and what they were divided by."""
        if not self.weighted or not isinstance(self.weights, np.ndarray):
            return self, 1.0
        scale = weight_scale(self.weights)[0]
        return dataclasses.replace(self, weights=without_underflow(self.weights / scale)), scale


def check_table(
    x: ArrayLike | SciPySparse,
    labels: PerRow,
    weights: PerRow | None,
    where: PerRow | None,
    *,
    matrix: bool = True,
    sparse: bool = False,
) -> Table:
    """Unless `x` must be a `matrix`, its rows may have any shape. It may be `sparse`."""
    where = None if where is None else as_array("where", where)
    x = read_sparse(x) if sparse and is_sparse(x) else as_array("x", x, kept=where)
    x = x[:, None] if matrix and x.ndim == 1 else x
    if not x.ndim or not x.shape[0] or (matrix and x.ndim != 2):
        kind = NoRowsLeft if x.shape[:1] == (0,) else ValueError
        raise kind(f"`x` must be a matrix with a row for each example, not shape {x.shape}.")
    if matrix and not sparse and not x.shape[1]:  # A linear fit may be its intercept alone.
        raise ValueError(f"`x` must have at least one column, not shape {x.shape}.")
    arrays = read_rows(labels, weights, where)
    for name, array in arrays.items():
        if array.shape != x.shape[:1]:
            raise ValueError(
                f"`{name}` must have shape {x.shape[:1]}, one entry for each row of `x`, but has "
                f"shape {array.shape}. The order is `(x, labels)`; for several fits use `jax.vmap`."
            )
    # The features say where the work starts, so that the host can keep their digits.
    arrays = arrays if isinstance(x, jax.Array) else fetch(arrays)
    positive, weights, where, valid = check_rows(**arrays)
    weighted = len(arrays) > 1
    weights = np.ones(x.shape[0]) if weights is None else weights
    if where is not None:
        if isinstance(where, jax.Array):
            refuse_beyond_jax(weights)
        weights = namespace(weights, where).where(where, weights, 0)
    if is_traced(left := any_of(weights > 0)):
        valid &= left
    elif not left:
        raise NoRowsLeft("No rows are left: all are masked or have zero weight.")
    return Table(
        x=x, positive=positive, weights=weights, where=where, valid=valid, weighted=weighted
    )


def require_both_classes(positive: Array, live: Array | bool) -> Any:
    both = any_of(live & positive) & any_of(live & ~positive)
    return require(both, "`labels` holds one class only among the rows kept; both are needed.")


def read_features(x: ArrayLike | SciPySparse, columns: int, *, sparse: bool = False) -> Array:
    """A model's input, as `(..., columns)`."""
    x = read_sparse(x) if sparse and is_sparse(x) else as_array("x", x)
    # A traced vector of one is taken for a row, which is what `vmap` hands over.
    if columns == 1 and x.ndim == 1 and (x.shape[0] != 1 or not is_traced(x)):
        x = x[:, None]
    if x.shape[-1:] != (columns,):
        raise ValueError(f"`x` must have the model's {columns} columns, not shape {x.shape}.")
    return x


def require_finite(x: Array, where: Array | None = None, *, name: str = "x") -> Any:
    """Check the values of features `(..., d)`, naming the first cell at fault."""
    ok = namespace(x).isfinite(x)
    ok = ok if where is None else ok | ~where[..., None]

    def message() -> str:
        *row, column = np.unravel_index(np.argmin(ok), ok.shape)
        return (
            f"`{name}` holds {shown(x[*row, column])} in row {row[-1] if row else 0}, "
            f"column {column}. Fill in missing values, or leave such rows out."
        )

    return require(ok.all(), message)


def read_queries(x: ArrayLike, columns: int) -> tuple[Array, tuple[int, ...]]:
    """`x` of shape `(..., columns)` as a matrix, and its leading shape."""
    x = read_features(x, columns)
    return x.reshape(-1, columns), x.shape[:-1]
