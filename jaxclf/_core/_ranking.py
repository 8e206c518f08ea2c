"""Running counts of each class down a ranking, cut only between distinct scores."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core._arrays import Array, is_float, namespace
from jaxclf._core._examples import Examples
from jaxclf._core._sort import sort_by_key, take


def running_total(values: Array) -> Array:
    """The n + 1 sums of the first 0, 1, ..., n values. Booleans sum to exact integers."""
    if isinstance(values, np.ndarray):
        shape = (*values.shape[:-1], values.shape[-1] + 1)
        totals = np.zeros(shape, float if values.dtype.kind == "f" else np.int32)
        totals[..., 1:] = values
        return np.cumsum(totals, axis=-1, out=totals)
    values = _pad(values.astype(jnp.int32) if values.dtype == bool else values, 0, 1, 0)
    sums = jnp.cumsum(values, axis=-1, dtype=values.dtype)
    # XLA sums in a tree, whose rounding could make a total fall, or rise where nothing was added.
    return _running_max(jnp.where(values == 0, 0, sums)) if is_float(values) else sums


def cuts(sorted_keys: Array, *, fixed_length: bool = True) -> Array:
    """How many rows precede each place where a threshold can fall.

    There are n + 1 places, and one inside a tie repeats the last real one. NumPy has no need of
    static shapes, so it drops the repeats where it can, if `fixed_length` allows.
    """
    xp, rows = namespace(sorted_keys), sorted_keys.shape[-1]
    real = _pad(sorted_keys[..., 1:] != sorted_keys[..., :-1], True, 1, min(rows, 1))
    if xp is np and real.ndim == 1 and not fixed_length:
        return np.flatnonzero(real)
    places = xp.broadcast_to(xp.arange(rows + 1, dtype=np.int32), real.shape)
    return _running_max(xp.where(real, places, 0))


def class_mass(examples: Examples, order: Array) -> tuple[Array, Array]:
    """What each row adds to the positives and to the negatives, in the given order."""
    positive, mass = take(examples.positive, order), examples.mass()
    if mass is None:
        return positive, ~positive
    mass = take(mass, order)
    return mass * positive.astype(mass.dtype), mass * (~positive).astype(mass.dtype)


def counts_above(examples: Examples) -> tuple[Array, Array]:
    """True and false positives at each threshold, from the highest down."""
    # Without weights the label is all that a row must carry, which saves a gather.
    plain = examples.mass() is None
    keys, tags = sort_by_key(~examples.keys(), examples.positive if plain else None)
    at = cuts(keys, fixed_length=False)
    if plain:
        tp = take(running_total(tags), at)
        return tp, at.astype(tp.dtype) - tp
    positives, negatives = class_mass(examples, tags)
    return take(running_total(positives), at), take(running_total(negatives), at)


def _running_max(values: Array) -> Array:
    if isinstance(values, np.ndarray):
        return np.maximum.accumulate(values, axis=-1)
    return lax.cummax(values, values.ndim - 1)


def _pad(values: Array, fill: int, before: int, after: int) -> Array:
    widths = [(0, 0)] * (values.ndim - 1) + [(before, after)]
    return namespace(values).pad(values, widths, constant_values=fill)
