"""JAX's `array.at[index]`, and other ways to pick entries, for both engines."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core.backend._arrays import is_float, namespace
from jaxclf._core.backend._platform import by_platform
from jaxclf._core.base import Array

IN_BOUNDS: dict = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


_FEW, _FEW_ON_ACCELERATOR = 32, 64
"""Among this few entries, comparing all pairs is quicker than a sort."""


def indexed(array: Array) -> Any:
    """`array.at`: a gather clamps an index that is too large, and a scatter drops it."""
    return array.at if isinstance(array, jax.Array) else _HostIndexer(array, ())


class _HostIndexer:
    """Of JAX's options, only those that change the result or speed NumPy up are heeded."""

    def __init__(self, array: np.ndarray, index: tuple) -> None:
        self._array, self._index = array, index

    def __getitem__(self, index: Any) -> Any:
        if namespace(index) is jnp:
            return jnp.asarray(self._array).at[index]
        return _HostIndexer(self._array, index if isinstance(index, tuple) else (index,))

    def get(self, *, mode: str = "clip", fill_value: Any = None, **_: Any) -> np.ndarray:
        index = self._index
        if mode != "promise_in_bounds":
            index = tuple(map(np.minimum, index, [size - 1 for size in self._array.shape]))
        picked = self._array.take(index[0], axis=0) if len(index) == 1 else self._array[index]
        return np.where(self._in_range(), picked, fill_value) if mode == "fill" else picked

    def set(self, values: Any, *, mode: str | None = None, **_: Any) -> np.ndarray:
        (index, values), updated = self._kept(values, mode), self._array.copy()
        updated[index] = values
        return updated

    def add(
        self, values: Any, *, mode: str | None = None, indices_are_sorted: bool = False, **_: Any
    ) -> np.ndarray:
        (index, values), updated = self._kept(values, mode), self._array.copy()
        if indices_are_sorted:  # `add.at` is slow for whole rows.
            starts = np.flatnonzero(np.diff(index[0], prepend=-1))
            updated[index[0][starts]] += np.add.reduceat(values, starts, axis=0)
        else:
            np.add.at(updated, index, np.asarray(values, updated.dtype))
        return updated

    def max(self, values: Any) -> np.ndarray:
        updated = self._array.copy()
        np.maximum.at(updated, self._index, values)
        return updated

    def _in_range(self) -> np.ndarray:
        return functools.reduce(np.logical_and, map(np.less, self._index, self._array.shape))

    def _kept(self, values: Any, mode: str | None) -> tuple[tuple, Any]:
        if mode != "drop" or (kept := self._in_range()).all():
            return self._index, values
        values = np.broadcast_to(values, kept.shape + self._array.shape[len(self._index) :])
        return tuple(np.broadcast_to(part, kept.shape)[kept] for part in self._index), values[kept]


def searchsorted(values: Array, targets: Array, side: str = "left") -> Array:
    """As NumPy's, but int32 and for arrays without NaN. JAX's takes twice as long to compile."""
    if namespace(values, targets) is np:
        return np.searchsorted(values, targets, side).astype(np.int32)  # type: ignore[call-overload]
    return _bisect(values, targets, side) if len(values) else jnp.zeros_like(targets, np.int32)


@jax.jit(static_argnums=2)
def _bisect(values: jax.Array, targets: jax.Array, side: str) -> jax.Array:
    steps = len(values).bit_length()

    def halve(state: tuple, _: None) -> tuple[tuple, None]:
        passed, stride = state
        trial = passed + stride
        value = values.at[trial - 1].get(mode="clip", wrap_negative_indices=False)
        before = value <= targets if side == "right" else value < targets
        return (jnp.where(before & (trial <= len(values)), trial, passed), stride >> 1), None

    start = jnp.zeros_like(targets, np.int32), np.int32(2 ** (steps - 1))
    return lax.scan(halve, start, length=steps)[0][0]


def smallest(values: Array, count: int, tags: Array | None = None) -> tuple[Array, Array]:
    """The least values of each row of a matrix, and their `tags`, the lower first in a tie.

    Tags are by default the places in the row. Any that are given are int32 from 0, and differ
    among finite values. Those that come back beside inf or NaN mean nothing, and NaN may be inf.
    """
    if not isinstance(values, jax.Array):
        return _by_partition(values, count, tags)
    width, by_sort = values.shape[1], functools.partial(_by_sort, count=count)
    if width <= _FEW:
        return _by_counting(values, tags, count)
    if count > _FEW_ON_ACCELERATOR:
        return by_sort(values, tags)
    without_sort = _by_counting if width <= _FEW_ON_ACCELERATOR else _one_by_one
    return by_platform(by_sort, functools.partial(without_sort, count=count), values, tags)


def ascending(values: Array) -> Array:
    """Each row of a matrix, sorted."""
    if not isinstance(values, jax.Array):
        return np.sort(values)
    sort = functools.partial(lax.sort, is_stable=False)
    if values.shape[1] > _FEW_ON_ACCELERATOR:
        return sort(values)
    return by_platform(sort, lambda rows: _by_counting(rows, None, rows.shape[1])[0], values)


def _by_partition(values: np.ndarray, count: int, tags: Array | None) -> tuple[Array, Array]:
    cutoff = np.partition(values, count - 1)[:, count - 1 : count]
    kept = ~(values > cutoff)
    if np.count_nonzero(kept) > 4 * count * len(values):  # Spare the sort most of the ties.
        own = np.arange(values.shape[1], dtype=np.int32) if tags is None else tags
        tied = np.where(values == cutoff, own, np.int32(2**31 - 1))
        kept &= (values != cutoff) | (tied <= np.partition(tied, count - 1)[:, count - 1 : count])
    rows, places = np.divmod(np.flatnonzero(kept), values.shape[1])
    picked, tags = values[rows, places], places if tags is None else tags[rows, places]
    firsts = np.searchsorted(rows, np.arange(len(values)))[:, None] + np.arange(count)
    if len(rows) == firsts.size:
        order = firsts[:, :1] + np.lexsort([tags[firsts], picked[firsts]])
    else:  # Some rows have ties at the cut-off.
        order = np.lexsort([tags, picked, rows])[firsts]
    return picked[order], tags[order].astype(np.int32)


def _by_counting(values: jax.Array, tags: Array | None, count: int) -> tuple[Array, Array]:
    """`smallest`, by comparing all pairs. NaN counts as infinity."""
    keys = jnp.where(values == values, values, jnp.inf) if is_float(values) else values
    places = jnp.arange(values.shape[1], dtype=np.int32)[None, None]
    own = places if tags is None else tags[:, None]
    ours, theirs = keys[:, :, None], keys[:, None]
    before = jnp.where(own < own.mT, theirs <= ours, theirs < ours)
    wanted = before.sum(axis=2, dtype=np.int32)[:, None] == places.mT[:, :count]
    found = jnp.where(wanted, own, 0).max(axis=2)
    return _at(values, found) if tags is None else jnp.where(wanted, theirs, np.inf).min(2), found


def _by_sort(values: jax.Array, tags: Array | None, count: int) -> tuple[Array, Array]:
    if tags is not None:
        values, tags = lax.sort((values, jnp.asarray(tags)), num_keys=2, is_stable=False)
        return values[:, :count], tags[:, :count]
    # XLA on a CPU sorts everything instead if it can merge a later slice into `top_k`.
    # One barrier around both would crash its partitioner.
    negated, places = map(lax.optimization_barrier, lax.top_k(-values, count))
    return -negated, places


def _one_by_one(values: jax.Array, tags: Array | None, count: int) -> tuple[Array, Array]:
    """Each pass finds what follows the last. On a GPU, `top_k` is often a slow, whole sort."""
    keys = lax.stop_gradient(jnp.where(values == values, values, jnp.inf))
    places = lax.broadcasted_iota(np.int32, values.shape, 1) if tags is None else tags

    def following(last: tuple, _: None) -> tuple[tuple, tuple]:
        later = (keys > last[0]) | ((keys == last[0]) & (places > last[1]))
        key = keys.min(axis=1, keepdims=True, where=later, initial=np.inf)
        place = places.min(axis=1, keepdims=True, where=later & (keys == key), initial=2**31 - 1)
        return (key, place), (key[:, 0], place[:, 0])

    start = jnp.full_like(keys[:, :1], -np.inf), jnp.full_like(places[:, :1], -1)
    least, found = (each.T for each in lax.scan(following, start, length=count)[1])
    return _at(values, found) if tags is None else least, found


def _at(values: Array, places: Array) -> Array:
    return jnp.take_along_axis(values, places, axis=1, mode="promise_in_bounds")
