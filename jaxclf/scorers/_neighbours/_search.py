"""Exact nearest neighbours. A query that one pass leaves unsettled goes on to a slower one."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxclf._core.backend import (
    HostLimit,
    choose_engine,
    hide_constants,
    move,
    namespace,
    to_host,
)
from jaxclf._core.base import Array
from jaxclf._core.inputs import Parts
from jaxclf._core.order import column_medians, sample_rows
from jaxclf.scorers._neighbours._distances import (
    embed,
    finish,
    term,
)
from jaxclf.scorers._neighbours._passes import BY_DIFFERENCES, BY_MATMUL, LAST, Pass, run_pass


def search(rows: Parts, live: Array, queries: Parts, k: int, metric: str) -> tuple[Array, Array]:
    """The indices and distances `(queries, k)` of each finite query's nearest live rows.

    Ties go to the earlier row. Where live rows run out, the index is -1 and the distance inf.
    """
    return (_search if namespace(live) is np else _search_in_jax)(rows, live, queries, k, metric)


def search_work(queries: int, rows: int, columns: int, metric: str, *, last: bool = False) -> int:
    """The work of one pass. A pair counts 4 times in Manhattan's first pass, and 16 in a `last`.

    NumPy copies the rows to float64, which takes as long as some hundreds of queries.
    """
    if metric == "manhattan":
        return (16 if last else 4) * max(queries, 512) * rows * (columns + 32)
    return max(16 * queries if last else queries, 512) * rows * (columns + 32)


def _search(rows: Parts, live: Array, queries: Parts, k: int, metric: str) -> tuple[Array, Array]:
    xp, count = namespace(live), len(queries[0])
    rows, live, queries = hide_constants((rows, live, queries))
    centre = column_medians(sample_rows(rows[0], live))
    dtype = np.promote_types(rows[0].dtype, queries[0].dtype)
    given = rows, live, centre, _origin(rows, live, centre), queries
    state = xp.zeros((count, k), np.int32), xp.zeros((count, k), dtype), xp.zeros(count, bool)
    quick = BY_DIFFERENCES if metric == "manhattan" else BY_MATMUL
    steps = *(step for step in quick if len(live) > 32 * (k + step.spare)), LAST
    if xp is np:
        return _settle_on_host(steps, metric, given, state)
    for step in steps if count else ():
        state = run_pass(*given, state, step=step, metric=metric)
    return state[:2]


def _settle_on_host(
    steps: tuple[Pass, ...], metric: str, given: tuple, state: tuple
) -> tuple[Array, Array]:
    """Each pass chooses its engine, so that only those with much to do are compiled."""
    (rows, *_), *_, queries = given
    answered_by = np.arange(len(queries[0]))
    for step in steps:
        if not (left := np.count_nonzero(~state[2])):
            break
        work = search_work(left, len(rows), rows.shape[1], metric, last=step is LAST)
        moved: Any = move((*given, state), choose_engine(work, HostLimit.NEIGHBOURS))
        indices, distances, settled = to_host(run_pass(*moved, step=step, metric=metric))
        # Ties are what leaves queries over, and a table full of ties repeats its queries too.
        over = np.flatnonzero(~settled)
        answered_by[over] = over[_first_equal(np.hstack([part[over] for part in queries]))]
        state = indices, distances, settled | (answered_by != np.arange(len(settled)))
    return state[0][answered_by], state[1][answered_by]


def _first_equal(rows: np.ndarray) -> np.ndarray:
    """For each row, the first that has the same bytes."""
    whole = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    _, first, kind = np.unique(whole, return_index=True, return_inverse=True)
    return first[kind]


@functools.partial(jax.custom_jvp, nondiff_argnums=(3, 4))
def _search_in_jax(
    rows: Parts, live: Array, queries: Parts, k: int, metric: str
) -> tuple[Array, Array]:
    @jax.custom_batching.custom_vmap
    def run(rows: Parts, live: Array, queries: Parts) -> tuple[Array, Array]:
        return _search(rows, live, queries, k, metric)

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


@_search_in_jax.defjvp
def _search_jvp(k: int, metric: str, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """Small moves keep the neighbours, and change only their distances."""
    rows, live, queries = primals
    indices, distances = _search_in_jax(*lax.stop_gradient((rows, live, queries)), k, metric)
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


def _origin(parts: Parts, live: Array, centre: Array) -> Array:
    """What to subtract from columns of int64, such as nanoseconds, so that they fit a float64."""
    xp, rows = namespace(live), parts[0]
    # A centre is a live value, so a column with a small one needs no origin.
    if len(parts) == 1 or (xp is np and (np.abs(centre) < 2.0**53).all()):
        return xp.zeros_like(centre)
    low = rows.min(axis=0, where=live[:, None], initial=np.inf)
    high = rows.max(axis=0, where=live[:, None], initial=-np.inf)
    nearest = xp.maximum(low, 0) + xp.minimum(high, 0)
    return xp.where((xp.abs(nearest) >= 2.0**53) & (xp.abs(nearest) <= 2.0**64), nearest, 0)
