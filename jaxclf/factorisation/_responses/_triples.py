"""Checked (row, column, label) triples: what every factorisation starts from."""

from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import (
    any_of,
    default_float,
    is_float,
    is_traced,
    namespace,
    without_derivative,
)
from jaxclf._core.base import Array, ArrayLike, PerRow, Scalar
from jaxclf._core.inputs import (
    as_array,
    check_count,
    check_option,
    check_rows,
    kish,
    read_rows,
    require,
    require_rows,
)

T = TypeVar("T")

MAX_SIZE = 2**27
_MAX_RESPONSES = 2**28
_MAX_STEPS = 10**6
_WEIGHT_LIMIT = 1e12
_USE_A_MAP = "Turn other ids into indices with `read_responses` or `IdMap`."


class Triples(NamedTuple):
    """Arrays of shape `(n,)`. All indices are in range, even those of masked responses."""

    rows: Array
    columns: Array
    signed: Array
    """The weight, negated for a negative label, and 0 if masked."""

    def keep(self, mask: Array) -> "Triples":
        return self._replace(signed=namespace(self, mask).where(mask, self.signed, 0))

    def transposed(self) -> "Triples":
        return Triples(self.columns, self.rows, self.signed)


def refuse_derivatives(name: str, values: T) -> T:
    """The same values. A derivative that followed a solver's steps could be silently wrong."""
    return without_derivative(
        values,
        f"A factorisation has no derivative in {name}. Wrap them in `jax.lax.stop_gradient`, or "
        "compare several values with `jax.vmap`.",
    )


def check_shape(shape: Any) -> tuple[int, int]:
    if not hasattr(shape, "__len__") or len(shape) != 2:
        raise ValueError(f"`shape` must be (number of rows, number of columns), not {shape!r}.")
    for size in shape:
        if not is_traced(size) and isinstance(size, int | np.integer) and size > MAX_SIZE:
            raise ValueError(f"`shape` can be at most {MAX_SIZE:,} a side. {_USE_A_MAP}")
    return check_count("shape[0]", shape[0], most=MAX_SIZE), check_count(
        "shape[1]", shape[1], most=MAX_SIZE
    )


def check_stopping(max_steps: Any, tol: Scalar) -> tuple[int, Array, Any]:
    """Returns both, and whether `tol`, which may be traced, is valid."""
    tol, valid = check_option("tol", tol, lambda t: (t >= 0) & (t < 1), "at least 0 and below 1")
    return check_count("max_steps", max_steps, most=_MAX_STEPS), tol.astype(default_float()), valid


def read_indices(name: str, indices: ArrayLike) -> Array:
    array = as_array(name, indices, advice=_USE_A_MAP)
    if array.dtype == bool:
        raise ValueError(
            f"`{name}` must hold indices, not bool. The order is `(rows, columns, labels)`, "
            "and `np.flatnonzero` turns a mask into indices."
        )
    return array


def check_indices(
    name: str, indices: Array, size: int, where: Array | None = None
) -> tuple[Array, Any]:
    """Returns int32 indices, with 0 for any that are masked or at fault, and their validity."""
    xp = namespace(indices)
    if is_float(indices):
        # Past this, neighbouring ids have been rounded into one.
        size = min(size, 2 ** (jnp.finfo(indices.dtype).nmant + 1))
        ok = (indices >= 0) & (indices <= size - 1) & (indices == xp.floor(indices))
    else:
        ok = (indices >= 0) & (indices <= min(size - 1, np.iinfo(indices.dtype).max))
    advice = (
        f"Indices must be whole numbers from 0 to {size - 1}. Check the `shape` or `count` that "
        f"you gave. {_USE_A_MAP}"
    )
    valid = require_rows(name, indices.ravel(), ok.ravel(), where, advice)
    if valid is not True or where is not None:
        indices = xp.where(ok, indices, 0)
    return indices.astype(np.int32, copy=False), valid


def check_responses(
    rows: PerRow,
    columns: PerRow,
    labels: PerRow | None,
    shape: tuple[int, int],
    weights: PerRow | None = None,
    where: PerRow | None = None,
) -> tuple[Triples, Any]:
    """Read triples, or pairs that are all positive. Returns them, and whether they are valid."""
    rows, columns = read_indices("rows", rows), read_indices("columns", columns)
    arrays = read_rows(np.ones(rows.shape, bool) if labels is None else labels, weights, where)
    if rows.ndim != 1:
        raise ValueError(
            f"`rows` must have one entry for each response, not shape {rows.shape}. "
            "Turn a wide table into responses with `read_responses` or `to_triples`."
        )
    for name, array in ({"columns": columns} | arrays).items():
        if array.shape != rows.shape:
            raise ValueError(
                f"`{name}` must have shape {rows.shape}, one entry for each of `rows`, "
                f"but has shape {array.shape}."
            )
    if len(rows) > _MAX_RESPONSES:
        raise ValueError(f"One call takes at most {_MAX_RESPONSES:,} responses, not {len(rows):,}.")
    positive, weights, where, valid = check_rows(**arrays)
    rows, valid_rows = check_indices("rows", rows, shape[0], where)
    columns, valid_columns = check_indices("columns", columns, shape[1], where)
    xp, dtype = namespace(positive, weights, where), default_float()
    signed = 2 * positive.astype(dtype) - 1
    if weights is not None:
        weights = refuse_derivatives("`weights`", weights)
        advice = f"Weights count responses, up to {_WEIGHT_LIMIT:g}. Rescale them."
        valid &= require_rows("weights", weights, weights <= _WEIGHT_LIMIT, where, advice)
        valid &= require(
            (weights >= 1 / _WEIGHT_LIMIT).any() | ~(weights > 0).any(),
            f"`weights` count responses, but all are below {1 / _WEIGHT_LIMIT:g}. Rescale them.",
        )
        signed = signed * xp.where(weights <= _WEIGHT_LIMIT, weights, 0).astype(dtype)
    responses = Triples(rows, columns, signed)
    if where is not None:
        responses = responses.keep(where)
    if not len(rows):
        responses = Triples(np.zeros(1, np.int32), np.zeros(1, np.int32), np.zeros(1, dtype))
    return responses, valid & valid_rows & valid_columns


def require_some(responses: Triples) -> Any:
    message = "There are no responses to fit: none were given, or all are masked or weigh nothing."
    return require(any_of(responses.signed != 0), message)


def check_row_weights(row_weights: PerRow | None, count: int) -> tuple[Array, Any]:
    if row_weights is None:
        return np.ones(count, default_float()), True
    weights = refuse_derivatives(
        "`row_weights`", as_array("row_weights", row_weights).astype(float)
    )
    if weights.shape != (count,):
        raise ValueError(f"`row_weights` must have shape ({count},), not {weights.shape}.")
    ok = (weights >= 0) & (weights <= _WEIGHT_LIMIT)
    advice = f"They count people, from 0 to {_WEIGHT_LIMIT:g}."
    valid = require_rows("row_weights", weights, ok, None, advice)
    return namespace(weights).where(ok, weights, 0).astype(default_float()), valid


def people_per_weight(weights: Array) -> Array:
    """1 for counts. Other weights are a survey's, and add up to Kish's effective sample size."""
    share = (kish(weights) / weights.sum()).astype(weights.dtype)
    return namespace(weights).where((weights % 1 == 0).all(), 1, share)
