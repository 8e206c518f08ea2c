"""The nearest rows by branch and bound.

Training rows form small groups of consecutive rows, and `bounds` holds a lower bound on each
group's distance to each query. The groups with the least bounds are measured row by row. A query is
settled once no other bound reaches its k-th neighbour. Ties go to the earlier row.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxclf._core.backend import all_of, join_tiles, namespace, smallest, while_loop
from jaxclf._core.base import Array
from jaxclf._core.order import take
from jaxclf.scorers._neighbours._distances import rough_distances, sum_in_any_order, term
from jaxclf.scorers._neighbours._pending import pick, update_unless
from jaxclf.scorers._neighbours._points import Rows, gaps

_SAFE = 1 - 2**-21
"""A bound, once rounded to float32, may exceed its distance by a little."""


class Found(NamedTuple):
    """Each query's k nearest rows so far, and whether no other can be nearer."""

    distances: Array
    indices: Array
    settled: Array


class Sizes(NamedTuple):
    k: int
    group: int
    """The rows in a group."""
    kept: int
    """How many groups to measure at a time: k or more."""
    at_once: int
    """For how many queries."""


def exhaustive(rows: Rows, points: Array, exact: Array, sizes: Sizes) -> Found:
    """If the bounds are `exact`, the k least are those of groups that hold all the neighbours."""
    index = _members(smallest(exact, sizes.k)[1], sizes.group)
    distances, indices = smallest(_measure(rows, points, index), sizes.k, index)
    return Found(distances, indices, namespace(points).ones(len(points), bool))


def best_first(
    rows: Rows, points: Array, bounds: Array, sizes: Sizes, rounds: Any, skipped: Array
) -> Found:
    """Measure the groups in the order of their bounds, a few in each of at most `rounds` rounds.

    A query's state is k + 1 distances and indices: those of its nearest rows so far, and then the
    bound and the first row of the next group to measure. The `skipped` queries count as settled.
    """
    xp, k, group = namespace(points), sizes.k, sizes.group
    firsts = group * xp.arange(bounds.shape[1], dtype=np.int32)[None]

    def measure_more(which: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (distances, indices), (point, own) = state, pick((points, bounds), which)
        seen = _precedes(own, firsts, distances[:, k:].astype(np.float32), indices[:, k:])
        least, groups = smallest(xp.where(seen, np.inf, own), sizes.kept + 1)
        index = _members(xp.where(least < np.inf, groups, firsts.size)[:, :-1], group)
        distances = xp.hstack([distances[:, :k], _measure(rows, point, index)])
        distances, indices = smallest(distances, k, xp.hstack([indices[:, :k], index]))
        return (
            xp.hstack([distances, least[:, -1:].astype(np.float64)]),
            xp.hstack([indices, group * groups[:, -1:]]),
        )

    def settled(distances: Array, indices: Array) -> Array:
        beyond = distances[:, k] * _SAFE
        nearer = _precedes(distances[:, k - 1], indices[:, k - 1], beyond, indices[:, k])
        return nearer | (beyond == np.inf) | skipped

    def unfinished(carry: tuple) -> Array:
        taken, state = carry
        return (taken < rounds) & ~all_of(settled(*state))

    def one_round(carry: tuple) -> tuple:
        taken, state = carry
        return taken + 1, update_unless(settled(*state), measure_more, state, sizes.at_once)

    unknown = xp.tile(np.array([np.inf] * k + [0]), (len(points), 1))
    start = unknown, xp.zeros(unknown.shape, np.int32)
    _, (distances, indices) = while_loop(unfinished, one_round, (np.int32(0), start))
    return Found(distances[:, :k], indices[:, :k], settled(distances, indices))


def shortlist(rows: Rows, points: Array, bounds: Array, sizes: Sizes) -> Found:
    """One quicker round: of the best groups' rows, measure exactly only those that look nearest."""
    xp = namespace(points)
    least, groups = smallest(bounds, sizes.kept + 1)

    def among(points: Array, groups: Array, beyond: Array) -> Found:
        index = _members(groups, sizes.group)
        if sizes.group > 1:
            near, live = rows.take(index)
            rough = rough_distances(gaps(near, points, np.float32), rows.metric).astype(np.float32)
            rough, places = smallest(xp.where(live, rough, np.inf), sizes.kept + 1)
            index, beyond = take(index, places[:, :-1]), xp.minimum(beyond, rough[:, -1])
        distances, indices = smallest(_measure(rows, points, index), sizes.k, index)
        settled = distances[:, -1] < beyond.astype(np.float64) * _SAFE
        return Found(distances, indices, settled | (beyond == np.inf))

    candidates = points, groups[:, :-1], least[:, -1]
    return join_tiles(lambda tile: among(*tile.of(candidates)), len(points), sizes.at_once, xp)


def nothing_found(count: int, k: int, dtype: Any, xp: Any) -> Found:
    shape = count, k
    return Found(xp.full(shape, np.inf, dtype), xp.zeros(shape, np.int32), xp.zeros(count, bool))


def _members(groups: Array, group: int) -> Array:
    within = namespace(groups).arange(group, dtype=np.int32)
    return (groups[..., None] * group + within[None, None]).reshape(len(groups), -1)


def _measure(rows: Rows, points: Array, index: Array) -> Array:
    near, live = rows.take(index)
    totals = sum_in_any_order(term(gaps(near, points, np.float64), rows.metric))
    return rows.ranked(namespace(points).where(live, totals, np.inf))


def _precedes(value: Array, place: Array, other_value: Array, other_place: Array) -> Array:
    return (value < other_value) | ((value == other_value) & (place < other_place))
