"""The convex hull under a running count of positives, whose slopes are the isotonic fit."""

import jax
import numpy as np

from jaxclf._core.backend import (
    any_of,
    default_float,
    indexed,
    namespace,
    program,
    stop_gradient,
    while_loop,
)
from jaxclf._core.base import Array
from jaxclf._core.order._curve import RunningCounts
from jaxclf._core.order._running import running_max, running_total


def hull_slopes(
    at: Array, hits: Array, misses: Array, *, weighted: bool
) -> tuple[Array, Array, Array]:
    """Each row's rising share of positives, the rounds taken, and the summed squared error.

    Rows are in order of score, and `at` gives each place the first of its tie.
    """
    hull = _hull_of_blocks if namespace(at, hits, misses) is np else _lower_hull
    return hull(at, hits, misses, weighted=weighted)


def _hull_of_blocks(
    at: Array, hits: Array, misses: Array, *, weighted: bool
) -> tuple[Array, Array, Array]:
    """`_lower_hull`, after pooling adjacent violators for as long as that shortens the arrays fast.

    Only NumPy's arrays can shrink.
    """
    rows, exact = len(hits), float if weighted else np.int64
    starts = kept = np.flatnonzero(at[:-1] == np.arange(rows))
    while True:
        hits, misses = (np.add.reduceat(each, kept, dtype=exact) for each in (hits, misses))
        kept = np.flatnonzero(np.append(True, hits[1:] * misses[:-1] > hits[:-1] * misses[1:]))
        if len(kept) > 0.9 * len(starts):
            break
        starts = starts[kept]
    heights, steps, error = _lower_hull(np.arange(len(hits) + 1), hits, misses, weighted=weighted)
    return heights.repeat(np.diff(starts, append=rows)), steps, error


@program("weighted")
def _lower_hull(
    at: Array, hits: Array, misses: Array, *, weighted: bool
) -> tuple[Array, Array, Array]:
    """Quickhull: each round, every chord takes the point furthest below it as a new corner.

    That needs a few parallel rounds, where pooling adjacent violators takes a step for each row.
    """
    xp = namespace(at)
    dtype, size = default_float(), len(at)
    hits, misses = stop_gradient((hits, misses))
    with jax.enable_x64(True):
        places = xp.arange(size, dtype=np.int32)
        exact = float if weighted else np.int64
        hits, misses = (each.astype(float if weighted else np.int32) for each in (hits, misses))
        up, along = (each.astype(exact) for each in RunningCounts.of(hits, misses).at(at)[:2])

        def chords(corner: Array) -> tuple[Array, Array, Array]:
            """For the step after each place: its chord's start, rise and run."""
            start = running_max(xp.where(corner, places, 0))[:-1]
            end = size - 1 - running_max(xp.where(corner[::-1], places, 0))[-2::-1]
            return start, up[end] - up[start], along[end] - along[start]

        def add_corners(state: tuple) -> tuple:
            corner, _, steps = state
            start, rise, run = chords(corner)
            depth = rise * (along[:-1] - along[start]) - run * (up[:-1] - up[start])
            deepest = indexed(xp.zeros(size, exact))[start].max(depth)[start]
            found = (depth > 0) & (depth == deepest) & (at == places)[:-1]
            return corner | xp.append(found, False), any_of(found), steps + 1

        first = places == 0, xp.bool_(True), xp.int32(0)
        corner, _, steps = while_loop(lambda state: state[1], add_corners, first)
        if weighted:
            share = _pool_faint_rows(corner[:-1], (at == places)[:-1], hits, hits + misses)
        else:
            rise, run = (each.astype(float) for each in chords(corner)[1:])
            share = rise / (rise + run)
        error = xp.sum(hits.astype(float) * (1 - share))
        return share.astype(dtype), steps, error.astype(dtype)


def _pool_faint_rows(starts: Array, new_score: Array, hits: Array, mass: Array) -> Array:
    """Each row's share. Running totals round faint rows away, so those start as single blocks."""
    xp = namespace(mass)

    def block_sums(starts: Array, values: Array) -> Array:
        block = running_total(starts)[1:] - 1
        return indexed(xp.zeros_like(values))[block].add(values)[block]

    def pool_violators(state: tuple) -> tuple:
        share = block_sums(state[0], hits) / block_sums(state[0], mass)
        violates = state[0] & xp.append(False, share[1:] <= share[:-1])
        return state[0] & ~violates, share, any_of(violates)

    faint = block_sums(new_score, mass) < 1e-10 * mass.sum()
    starts |= new_score & (faint | xp.roll(faint, 1))
    return while_loop(lambda state: state[2], pool_violators, (starts, mass, xp.bool_(True)))[1]
