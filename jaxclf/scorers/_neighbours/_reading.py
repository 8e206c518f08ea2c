"""Reading rows and queries, whose distances must fit a float32 and keep their digits."""

from typing import Any

import numpy as np

from jaxclf._core.backend import (
    all_of,
    default_float,
    fetch,
    is_float,
    is_traced,
    namespace,
    program,
)
from jaxclf._core.base import Array
from jaxclf._core.inputs import (
    Parts,
    difference,
    is_wide_integer,
    nan_unless,
    require,
    require_finite,
    to_parts,
)

_LIMIT = 1e30


def read_points(x: Array, live: Array | None, metric: str) -> tuple[Parts, Any]:
    """`x` in parts, and whether its `live` rows are valid. Queries have None for `live`."""
    if live is not None and metric != "cosine" and is_wide_integer(x):
        _refuse_wide_spans(np.asarray(x if is_traced(live) else x[np.asarray(live)]))
    narrow = is_float(x) and x.dtype.itemsize <= 4
    parts = to_parts(x, np.float32 if narrow else default_float())
    return parts, _require_in_range(x, parts, live, each_row=metric == "cosine")


def unless_blurred(queries: Array, rows: Parts, weights: Array) -> Array:
    """Float32 queries become NaN, if float32 blurs the distances between the model's `rows`."""
    first, rest, weights = fetch((rows[0], rows[1], weights))
    xp, live = namespace(first, rest, weights), (weights > 0)[..., None]
    high = xp.where(live, first, -np.inf).max(axis=-2)
    low = xp.where(live, first, np.inf).min(axis=-2)
    most, least = (xp.where(live, sign * rest, -np.inf).max(axis=-2) for sign in (1, -1))
    lost, span = (most + least).max(axis=-1), (high - low).max(axis=-1)
    return nan_unless(queries, ~(lost > 1e-4 * abs(span)).any())


@program()
def in_range(x: Array) -> Array:
    return all_of((x <= _LIMIT) & (x >= -_LIMIT))


def _refuse_wide_spans(x: np.ndarray) -> None:
    """The search subtracts a column's offset, but then works in float64."""
    for number, column in enumerate(x.T):
        shifted = difference(column, column[[np.argmin(abs(column * 1.0))]])
        if len(np.unique(shifted)) < len(np.unique(column)):
            raise ValueError(
                f"Column {number} of `x` holds close integers and spans more than 2^53, so a float "
                "cannot tell their distances. Rescale it, or leave out the far rows."
            )


def _require_in_range(x: Array, parts: Parts, live: Array | None, *, each_row: bool) -> Any:
    """A cosine takes each row's scale, and the others the table's."""
    ok = in_range(parts[0])
    ok = ok if live is None else ok | ~live
    if is_traced(ok):
        return all_of(ok)
    if not ok.all():
        require_finite(x, live)
    elif x.dtype == np.float64 and (each_row or live is not None):
        kept = np.ones(len(x), bool) if live is None else np.asarray(live)
        large = (np.abs(parts[0]) >= 1 / _LIMIT) & kept[:, None]
        if each_row or not large.any():
            ok = large.any(axis=1) | ~x.any(axis=1) | ~kept
    return require(
        ok,
        lambda: (
            f"Row {np.argmin(ok)} of `x` has a size outside {1 / _LIMIT:g} to {_LIMIT:g}, "
            "the limit for distances. Rescale `x`."
        ),
    )
