"""Values with more digits than a float holds: integers past 2^53, and float64 while x64 is off."""

import numpy as np

from jaxclf._core.backend import as_float, is_float, is_too_wide, is_traced
from jaxclf._core.base import Array

_EXACT = 2**53


def is_wide_integer(array: Array) -> bool:
    """Whether a host array holds integers that a float64 might round."""
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "iu" or array.itemsize < 8:
        return False
    return int(array.max(initial=0)) > _EXACT or int(array.min(initial=0)) < -_EXACT


def difference(a: Array, b: Array) -> Array:
    """`a - b` in floats. Host integers are subtracted before they are rounded."""
    if not (
        is_wide_integer(np.asarray(a) if isinstance(a, np.generic) else a) or is_wide_integer(b)
    ):
        return as_float(a) - as_float(b)
    (high_a, low_a), (high_b, low_b) = _halves(a), _halves(b)
    return (high_a - high_b) + (low_a - low_b)


def _halves(array: Array) -> tuple[Array, Array | float]:
    if is_float(array) or array.itemsize < 8:
        return as_float(array), 0.0
    low = array & (2**32 - 1)
    return as_float(array - low), as_float(low)


def float64_spoils(integers: np.ndarray) -> bool:
    """Whether rounding would merge some of these integers, or visibly move them in their range."""
    low, high = int(integers.min(initial=0)), int(integers.max(initial=0))
    if max(high, -low) <= _EXACT:
        return False
    floats, spread = integers.astype(float), int(integers.max()) - int(integers.min())
    moves = 0 < spread < max(high, -low) // 2**32
    return moves or len(np.unique(floats)) < len(np.unique(integers))


def flattened_columns(x: Array, share: float) -> np.ndarray:
    """Which columns of a host table JAX would round by more than this share of their range."""
    columns = x.reshape(len(x), -1)
    lost = np.zeros(columns.shape[1], bool)
    if not isinstance(x, np.ndarray) or not is_too_wide(x):
        return lost
    low, high = np.fmin.reduce(columns), np.fmax.reduce(columns)
    if np.isinf([low, high]).any():  # An infinity would make any rounding seem small.
        return flattened_columns(np.where(np.isinf(x), np.nan, x), share)
    with np.errstate(over="ignore", invalid="ignore"):
        spread, reach = difference(high, low), np.maximum(abs(low * 1.0), abs(high * 1.0))
        noise = 2.0**-50 * reach if is_float(x) else 0  # As between 0.3 and 0.1 + 0.2.
        for at in np.flatnonzero((spread > noise) & (share * spread < 2.0**-24 * reach)):
            errors = difference(columns[:, at], columns[:, at].astype(np.float32))
            lost[at] = np.fmax.reduce(np.abs(errors)) > share * spread[at]
    return lost


def fit_for_jax(x: Array, share: float, live: Array) -> Array:
    """A host table that JAX may narrow. It raises if a column's live rows would be flattened."""
    if not is_too_wide(x) or (not is_float(x) and (x == x.astype(np.int32)).all()):
        return x
    rows = x if is_traced(live) or live.all() else x[np.asarray(live)]
    if (lost := flattened_columns(rows, share)).any():
        raise ValueError(
            f"Column {lost.argmax()} of `x` lies too far from 0 for float32 to hold its "
            "differences. Subtract its mean, or switch x64 on."
        )
    return as_float(x)  # JAX would wrap wide integers around.


def refuse_wide_integers(name: str, x: Array) -> None:
    """For work in float64, which keeps a column of integers if they are few or far apart."""
    if is_wide_integer(x):
        for number, column in enumerate(np.asarray(x).reshape(len(x), -1).T):
            if float64_spoils(column):
                raise ValueError(
                    f"Column {number} of `{name}` holds integers past 2^53, whose differences a "
                    "float cannot hold. Subtract an offset, such as the column's least value."
                )


def refuse_far_origin(name: str, centre: np.ndarray, coef: np.ndarray) -> None:
    """Refuse a line whose scores would be the small difference of two huge float64 terms."""
    rounding = np.finfo(float).eps * np.abs(centre * coef)
    if rounding.sum() > 1e-3:
        raise ValueError(
            f"Column {rounding.argmax()} of `{name}` lies so far from 0, beside its spread, that "
            "the scores would be rounded away. Subtract an offset, such as its least value."
        )
