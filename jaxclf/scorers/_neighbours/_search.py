"""Exact nearest neighbours: which passes a search takes, and on which engine.

A query that one pass leaves unsettled goes on to a slower one.
"""

import functools
import math
import os
from collections.abc import Callable

import numpy as np

from jaxclf._core.backend import (
    HostLimit,
    Tile,
    choose_engine,
    fetch,
    hide_constants,
    map_in_threads,
    namespace,
    to_device,
)
from jaxclf._core.base import Array
from jaxclf._core.inputs import Parts
from jaxclf.scorers._neighbours._branch_and_bound import Found, exhaustive, nothing_found
from jaxclf.scorers._neighbours._passes import (
    ALL_IN_ONE,
    EXHAUSTIVE,
    MANHATTAN,
    QUICK,
    THOROUGH,
    Pass,
    run_pass,
)
from jaxclf.scorers._neighbours._transforms import transformable

_SMALL_WORK, _SMALL_TABLE = 2e9, 2**16
"""Up to this work and this many rows x (k + 1), a single pass runs about as fast as three."""
_THREAD_WORK = 2e9
_CACHED_CELLS = 2**22
"""Of a table whose points NumPy can keep in cache. XLA fuses them into each gather."""


def search(rows: Parts, live: Array, queries: Parts, k: int, metric: str) -> tuple[Array, Array]:
    """The indices and distances `(queries, k)` of each finite query's nearest live rows.

    Ties go to the earlier row. Where live rows run out, the index is -1 and the distance inf.
    """
    if namespace(live) is np:
        return _on_host(rows, live, queries, k, metric)
    return transformable(_in_xla, rows, live, queries, k, metric)


def search_work(queries: int, rows: int, columns: int, metric: str, *, last: bool = False) -> int:
    """The work of one pass. A pair counts 4 times in Manhattan's first pass, and 16 in a `last`.

    NumPy copies the rows to float64, which takes as long as some hundreds of queries.
    """
    if metric == "manhattan":
        return (16 if last else 4) * max(queries, 512) * rows * (columns + 32)
    return max(16 * queries if last else queries, 512) * rows * (columns + 32)


def _passes(rows: int, k: int, metric: str, *, alone: bool) -> tuple[Pass, ...]:
    """With `alone`, a single pass: it compiles in half the time, but is slower on many ties."""
    if rows <= 2 * k + 64:
        return (EXHAUSTIVE._replace(queries=256),)
    rounds = MANHATTAN if metric == "manhattan" else THOROUGH
    if rows <= 32 * (k + QUICK.spare):
        return (rounds,)
    if alone:
        return (rounds if metric == "manhattan" else ALL_IN_ONE,)
    first = () if metric == "manhattan" else (QUICK,)
    return *first, rounds._replace(share=1 / 32), EXHAUSTIVE


def _in_xla(rows: Parts, live: Array, queries: Parts, k: int, metric: str) -> tuple[Array, Array]:
    rows, live, queries = hide_constants((rows, live, queries))
    found, count = _start(rows, queries, k), len(queries[0])
    work = search_work(count, len(live), rows[0].shape[1], metric)
    small = work <= _SMALL_WORK and len(live) * (k + 1) <= _SMALL_TABLE
    for step in _passes(len(live), k, metric, alone=small) if count else ():
        found = run_pass(rows, live, queries, found, step=step, metric=metric)
    return _results(found)


def _on_host(rows: Parts, live: Array, queries: Parts, k: int, metric: str) -> tuple[Array, Array]:
    """Each pass chooses its engine, so that only those with much to do are compiled."""
    found, answered_by = _start(rows, queries, k), np.arange(len(queries[0]))
    for step in _passes(len(live), k, metric, alone=False):
        if not (left := int(np.count_nonzero(~found.settled))):
            break
        last = step.method is exhaustive
        work = search_work(left, len(live), rows[0].shape[1], metric, last=last)
        shapes = step, metric, rows[0].shape, found.indices.shape
        if choose_engine(work, HostLimit.NEIGHBOURS, shapes=shapes) is np:
            threads = min(os.cpu_count() or 1, 8, 1 + int(work // _THREAD_WORK), 1 + left // 64)
            own = step._replace(points_ahead=rows[0].size <= _CACHED_CELLS)
            run = functools.partial(run_pass, rows, live, step=own, metric=metric)
            found = _in_threads(run, queries, found, threads)
        else:
            found = fetch(
                run_pass(*to_device((rows, live, queries, found)), step=step, metric=metric)
            )
        # Ties are what leaves queries over, and a table full of ties repeats its queries too.
        over = np.flatnonzero(~found.settled)
        answered_by[over] = over[_first_equal(np.hstack([part[over] for part in queries]))]
        found = found._replace(settled=found.settled | (answered_by != np.arange(len(answered_by))))
    indices, distances = _results(found)
    return indices[answered_by], distances[answered_by]


def _in_threads(run: Callable[..., Found], queries: Parts, found: Found, threads: int) -> Found:
    """Each takes some of the queries. BLAS's own threads would share only the matmul."""
    count = len(found.settled)
    size = math.ceil(count / threads)
    tiles = (Tile(start, size) for start in range(0, count, size))
    parts = map_in_threads(lambda tile: run(*tile.of((queries, found))), tiles, threads)
    return Found(*map(np.concatenate, zip(*parts, strict=True)))


def _start(rows: Parts, queries: Parts, k: int) -> Found:
    dtype = np.promote_types(rows[0].dtype, queries[0].dtype)
    return nothing_found(len(queries[0]), k, dtype, namespace(rows))


def _results(found: Found) -> tuple[Array, Array]:
    return namespace(found).where(found.distances < np.inf, found.indices, -1), found.distances


def _first_equal(rows: np.ndarray) -> np.ndarray:
    """For each row, the first that has the same bytes."""
    whole = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    _, first, kind = np.unique(whole, return_index=True, return_inverse=True)
    return first[kind]
