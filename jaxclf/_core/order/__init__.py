"""The sort, running counts, and the curve that they make."""

from jaxclf._core.order._curve import Counts, Ranking, RunningCounts, curve_pieces, score_keys
from jaxclf._core.order._group_ranks import read_groups
from jaxclf._core.order._running import cuts, running_max, running_sum, running_total, tie_ends
from jaxclf._core.order._sampling import cumulative, evenly_spaced, rows_reaching
from jaxclf._core.order._sort import (
    exceeds,
    order_keys,
    order_with_flags,
    parts_at_most,
    sort_by_key,
    take,
    unsort,
)

__all__ = [
    "Counts",
    "Ranking",
    "RunningCounts",
    "cumulative",
    "curve_pieces",
    "cuts",
    "evenly_spaced",
    "exceeds",
    "order_keys",
    "order_with_flags",
    "parts_at_most",
    "read_groups",
    "rows_reaching",
    "running_max",
    "running_sum",
    "running_total",
    "score_keys",
    "sort_by_key",
    "take",
    "tie_ends",
    "unsort",
]
