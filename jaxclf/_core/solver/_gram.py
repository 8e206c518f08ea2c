"""The product behind a Hessian, which on a CPU takes most of a Newton step."""

from typing import Any

import numpy as np

from jaxclf._core.backend import by_platform, cond, dot, unbatched
from jaxclf._core.base import Array


def weighted_gram(columns: Array, weights: Array, rough: Any, needed: Any) -> Array:
    """`columns @ diag(weights) @ columns.T`, as float64.

    If it may be `rough`, the columns' own floats do the work, in half the time. Under `vmap`, a fit
    that has ended takes steps until all have, and those are not `needed`. None for `rough`
    compiles no choice.
    """
    if rough is None:
        return _product(columns, weights, np.float64)

    def in_full(columns: Array, weights: Array, *_: Any) -> Array:
        return _product(columns, weights, np.float64)

    return by_platform(unbatched(_cheapest), in_full, columns, weights, rough, needed)


def _cheapest(columns: Array, weights: Array, rough: Any, needed: Any) -> Array:
    def either() -> Array:
        return cond(
            rough,
            lambda: _product(columns, weights, columns.dtype),
            lambda: _product(columns, weights, np.float64),
        )

    return cond(needed, either, lambda: np.zeros((len(columns),) * 2, np.float64))


def _product(columns: Array, weights: Array, dtype: Any) -> Array:
    columns, weights = columns.astype(dtype), weights.astype(dtype)
    return dot(columns * weights[None], columns.T).astype(np.float64)
