"""From a user's numbers to knots and positions, with none of their digits lost."""

import numpy as np

from jaxclf._core.backend import (
    HostLimit,
    TileCells,
    choose_engine,
    default_float,
    fetch,
    hide_constants,
    is_float,
    is_too_wide,
    is_traced,
    move,
    namespace,
    program,
)
from jaxclf._core.base import Array
from jaxclf._core.inputs import Parts, check_count, to_parts
from jaxclf._core.order import evenly_spaced
from jaxclf.scorers._networks._vectors import SAMPLE, locate, mean_ramps
from jaxclf.scorers._tables import by_rows
from jaxclf.scorers._trees import bin_knots

_MOST_BINS, _MOST_WIDTH = 256, 256


def check_sizes(bins: int, width: int) -> tuple[int, int]:
    return (
        check_count("bins", bins, least=1, most=_MOST_BINS),
        check_count("width", width, most=_MOST_WIDTH),
    )


def learn_knots(x: Array, live: Array | None, bins: int, names: list[str]) -> Array:
    """`(3, d, bins + 1)`, for columns of these `names`. Only `live` rows count."""
    if not x.shape[1]:
        return np.zeros((3, 0, bins + 1), default_float())
    if is_float(x) and is_too_wide(x) and not is_traced(x, live):
        kept = np.isfinite(x) if live is None else np.isfinite(x) & fetch(live)[:, None]
        size, limits = np.abs(x).max(axis=0, where=kept, initial=0), np.finfo(np.float32)
        if (lost := (size > limits.max) | ((size > 0) & (size < limits.tiny / limits.eps))).any():
            raise ValueError(
                f"Column {names[lost.argmax()]!r} holds values outside float32's range. "
                "Rescale it, take logarithms, or switch x64 on."
            )
    knots = bin_knots(x, live, bins)
    known = (x == x if live is None else (x == x) & live[:, None]).any(axis=0)
    falling = -np.arange(bins + 1, dtype=knots.dtype)[None, None]
    return namespace(knots, known).where(known[None, :, None], knots, falling)


def positions_of(knots: Array, x: Array) -> Array:
    parts = to_parts(x, default_float())
    engine = choose_engine(x.size // 8, HostLimit.ROWS, knots, parts)
    return _locate_all(*move((knots.astype(default_float()), parts), engine))


@program()
def _locate_all(knots: Array, x: Parts) -> Array:
    if not (columns := x[0].shape[1]):
        return x[0]
    x = hide_constants(x)
    return by_rows(
        lambda tile: locate(knots, tile.of(x)), x[0], max(1, TileCells.LEAVES // columns)
    )


def learn_means(positions: Array, weights: Array, bins: int, *, masked: bool = False) -> Array:
    """From a sample of the rows. A regular one could miss all those that a mask keeps."""
    step = max(1, len(weights) // SAMPLE)
    sample = evenly_spaced(weights > 0, SAMPLE) if masked and step > 1 else np.s_[::step]
    return _means(positions[sample], weights[sample], bins=bins)


_means = program("bins")(mean_ramps)


def lost_digits(needs_float64: bool, x: Array) -> bool:
    """Whether `jit` has narrowed values that float32 cannot tell apart."""
    return needs_float64 and is_traced(x) and x.dtype == np.float32
