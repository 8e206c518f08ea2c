"""Plain loops over rows, for a CPU. XLA turns a loop with a tiny body into one tight kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

T = TypeVar("T")

FEWEST_RADIX_ROWS = 2**13


def loop_on_cpu(loop: Callable[..., T], parallel: Callable[..., T], *arguments: Any) -> T:
    """Call one of two equivalent functions. With several devices the rows may be spread out."""
    if jax.device_count() > 1 or jax.config.values["jax_disable_jit"]:
        return parallel(*arguments)
    return lax.platform_dependent(*arguments, cpu=loop, default=parallel)


def accumulate(combine: Callable[..., jax.Array], values: jax.Array) -> jax.Array:
    """Each prefix of the last axis, combined from left to right and starting from 0."""

    def step(total: jax.Array, value: jax.Array) -> tuple[jax.Array, jax.Array]:
        return (combine(total, value),) * 2

    rows = jnp.moveaxis(values, -1, 0)
    return jnp.moveaxis(lax.scan(step, rows[:0].sum(axis=0, dtype=rows.dtype), rows)[1], 0, -1)


def radix_sort(keys: jax.Array, tags: jax.Array, *, flagged: bool) -> tuple[jax.Array, jax.Array]:
    """`sort_by_key` for int32. If `flagged`, negative tags lead their ties."""
    # Batched, the loop would no longer be tiny, so a batch is sorted one row after another.
    one_by_one = jax.custom_batching.sequential_vmap(partial(_radix_sort, flagged=flagged))
    return jnp.vectorize(one_by_one, signature="(n),(n)->(n),(n)")(keys, tags)


def _radix_sort(keys: jax.Array, tags: jax.Array, *, flagged: bool) -> tuple[jax.Array, jax.Array]:
    bits, sign = 16 if len(keys) >= 2**16 else 11, jnp.int32(-(2**31))
    rows = jnp.stack([keys, tags], axis=1)
    for shift in range(0, 32, bits):
        base = 2**bits
        digits = lax.shift_right_logical(rows[:, 0] ^ sign, jnp.int32(shift)) & (base - 1)
        if flagged and shift == 0:
            digits, base = 2 * digits + (tags >= 0).astype(jnp.int32), 2 * base
        slots = jnp.zeros_like(rows).at[_places(digits, base)]
        rows = slots.set(rows, mode="promise_in_bounds", wrap_negative_indices=False)
    return rows[:, 0], rows[:, 1]


def _places(digits: jax.Array, base: int) -> jax.Array:
    """Where a stable counting sort puts each row."""
    counts = jnp.zeros(base, jnp.int32).at[digits].add(1, wrap_negative_indices=False)
    free = accumulate(jnp.add, counts) - counts

    # Each step writes, then reads for the next. Were it to read first, XLA would copy `free`.
    def step(state: tuple, following: jax.Array) -> tuple[tuple, jax.Array]:
        free, digit, place = state
        free = lax.dynamic_update_index_in_dim(free, place + 1, digit, 0, **unchecked)
        onward = lax.dynamic_index_in_dim(free, following, keepdims=False, **unchecked)
        return (free, following, onward), place

    unchecked = {"allow_negative_indices": False}
    return lax.scan(step, (free, digits[0], free[digits[0]]), jnp.roll(digits, -1))[1]
