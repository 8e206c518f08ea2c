"""Reading and checking SciPy sparse matrices."""

import sys
from typing import Any

import numpy as np

from jaxclf._core.backend import is_traced
from jaxclf._core.base import Array
from jaxclf._core.inputs._reading import as_array

_MAX_ENTRIES = 2**30


def is_sparse(x: Any) -> bool:
    """SciPy is slow to import, and whoever holds a sparse matrix has imported it."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(x)


def read_sparse(x: Any) -> Any:
    """A matrix in any of SciPy's formats as CSR, with repeated entries added up."""
    from scipy.sparse import csr_array

    if x.ndim != 2:
        raise ValueError(f"`x` must be a matrix with a row for each example, not shape {x.shape}.")
    if x.nnz > _MAX_ENTRIES:
        raise ValueError(f"A sparse `x` takes at most {_MAX_ENTRIES:,} entries, not {x.nnz:,}.")
    x = csr_array(x)
    as_array("x", x.data)
    if not x.has_canonical_format:
        x = x.copy()
        x.sum_duplicates()
    return x


def broken_rows(x: Any, kept: Array | None) -> np.ndarray:
    """Which CSR rows hold NaN or infinity. It raises if one of them is known to be kept."""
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
