"""How a search is differentiated and batched."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core.base import Array
from jaxclf._core.inputs import Parts
from jaxclf.scorers._neighbours._distances import embed, finish, term

Search = Callable[[Parts, Array, Parts, int, str], tuple[Array, Array]]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 4, 5))
def transformable(
    search: Search, rows: Parts, live: Array, queries: Parts, k: int, metric: str
) -> tuple[Array, Array]:
    """`search(rows, live, queries, k, metric)`, with rules for `grad` and `vmap`."""

    @jax.custom_batching.custom_vmap
    def run(rows: Parts, live: Array, queries: Parts) -> tuple[Array, Array]:
        return search(rows, live, queries, k, metric)

    # Batched loops would all run as long as the longest, and multiply the memory.
    @run.def_vmap
    def run_many(size: int, batched: list, rows: Parts, live: Array, queries: Parts) -> Any:
        if any(jax.tree.leaves(batched[:2])) or not all(batched[2]):
            axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
            found = jax.vmap(jax.custom_batching.sequential_vmap(run), axes)(rows, live, queries)
        else:
            found = run(rows, live, tuple(part.reshape(-1, part.shape[-1]) for part in queries))
        return tuple(array.reshape(size, queries[0].shape[-2], k) for array in found), (True, True)

    return run(rows, live, queries)


@transformable.defjvp
def _jvp(
    search: Search, k: int, metric: str, primals: tuple, tangents: tuple
) -> tuple[tuple, tuple]:
    """Small moves keep the neighbours, and change only their distances."""
    rows, live, queries = primals
    indices, distances = transformable(search, *lax.stop_gradient((rows, live, queries)), k, metric)
    apart = (distances > 0) & (indices >= 0)

    def measure(rows: Array, queries: Array) -> Array:
        near = jnp.where(apart[..., None], rows[indices], 0).astype(distances.dtype)
        gaps = embed(queries[:, None].astype(near.dtype), metric, 0) - embed(near, metric, 1)
        totals = term(gaps, metric).sum(axis=-1)
        return jnp.where(apart, finish(jnp.where(totals > 0, totals, 1), metric), 0)

    again, change = jax.jvp(measure, (rows[0], queries[0]), (tangents[0][0], tangents[2][0]))
    # This adds zero, through which a second derivative sees the distances move.
    distances += jnp.where(jnp.isfinite(again), again - lax.stop_gradient(again), 0)
    return (indices, distances), (np.zeros(indices.shape, jax.dtypes.float0), change)
