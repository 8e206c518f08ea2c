"""Sorts and running sums as plain loops over rows, which XLA makes into tight CPU kernels.

They work in place, because fresh memory costs more than the arithmetic. Each step writes, then
reads for the next: were it to read first, XLA would copy the array.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from jaxclf._core.backend import IN_BOUNDS

FEWEST_RADIX_ROWS = 2**13
_read = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
_write = partial(lax.dynamic_update_index_in_dim, allow_negative_indices=False)


def accumulate(combine: Callable[..., jax.Array], values: jax.Array) -> jax.Array:
    """Each prefix of the last axis, combined from left to right and starting from 0.

    Take no gradient through it: on JAX 0.10 that costs the square of the length.
    """

    def step(state: tuple) -> tuple:
        rows, total, row = state
        rows = _write(rows, total, row, 0)
        return rows, combine(total, _read(rows, row + 1)), row + 1

    rows = jnp.moveaxis(values, -1, 0)
    if not len(rows):
        return values
    first = combine(jnp.zeros_like(rows[0]), rows[0])
    rows, *_ = lax.while_loop(lambda s: s[2] < len(s[0]), step, (rows, first, jnp.int32(0)))
    return jnp.moveaxis(rows, 0, -1)


def radix_sort(keys: jax.Array, tags: jax.Array, *, flagged: bool) -> tuple[jax.Array, jax.Array]:
    """`sort_by_key` for int32. If `flagged`, negative tags lead their ties."""
    # Batched, the loop would no longer be tiny, so a batch is sorted one row after another.
    one_by_one = jax.custom_batching.sequential_vmap(partial(_radix_sort, flagged=flagged))
    return jnp.vectorize(one_by_one, signature="(n),(n)->(n),(n)")(keys, tags)


def _radix_sort(keys: jax.Array, tags: jax.Array, *, flagged: bool) -> tuple[jax.Array, jax.Array]:
    bits, sign = 16 if len(keys) >= 2**16 else 11, jnp.int32(-(2**31))

    def sort_by_digit(rows: jax.Array, shift: jax.Array) -> tuple[jax.Array, None]:
        digits = lax.shift_right_logical(rows[:, 0] ^ sign, shift) & (2**bits - 1)
        if flagged:
            digits = jnp.where(shift == 0, 2 * digits + (rows[:, 1] >= 0).astype(jnp.int32), digits)
        slots = jnp.zeros_like(rows).at[_places(digits, 2 ** (bits + flagged))]
        return slots.set(rows, **IN_BOUNDS), None

    rows, _ = lax.scan(
        sort_by_digit, jnp.stack([keys, tags], 1), jnp.arange(0, 32, bits, jnp.int32)
    )
    return rows[:, 0], rows[:, 1]


def _places(digits: jax.Array, base: int) -> jax.Array:
    """Where a stable counting sort puts each row."""
    counts = jnp.zeros(base, jnp.int32).at[digits].add(1, wrap_negative_indices=False)
    free = accumulate(jnp.add, jnp.pad(counts[:-1], (1, 0)))

    def step(row: jax.Array, state: tuple) -> tuple:
        cells, free, digit, place = state
        cells, free = _write(cells, place, row, 0), _write(free, place + 1, digit, 0)
        digit = _read(cells, row + 1)
        return cells, free, digit, _read(free, digit)

    return lax.fori_loop(0, len(digits), step, (digits, free, digits[0], free[digits[0]]))[0]
