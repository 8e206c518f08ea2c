"""What a linear fit checks, beyond its table."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import default_float, is_traced, namespace
from jaxclf._core.base import Array, ArrayLike
from jaxclf._core.inputs import (
    Table,
    check_option,
    check_penalty,
    is_sparse,
    require,
    require_finite,
)
from jaxclf._core.solver import Scaled

_SPREAD_LIMIT = 1e30


def check_max_steps(value: ArrayLike) -> tuple[Array, Any]:
    steps, valid = check_option("max_steps", value, lambda s: s >= 1, "at least 1")
    return steps.clip(max=2**30), valid


def check_columns(table: Table, data: Scaled, *penalties: Array) -> Any:
    """Raise for what scaling found, which spares the data a pass of its own."""
    spread = data.design.spread
    limit = _SPREAD_LIMIT if spread.dtype == np.float32 else _SPREAD_LIMIT**5
    if is_traced(data):
        return jnp.all(spread <= limit)
    # Only a penalty makes it right to ignore a column too small for the solver's floats.
    unpenalised = not is_traced(penalties) and not any(penalty > 0 for penalty in penalties)
    spread = np.asarray(spread)
    beyond = ~(spread <= limit)
    if is_sparse(table.x):
        beyond |= (spread > 0) & (spread < 1 / limit) & unpenalised
    elif beyond.any():
        require_finite(table.x, table.where)
    elif unpenalised:
        tiny = np.flatnonzero(spread < 1 / limit)
        values = np.asarray(table.x[:, tiny][table.weights > 0], float) - data.origin[tiny]
        beyond[tiny] = (np.ptp(values, axis=0) > 0) & (np.abs(values).max(axis=0) < 1 / limit)
    return require(
        ~beyond,
        lambda: (
            f"Column {beyond.argmax()} of `x` varies on a scale outside {1 / limit:g} to "
            f"{limit:g}, the limit in {spread.dtype}. Rescale it."
        ),
    )


def check_scaled_penalty(name: str, value: ArrayLike, scale: Any) -> tuple[Array, Any]:
    """A penalty, for weights that were divided by `scale`. It neither overflows nor vanishes."""
    penalty, valid = check_penalty(name, value)
    if scale == 1:
        return penalty, valid
    limits = np.finfo(default_float())
    with np.errstate(over="ignore", divide="ignore"):
        scaled = (penalty / scale).clip(float(limits.tiny), float(limits.max) / 16)
    return namespace(penalty).where(penalty > 0, scaled, 0), valid
