"""Work on a few rows at a time, so that no table of all cells is ever built."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

_TILE_CELLS = 2**21


def rows_per_tile(columns: int) -> int:
    """How many rows to score against all columns at once."""
    return max(1, _TILE_CELLS // columns)


def in_tiles(compute: Callable[[Any, int], Any], count: int, most: int) -> Any:
    """Join `compute(first, size)` over tiles of one size, at most `most`, that cover `count`."""
    tiles = -(-count // max(most, 1))
    size = -(-count // tiles)
    if tiles == 1:
        return compute(jnp.int32(0), count)
    results = lax.map(
        lambda first: compute(first, size),
        jnp.minimum(jnp.arange(tiles, dtype=jnp.int32) * size, count - size),
    )

    def join(parts: jax.Array) -> jax.Array:
        whole = parts[:-1].reshape((tiles - 1) * size, *parts.shape[2:])
        return jnp.concatenate([whole[: count - size], parts[-1]])

    return jax.tree.map(join, results)
