"""From a checked table to the solver's units, in which columns and weights are at most about 1."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import (
    HostLimit,
    aligned_zeros,
    choose_engine,
    default_float,
    hide_constants,
    is_float,
    is_traced,
    move,
    namespace,
    program,
    stop_gradient,
)
from jaxclf._core.base import Array
from jaxclf._core.design._dense import DenseDesign
from jaxclf._core.design._protocol import Design
from jaxclf._core.design._sparse import SparseMatrix, scale_sparse
from jaxclf._core.design._stored import StoredDesign
from jaxclf._core.inputs import Table, is_sparse, is_wide_integer, refuse_wide_integers
from jaxclf._core.order import SAMPLE_ROWS, sample_rows


class Scaled(NamedTuple):
    """The solver's objective is the user's over `unit`. Derivatives reach `x` and the weights."""

    design: Design
    origin: Float[Array, " d"]
    """What was subtracted from the user's columns before `design` saw them."""
    sign: Float[Array, " n"]
    weights: Float[Array, " n"]
    unit: Float[Array, ""]

    def per_parameter(self, penalty: Array, power: int) -> Array:
        xp = namespace(penalty)
        dtype = self.sign.dtype
        scaled = (penalty / self.unit).astype(dtype) * (1 / self.design.scale) ** power
        return xp.pad(xp.minimum(scaled, float(jnp.finfo(dtype).max) / 16), (0, 1))

    def class_weights(self) -> tuple[Array, ...]:
        return tuple((self.weights * (1 + side * self.sign)).sum() / 2 for side in (1, -1))


def scale_table(table: Table, *options: Any, intercept: bool, every_row: bool = False) -> Scaled:
    """This chooses the engine, for which it needs the fit's other arrays, `options`.

    Unless `every_row` is wanted, NumPy leaves out those without weight.
    """
    x: Any = table.x
    work = 8 * (x.nnz + sum(x.shape)) if is_sparse(x) else len(x) * (x.shape[1] + 8)
    engine = choose_engine(work, HostLimit.LINEAR, vars(table), options)
    if engine is np and not (every_row or is_sparse(x) or (live := table.weights > 0).all()):
        kept = {
            name: getattr(table, name).compress(live, axis=0)
            for name in ("x", "positive", "weights")
        }
        table = dataclasses.replace(table, **kept)
    x, origin = _as_floats(table, engine, shift=intercept)
    ones = not table.weighted and isinstance(table.weights, np.ndarray) and table.weights.all()
    scaled: Any = _measure(x, table.positive, None if ones else table.weights, intercept=intercept)
    design = scaled.design if engine is np else dataclasses.replace(scaled.design, x=x)
    return scaled._replace(design=design, origin=origin)


@program("intercept")
def _measure(x: Any, positive: Array, given: Array | None, *, intercept: bool) -> Scaled:
    xp = namespace(x, positive, given)
    x, positive, given = hide_constants((stop_gradient(x), positive, given))
    sign = 2 * xp.asarray(positive, x.dtype) - 1
    unit = xp.ones((), default_float()) if given is None else stop_gradient(given).max()
    weights = abs(sign) if given is None else (given / unit).astype(x.dtype)
    if isinstance(x, SparseMatrix):
        design: Any = x.design(weights > 0, intercept=intercept)
    else:
        sample = sample_rows(x, None if given is None else weights > 0)
        design = _standardise(x, weights > 0, sample, intercept=intercept)
    if xp is jnp:
        design = dataclasses.replace(design, x=None)  # XLA would copy it in order to return it.
    return Scaled(design, design.centre, sign, weights, unit)


def _standardise(x: Array, live: Array, sample: Array, *, intercept: bool) -> Design:
    """Centre on medians, which outliers cannot drag and which keep a rare indicator sparse."""
    xp = namespace(x)
    centre = (
        xp.sort(sample, axis=0)[SAMPLE_ROWS // 2] if intercept else xp.zeros(x.shape[1], x.dtype)
    )
    kind = StoredDesign if xp is np else DenseDesign
    design: Any = kind.of(x, live, centre, xp.asarray(intercept, x.dtype))

    distances = xp.sort(xp.abs(sample - centre[None]), axis=0)
    fallback = xp.where(design.spread > 0, design.spread, design.scale)
    top = xp.where(distances[-1] > 0, distances[-1], fallback)
    # The median of those above 0: every two of them bring it one place down from the top.
    places = xp.where(distances[1::2] > 0, distances[SAMPLE_ROWS // 2 : -1], top[None])
    return dataclasses.replace(design, typical=(places / design.scale[None]).min(axis=0))


def _as_floats(table: Table, engine: Any, *, shift: bool) -> tuple[Any, np.ndarray]:
    """`(x - origin, origin)`, the first as the engine's floats of 32 bits or more.

    With `shift`, host columns move near 0 before they lose bits, so that timestamps keep theirs.
    """
    x = table.x
    dtype = np.dtype(np.float32) if is_float(x) and x.dtype.itemsize <= 4 else default_float()
    if is_sparse(x):
        return scale_sparse(x, table.weights > 0, dtype, engine, shift=shift)
    origin = np.zeros(x.shape[1])
    if is_wide_integer(x):
        refuse_wide_integers(
            "x", x if is_traced(table.weights) else x[np.asarray(table.weights) > 0]
        )
    if isinstance(x, jax.Array):
        return x.astype(dtype), origin
    if x.dtype == dtype and (engine is np or (x.flags.c_contiguous and x.ctypes.data % 64 == 0)):
        return move(x, engine), origin
    # NumPy fills it three times as fast as XLA would.
    aligned = aligned_zeros(x.shape, dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        if shift and not np.can_cast(x.dtype, dtype):
            origin = _median_of_sample(table)
            np.subtract(x, origin, out=aligned, casting="unsafe")
        else:
            aligned[...] = x
    return move(aligned, engine), origin


def _median_of_sample(table: Table) -> np.ndarray:
    rows = np.arange(len(table.x)) if is_traced(table.weights) else np.flatnonzero(table.weights)
    sample = table.x[rows[np.linspace(0, len(rows) - 1, SAMPLE_ROWS).astype(int)]].astype(float)
    finite = np.isfinite(sample)
    middle = np.maximum(finite.sum(axis=0, keepdims=True) - 1, 0) // 2
    return np.nan_to_num(
        np.take_along_axis(np.sort(np.where(finite, sample, np.nan), 0), middle, 0)[0]
    )
