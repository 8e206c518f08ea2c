"""A raw table's checked rows, with any that validate the fit."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import (
    Tile,
    choose_engine,
    join_tiles,
    move,
    namespace,
    random_bits,
    row_axes,
    stop_gradient,
    typed_key,
    without_derivative,
)
from jaxclf._core.base import Array, Features, PerRow
from jaxclf._core.frames import Encoder, encode_for_fit, encode_for_model
from jaxclf._core.inputs import (
    check_key,
    check_table,
    paired,
    require_both_classes,
)

T = TypeVar("T")
_MOST_ROWS = 2**27
NO_DERIVATIVE = (
    "A fit of trees has no derivative in its weights, settings or loss, since its splits jump. "
    "Use `jax.lax.stop_gradient` on them, or a linear fit."
)


class Rows(NamedTuple):
    """Checked rows. Any of `validation` come last, and have weight only in `held_out`."""

    x: Array
    positive: Array
    weights: Array
    """Float32, with a mean near 1 over the rows that have any."""
    total: Array
    """Of the weights as given."""
    held_out: Array | None
    weighted: bool
    encoder: Encoder | None
    seed: Array
    valid: Any
    fitted: int
    """How many come before those of `validation`."""


def light_engine(inputs: Any) -> ModuleType:
    """For the work around a fit, which NumPy does at once if it can reach the inputs."""
    return choose_engine(0, math.inf, inputs)


def read_table(
    key: chex.PRNGKey,
    x: Features,
    labels: PerRow,
    weights: PerRow | None,
    where: PerRow | None,
    encoder: Encoder | None,
    validation: Any = None,
) -> Rows:
    check_key(key)
    x, encoder = encode_for_fit(x, encoder, weights, where, takes_missing=True, takes_codes=True)
    table = check_table(x, labels, weights, where)
    if len(table.x) > _MOST_ROWS:
        raise ValueError(f"`x` may have at most {_MOST_ROWS:,} rows, not {len(table.x):,}.")
    key = typed_key(key)
    rows = Rows(
        x=stop_gradient(table.x),
        positive=table.positive,
        weights=_near_one(table.weights),
        total=table.weights.sum(),
        held_out=None,
        weighted=table.weighted,
        encoder=encoder,
        seed=random_bits(move(key, light_engine(key)), (1,))[0],
        valid=table.valid & require_both_classes(table.positive, table.weights > 0),
        fitted=len(table.x),
    )
    return rows if validation is None else _with_validation(rows, validation)


def _near_one(weights: Array) -> Array:
    xp, weights = namespace(weights), without_derivative(weights, NO_DERIVATIVE)
    weights = weights / weights.max()
    # A power of two does not depend on the order of the sum.
    scaled = weights * 2 ** xp.round(
        xp.log2((weights > 0).sum().astype(weights.dtype) / weights.sum())
    )
    return xp.where(weights > 0, xp.maximum(scaled, 1e-30), 0).astype(np.float32)


def _with_validation(rows: Rows, validation: Any) -> Rows:
    is_rows = isinstance(validation, tuple | list) and 2 <= len(validation) <= 4
    if not is_rows or all(isinstance(part, tuple) and len(part) == 2 for part in validation):
        raise ValueError(
            "`validation` must be `(x, labels)`, perhaps with `weights` and then `where`."
        )

    @paired
    def read(x: Features, labels: PerRow, weights: Any = None, where: Any = None) -> Any:
        return check_table(encode_for_model(x, rows.encoder), labels, weights, where)

    try:
        table = read(*validation)
        valid = table.valid & require_both_classes(table.positive, table.weights > 0)
        if table.x.shape[1] != rows.x.shape[1]:
            raise ValueError(f"`x` must have {rows.x.shape[1]} columns, not shape {table.x.shape}.")
    except ValueError as error:
        raise ValueError(f"In `validation`: {error}") from None

    def joined(ours: Array, theirs: Array) -> Array:
        dtype = np.result_type(ours.dtype, theirs.dtype)
        return namespace(ours, theirs).concatenate([ours.astype(dtype), theirs.astype(dtype)])

    theirs = _near_one(table.weights)
    return rows._replace(
        x=joined(rows.x, stop_gradient(table.x)),
        positive=joined(rows.positive, table.positive),
        weights=joined(rows.weights, 0 * theirs),
        held_out=joined(0 * rows.weights, theirs),
        weighted=rows.weighted or table.weighted,
        valid=rows.valid & valid,
    )


def whole(weights: Array) -> tuple[Array, float]:
    """Weights of about 1 as int32, which add up alike in any order; and what stands for 1."""
    unit = 2.0 ** (29 - len(weights).bit_length())
    return namespace(weights).ceil(weights * unit).astype(np.int32), unit


def by_rows(function: Callable[[Tile], T], rows: Array, most: int) -> T:
    """Rows on a mesh are left for the compiler to divide, and a symbolic number cannot be cut."""
    xp, count = namespace(rows), rows.shape[0]
    if jax.export.is_symbolic_dim(count) or not count or (xp is jnp and row_axes(count)):
        return function(Tile(0, count))
    return join_tiles(function, count, most, xp)
