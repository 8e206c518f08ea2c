"""`jax.lax`'s control flow for both engines. A loop is Python's if it holds no JAX array."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core.backend._arrays import is_traced, namespace
from jaxclf._core.base import Array

T = TypeVar("T")


def while_loop(unfinished: Callable[[T], Any], step: Callable[[T], T], state: T) -> T:
    if namespace(state) is jnp:
        return lax.while_loop(unfinished, step, state)
    while unfinished(state):
        state = step(state)
    return state


def fori_loop(start: Any, stop: Any, step: Callable[[Any, T], T], state: T) -> T:
    if namespace(start, stop, state) is jnp:
        return lax.fori_loop(start, stop, step, state)
    for index in np.arange(start, stop, dtype=np.int32):
        state = step(index, state)
    return state


def scan(
    step: Callable[[T, Any], tuple[T, Any]],
    state: T,
    items: Any,
    *,
    reverse: bool = False,
    unroll: int = 1,
) -> tuple[T, Any]:
    if namespace(items) is jnp:
        return lax.scan(step, state, items, reverse=reverse, unroll=unroll)
    leaves, structure = jax.tree.flatten(items)
    results, order = [], slice(None, None, -1 if reverse else 1)
    for item in zip(*(leaf[order] for leaf in leaves), strict=True):
        state, result = step(state, jax.tree.unflatten(structure, item))
        results.append(result)
    return state, jax.tree.map(lambda *parts: np.stack(parts), *results[order])


def map_in_turn(function: Callable[[Any], T], items: Any) -> T:
    """`lax.map`."""
    return scan(lambda _, item: (None, function(item)), None, items)[1]


def cond(condition: Any, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    if isinstance(condition, jax.Array):
        return lax.cond(condition, if_true, if_false)
    return if_true() if condition else if_false()


def select(condition: Array | bool, a: T, b: T) -> T:
    """One of two pytrees."""
    if not isinstance(condition, jax.Array):
        return a if condition else b
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), a, b)


def unbatched(function: Callable[..., T]) -> Callable[..., T]:
    """Have `vmap` call a function for one item after another."""
    in_turn = jax.custom_batching.sequential_vmap(function)
    return lambda *arguments: (in_turn if namespace(arguments) is jnp else function)(*arguments)


def with_x64(function: Callable[..., T]) -> Callable[..., T]:
    """For a function that works in float64 inside, which a later `vmap` would narrow again."""
    batchable = jax.custom_batching.custom_vmap(jax.enable_x64(True)(jitted := jax.jit(function)))

    @batchable.def_vmap
    def mapped(size: int, batched: list, *arguments: Any) -> tuple[T, Any]:
        axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
        results = with_x64(jax.vmap(jitted, axes))(*arguments)
        return results, jax.tree.map(lambda _: True, results)

    return lambda *arguments: (batchable if namespace(arguments) is jnp else function)(*arguments)


def over_stack(function: Callable[[Any, Any], T], axes: int) -> Callable[[Any, Any], T]:
    """Map `function(model, queries)` over the leading axes that `vmap` gave a model."""

    def mapped(model: Any, queries: Any) -> T:
        inner = over_stack(function, axes - 1)
        over_all = jax.vmap(inner, in_axes=(0, None))
        if namespace(model, queries) is jnp:
            return over_all(model, queries)
        if not len(jax.tree.leaves(model)[0]):  # An empty loop cannot tell its results' shapes.
            return jax.jit(over_all)(model, queries)
        return map_in_turn(lambda one: inner(one, queries), model)

    return mapped if axes else function


def without_derivative(tree: T, message: str) -> T:
    """The same pytree. Asking for a derivative through it raises, where it would be a false 0."""

    def refuse(*_: Any) -> Any:
        raise ValueError(message)

    same = jax.custom_jvp(lambda leaf: leaf)
    same.defjvp(refuse)
    return jax.tree.map(lambda leaf: same(leaf) if is_traced(leaf) else leaf, tree)
