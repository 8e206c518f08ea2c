"""The cheapest cut in each group, such that all groups' rates lie within one window.

Rows are sorted by group, and within it from the highest score down. Each row stands for the cut
just after it, which has a rate and a worth. As a window slides over the rates, a group's best worth
changes only when one of its cuts enters or leaves. One running sum of those changes gives the total
for every place of the window, however many groups there are.

Rates and worths are integers, so that sums are exact and no comparison rests on a division.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxclf._core.backend import indexed, namespace, searchsorted, with_x64
from jaxclf._core.base import Array
from jaxclf._core.order import (
    by_class,
    changes,
    cuts,
    order_keys,
    running_max,
    running_sum,
    running_total,
    sort_by_key,
    sort_within_groups,
    take,
)

_WHOLE = 2**30
"""A rate of 1."""
_CAUTION = 1e-6
"""Each positive decision costs this share more, so that rounding does not settle ties."""


class Cuts(NamedTuple):
    """For each group that was asked for. Rows are numbered as they were given."""

    above: Array
    """The last row that is called positive, or `below` if none is."""
    below: Array
    """The first that is not, unless it `calls_all`."""
    calls_all: Array
    is_empty: Array
    has_no_rate: Array


@functools.cache
def cheapest_cuts(equal: str | None) -> Callable[..., Cuts]:
    """`_cheapest_cuts` in 64 bits, for one kind of rate."""
    return with_x64(functools.partial(_cheapest_cuts, equal))


def _cheapest_cuts(
    equal: str | None,
    scores: Array,
    positive: Array,
    mass: Array | None,
    groups: Array,
    prices: Array,
    tolerance: Array,
    wanted: Array,
) -> Cuts:
    """`prices` are the costs of a true and a false positive. Rows without mass score -inf.

    `wanted` holds a place in the sorted rows for each group to report.
    """
    xp, rows = namespace(scores, groups, prices, tolerance), len(scores)
    keys, order, segments = sort_within_groups(~order_keys(scores), groups)
    group = running_total(segments.first)[1:].astype(np.int64)
    start, end = segments.starts(), rows - 1 - segments.mirrored().starts()[::-1]
    is_last = xp.roll(segments.first, -1)
    if mass is not None and mass.dtype != bool:
        mass = mass.astype(float)
    classes = by_class(take(positive, order), None if mass is None else take(mass, order))
    hits, misses = map(running_total, classes)
    tp, fp = ((each[1:] - take(each, start)).astype(float) for each in (hits, misses))
    is_present = is_last & (tp + fp > 0)

    # Worths lie within `unit` of `nothing`, that of calling nobody. 0 marks a cut that cannot be.
    unit = 2 ** (60 - rows.bit_length())
    nothing, ceiling = 2 * unit, 4 * unit
    prices = prices.astype(float) + _CAUTION * xp.abs(prices.astype(float))
    most = (xp.abs(prices) * xp.stack([hits[-1], misses[-1]]).astype(float)).sum()
    prices = prices / xp.where(most > 0, most, 1)
    worth = nothing - xp.rint((prices[0] * tp + prices[1] * fp) * unit).astype(np.int64)
    reachable = keys < ~order_keys(np.full(1, -np.inf, scores.dtype))
    worth = xp.where(reachable & (is_last | xp.roll(changes(keys), -1)), worth, 0)

    whole, lowest = xp.ones_like(tp), xp.int32(0)
    if equal is not None:
        counted = tp if equal == "tpr" else fp if equal == "fpr" else tp + fp
        whole = take(counted, end)
        rates = xp.rint(counted / xp.where(whole > 0, whole, 1) * _WHOLE).astype(np.int32)
        # Both rates were rounded, and so was the tolerance.
        slack = 1 + float(np.finfo(tolerance.dtype).eps)
        width = xp.minimum(tolerance.astype(float) * slack * _WHOLE + 1, _WHOLE).astype(np.int32)
        lowest = _best_window(group, rates, worth, width, is_present.sum(), nothing)
        worth = xp.where((rates >= lowest) & (rates - width <= lowest), worth, 0)

    best = running_max(worth + group * ceiling)
    start, end = take(start, wanted), take(end, wanted)
    calls_none = (lowest == 0) & (take(best, end) % ceiling <= nothing)
    after = xp.where(calls_none, start, take(cuts(best), end) + 1)
    return Cuts(
        above=take(order, xp.maximum(after - 1, start)),
        below=take(order, xp.minimum(after, end)),
        calls_all=after > end,
        is_empty=~take(is_present, end),
        has_no_rate=take(is_present, end) & (take(whole, end) == 0),
    )


def _best_window(
    group: Array, rates: Array, worth: Array, width: Array, groups: Array, nothing: int
) -> Array:
    """The lower end of the window of rates in which the groups' best worths have the highest sum.

    Rates fall into blocks of the window's size, so the best in a window is that of one block's end
    or of the next one's start (van Herk 1992).
    """
    xp, ceiling = namespace(rates, width), 2 * nothing
    line = group * (4 * _WHOLE) + rates.astype(np.int64)
    opens = changes(group) | changes(rates // (width + 1))
    block = running_total(opens)[1:].astype(np.int64)

    furthest_back = searchsorted(line, line - width.astype(np.int64))
    within = indexed(xp.zeros_like(furthest_back))[furthest_back].add(1)
    furthest_ahead = running_sum(within) - 1
    so_far, earlier = _best_in_block(worth, block * ceiling)
    mirrored = _best_in_block(worth[::-1], (block[-1] - block[::-1]) * ceiling)
    from_here, later = (each[::-1] for each in mirrored)

    def lead(in_own_block: Array, in_other_block: Array, furthest: Array) -> Array:
        """By how much each cut beats those of its group within the window, on one side of it."""
        beyond = xp.where(take(block, furthest) != block, take(in_other_block, furthest), 0)
        return xp.maximum(worth - xp.maximum(in_own_block, beyond), 0)

    on_leaving, on_entering = (
        lead(later, so_far, furthest_ahead),
        lead(earlier, from_here, furthest_back),
    )
    places, order = sort_by_key(xp.concatenate([rates + 1, rates - width]))
    totals = running_sum(take(xp.concatenate([-on_leaving, on_entering]), order))

    # Only the lowest window holds the cuts that call nobody, for which no row stands.
    closes_first_block = xp.roll(opens, -1) & (rates <= width)
    at_zero = xp.where(closes_first_block, xp.maximum(so_far - nothing, 0), 0).sum()
    enough = totals.max() - groups  # Each group's worth was rounded.
    found = xp.where(totals >= enough, places, _WHOLE).min()
    return xp.where(at_zero + groups * nothing >= enough, 0, found)


def _best_in_block(worth: Array, offsets: Array) -> tuple[Array, Array]:
    """The running maximum within each block, with and without each row's own worth."""
    xp, best = namespace(worth), running_max(worth + offsets)
    return best - offsets, xp.concatenate([xp.zeros_like(best[:1]), best[:-1]]) - offsets
