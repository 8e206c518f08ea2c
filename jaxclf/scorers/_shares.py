"""What k-NN and trees have in common: both answer with a share of positives."""

import abc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxclf._core import (
    Array,
    ArrayLike,
    LogOddsModel,
    Table,
    check_table,
    read_features,
)

_LEAST_SHARE = 2.0**-24
"""The gap between 1 and the float32 below it."""


class ShareModel(LogOddsModel):
    """A model whose probabilities come first, and may be exactly 0 or 1."""

    @abc.abstractmethod
    def predict_proba(self, x: ArrayLike) -> jax.Array: ...

    def __call__(self, x: ArrayLike) -> jax.Array:
        """The log-odds of `predict_proba(x)`, kept finite: shares of 0 and 1 give ±16.6."""
        share = self.predict_proba(x).clip(_LEAST_SHARE, 1 - _LEAST_SHARE)
        return jnp.log(share / (1 - share))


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
