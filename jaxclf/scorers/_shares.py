"""What k-NN and trees have in common: both answer with a share of positives."""

import abc
import operator
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp

from jaxclf._core import Array, ArrayLike, LogOddsModel, Table, as_array, check_table, is_traced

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
    x = as_array("x", x)
    if columns == 1 and x.ndim == 1 and len(x) != 1:
        x = x[:, None]
    if x.shape[-1:] != (columns,):
        raise ValueError(f"`x` must have the model's {columns} columns, not shape {x.shape}.")
    return x.reshape(-1, columns), x.shape[:-1]


def over_stack(function: Callable[..., Any], axes: int) -> Callable[..., Any]:
    """Map `function(model, queries)` over the leading axes that `vmap` gave a model."""
    for _ in range(axes):
        function = jax.vmap(function, in_axes=(0, None))
    return function


def check_size(name: str, value: Any, least: int, advice: str = "") -> int:
    """Read a whole number that sets the shape of an array."""
    if is_traced(value):
        raise ValueError(f"`{name}` sets the shapes of arrays, so it cannot be traced. {advice}")
    if not hasattr(value, "__index__") or as_array(name, value).dtype.kind not in "iu":
        raise ValueError(f"`{name}` must be an integer, not {value!r}.")
    if jnp.ndim(value) or value < least:
        raise ValueError(f"`{name}` must be one integer, at least {least}, not {value}.")
    return operator.index(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}, not {value!r}.")
