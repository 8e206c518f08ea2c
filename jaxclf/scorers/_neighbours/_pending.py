"""Tiles of only those queries that still need work."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core.backend import Tile, ascending, by_platform, fold_tiles, indexed
from jaxclf._core.base import Array

T = TypeVar("T")
_CLIP: dict = {"mode": "clip", "wrap_negative_indices": False}
_DROP: dict = {"mode": "drop", "wrap_negative_indices": False}


def update_unless(done: Array, update: Callable[[Array, T], T], state: T, size: int) -> T:
    """Replace the rows of `state` that are not done by `update(which, rows)`, `size` at a time.

    In XLA the last tile is filled up with the row number `len(done)`, whose results are dropped.
    """
    pending, count = _pending(done, size)

    def visit(tile: Tile, state: T) -> T:
        which = tile.of(pending)
        new = update(which, pick(state, which))
        return jax.tree.map(lambda old, new: indexed(old)[which].set(new, **_DROP), state, new)

    return fold_tiles(visit, state, count, size)


def pick(rows: T, which: Array) -> T:
    """These rows of a pytree. One past the end is the last."""
    return jax.tree.map(lambda array: indexed(array)[which].get(**_CLIP), rows)


def _pending(done: Array, size: int) -> tuple[Array, Array | int]:
    """The numbers of the rows that are not done, and how many there are."""
    if isinstance(done, np.ndarray):
        return np.flatnonzero(~done).astype(np.int32), int(np.count_nonzero(~done))
    end, length = len(done), len(done) + -len(done) % size + 1
    left = jnp.pad(~done, (0, length - end))
    numbers = jnp.where(left, jnp.arange(length, dtype=np.int32), end)

    def by_counting() -> Array:
        places = jnp.where(left, jnp.cumsum(left, dtype=np.int32) - 1, length)
        return jnp.full(length, end, np.int32).at[places].set(numbers, mode="drop")

    # A sort compiles to one kernel on a CPU, and is slow on a GPU.
    pending = by_platform(lambda: ascending(numbers[None])[0], by_counting)
    return pending, lax.argmax(pending, 0, np.int32)
