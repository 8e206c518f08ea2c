"""The columns that are most like a given one."""

from typing import Any

import numpy as np

from jaxclf._core.backend import namespace, on_mesh, without_compiling
from jaxclf._core.base import Array, Indices
from jaxclf._core.inputs import nan_unless
from jaxclf.factorisation._cell_model import check_model
from jaxclf.factorisation._low_rank import LowRank
from jaxclf.factorisation._recommend._top_k import Recommendations, recommend
from jaxclf.factorisation._responses import check_indices, read_indices


@on_mesh
def similar_columns(model: LowRank, columns: Indices, *, k: int) -> Recommendations:
    """For each of `columns`, the `k` others whose factors have the greatest cosine with its own.

    Args:
        model: a `LowRank` of rank 1 or more.
        columns: indices, in any shape.
        k: the length of each list.

    Returns:
        `Recommendations` of shape `(*columns.shape, k)`, whose scores are the cosines. A column
        whose factors are all 0 has cosine 0 with others, and its own list is empty.

    Raises:
        ValueError: if `model` is not one `LowRank` with factors, `k` is below 1, or an index is out
            of range. Under `jit`, an invalid index gives NaN scores and columns of -1 instead.

    >>> import numpy as np
    >>> from jaxclf.factorisation import LowRank, similar_columns
    >>> factors, zeros = np.array([[1.0, 0], [0, 1], [3, 1]]), np.zeros(3)
    >>> model = LowRank(
    ...     row_factors=factors, column_factors=factors, row_biases=zeros, column_biases=zeros
    ... )
    >>> print(similar_columns(model, 0, k=2).columns)
    [2 1]
    """
    count = check_model(model)
    if not isinstance(model, LowRank) or not np.shape(model.column_factors)[1]:
        raise ValueError("`model` must be a `LowRank` of rank 1 or more: columns need factors.")
    columns, valid = check_indices("columns", read_indices("columns", columns), count)
    each = np.arange(count)
    cosines = without_compiling(_as_cosines, model, valid)
    return recommend(cosines, k=k, seen=(each, each), rows=columns)


def _as_cosines(model: LowRank, valid: Any) -> LowRank:
    factors: Array = model._column_terms()[0]
    xp = namespace(factors)
    largest = xp.abs(factors).max(axis=1, keepdims=True)
    factors = factors / xp.where(largest > 0, largest, 1)
    unit = factors / xp.maximum(xp.linalg.norm(factors, axis=1, keepdims=True), 1)
    zeros = xp.zeros_like(unit[:, 0])
    biases = nan_unless(xp.where(largest[:, 0] > 0, zeros, -np.inf), valid)
    return LowRank(row_factors=unit, column_factors=unit, row_biases=biases, column_biases=zeros)
