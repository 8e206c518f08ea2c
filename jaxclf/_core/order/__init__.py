"""The sort, running counts, and the curve that they make."""

from jaxclf._core.order._curve import (
    Counts,
    Ranking,
    RunningCounts,
    by_class,
    curve_pieces,
    score_keys,
)
from jaxclf._core.order._group_ranks import group_codes, read_groups
from jaxclf._core.order._hull import hull_slopes
from jaxclf._core.order._running import cuts, running_max, running_sum, running_total, tie_ends
from jaxclf._core.order._sampling import (
    SAMPLE_ROWS,
    column_medians,
    cumulative,
    evenly_spaced,
    rows_reaching,
    sample_rows,
)
from jaxclf._core.order._segments import Segments, by_group, changes, sort_within_groups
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
    "SAMPLE_ROWS",
    "Counts",
    "Ranking",
    "RunningCounts",
    "Segments",
    "by_class",
    "by_group",
    "changes",
    "column_medians",
    "cumulative",
    "curve_pieces",
    "cuts",
    "evenly_spaced",
    "exceeds",
    "group_codes",
    "hull_slopes",
    "order_keys",
    "order_with_flags",
    "parts_at_most",
    "read_groups",
    "rows_reaching",
    "running_max",
    "running_sum",
    "running_total",
    "sample_rows",
    "score_keys",
    "sort_by_key",
    "sort_within_groups",
    "take",
    "tie_ends",
    "unsort",
]
