"""What k-NN and trees have in common."""

from collections.abc import Callable
from typing import Any

import jax

from jaxclf._core import (
    Array,
    ArrayLike,
    Table,
    check_table,
    read_features,
)


def read_table(
    x: ArrayLike, labels: ArrayLike, weights: ArrayLike | None, where: ArrayLike | None
) -> Table:
    table = check_table(x, labels, weights, where)
    if not table.x.shape[1]:
        raise ValueError(f"`x` must have at least one column, not shape {table.x.shape}.")
    return table


def read_queries(x: ArrayLike, columns: int) -> tuple[Array, tuple[int, ...]]:
    """`x` of shape `(..., columns)` as a matrix, and its leading shape."""
    x = read_features(x, columns)
    return x.reshape(-1, columns), x.shape[:-1]


def over_stack(function: Callable[..., Any], axes: int) -> Callable[..., Any]:
    """Map `function(model, queries)` over the leading axes that `vmap` gave a model."""
    for _ in range(axes):
        function = jax.vmap(function, in_axes=(0, None))
    return function
