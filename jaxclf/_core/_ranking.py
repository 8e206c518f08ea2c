"""Running counts of each class down a ranking, cut only between distinct scores."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core._arrays import Array, is_float, namespace
from jaxclf._core._cpu_loops import accumulate, loop_on_cpu
from jaxclf._core._examples import Examples
from jaxclf._core._host_sort import CACHED_ROWS
from jaxclf._core._sort import sort_by_key, take


def running_sum(values: Array) -> Array:
    """`cumsum` over the last axis, for values that need no gradient."""
    parallel = partial(jnp.cumsum, axis=-1, dtype=values.dtype)
    return loop_on_cpu(partial(accumulate, jnp.add), parallel, values)


def running_total(values: Array) -> Array:
    """The n + 1 sums of the first 0, 1, ..., n values. Booleans sum to exact integers."""
    if isinstance(values, np.ndarray):
        shape = (*values.shape[:-1], values.shape[-1] + 1)
        totals = np.zeros(shape, float if values.dtype.kind == "f" else np.int32)
        totals[..., 1:] = values
        return np.cumsum(totals, axis=-1, out=totals)
    values = _pad(values.astype(jnp.int32) if values.dtype == bool else values, 0, 1, 0)
    if not is_float(values):
        return running_sum(values)
    # XLA sums in a tree, whose rounding could make a total fall, or rise where nothing was added.
    rounded = jnp.cumsum(values, axis=-1, dtype=values.dtype)
    mended = running_max(lax.stop_gradient(jnp.where(values == 0, 0, rounded)))
    return mended + (rounded - lax.stop_gradient(rounded))


def cuts(sorted_keys: Array) -> Array:
    """How many rows precede each of the n + 1 places where a threshold can fall.

    A place inside a tie repeats the last real one.
    """
    xp, real = namespace(sorted_keys), _parts_scores(sorted_keys)
    places = xp.broadcast_to(xp.arange(real.shape[-1], dtype=np.int32), real.shape)
    return running_max(xp.where(real, places, 0))


def tie_ends(sorted_keys: Array) -> tuple[Array, Array]:
    """For each row, the places where its tie starts and ends."""
    from_top = cuts(sorted_keys[..., ::-1])[..., :-1]
    return cuts(sorted_keys)[..., :-1], sorted_keys.shape[-1] - from_top[..., ::-1]


def class_mass(examples: Examples, order: Array) -> tuple[Array, Array]:
    """What each row adds to the positives and to the negatives, in the given order."""
    positive, mass = take(examples.positive, order), examples.mass()
    if mass is None:
        return positive, ~positive
    mass = take(mass, order)
    return mass * positive.astype(mass.dtype), mass * (~positive).astype(mass.dtype)


class Stretch(NamedTuple):
    """True and false positives at consecutive thresholds, and the totals of the two classes."""

    tp: Array
    fp: Array
    positives: Array
    negatives: Array


def stretches(examples: Examples) -> Iterator[Stretch]:
    """The curve from the highest threshold down. Each stretch starts where the last one ended."""
    if examples.curve is not None:
        yield examples.curve
        return
    # Without weights the label is all that a row must carry, which saves a gather.
    plain = examples.mass() is None
    keys, tags = sort_by_key(examples.keys(), examples.positive if plain else None)
    hits, misses = (tags, None) if plain else class_mass(examples, tags)
    tp = running_total(hits[..., ::-1])
    fp = None if misses is None else running_total(misses[..., ::-1])
    negatives = keys.shape[-1] - tp[..., -1:] if fp is None else fp[..., -1:]
    for at in _corners(keys, hits):
        found = take(tp, at)
        false = at.astype(tp.dtype) - found if fp is None else take(fp, at)
        yield Stretch(found, false, tp[..., -1:], negatives)


def _corners(rising_keys: Array, hits: Array) -> Iterator[Array]:
    """`cuts` from the top. NumPy gets them in pieces, less those that change no curve."""
    if not isinstance(rising_keys, np.ndarray) or rising_keys.ndim > 1:
        yield cuts(rising_keys[..., ::-1])
        return
    real, at = _parts_scores(rising_keys), np.zeros(1, int)
    lone_miss = real[:-1] & real[1:] & (hits == 0)
    real[1:-1] &= ~(lone_miss[:-1] & lone_miss[1:])
    for start in range(1, len(real) + 1, CACHED_ROWS):
        piece = real[::-1][start : start + CACHED_ROWS].copy()
        at = np.append(at[-1], np.flatnonzero(piece) + start)
        yield at


def _parts_scores(sorted_keys: Array) -> Array:
    differs = sorted_keys[..., 1:] != sorted_keys[..., :-1]
    return _pad(differs, True, 1, min(sorted_keys.shape[-1], 1))


def running_max(values: Array) -> Array:
    if isinstance(values, np.ndarray):
        return np.maximum.accumulate(values, axis=-1)
    parallel = partial(lax.cummax, axis=values.ndim - 1)
    return loop_on_cpu(partial(accumulate, jnp.maximum), parallel, values)


def _pad(values: Array, fill: int, before: int, after: int) -> Array:
    widths = [(0, 0)] * (values.ndim - 1) + [(before, after)]
    return namespace(values).pad(values, widths, constant_values=fill)
