"""How fits and models take a frame."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxclf._core.backend import is_traced, row_axes
from jaxclf._core.base import Fit, PerRow
from jaxclf._core.frames._columns import Frame, as_frame
from jaxclf._core.frames._encoder import (
    Encoder,
    as_codes,
    blank_encoder,
    changed,
    encode,
    learn,
    level_counts,
    numbers_of,
    require_frame,
)
from jaxclf._core.inputs import as_array, is_sparse, is_wide_integer

Model = TypeVar("Model")

_LARGEST_SCORED = 1e30
_MANY_LEVELS, _MANY_CELLS = 256, 2**21
_WIDE = 1024
"""From this many terms up, the solver treats a dense matrix as it does a sparse one."""


class _Study(NamedTuple):
    taking_part: np.ndarray
    columns_read: dict[str, list]


# No argument could carry this. A user's fit may rebuild both the frame and the mask, and close
# over an encoder that has seen the held-out rows.
_study: contextvars.ContextVar[_Study | None] = contextvars.ContextVar("study", default=None)


@contextlib.contextmanager
def learning_by_fold(taking_part: np.ndarray) -> Iterator[None]:
    """In this block a fit learns its encoder again, from its own training rows.

    No level is refused for being held out. Rows that are not `taking_part` may hold anything.
    """
    token = _study.set(_Study(taking_part, {}))
    try:
        yield
    finally:
        _study.reset(token)


def encode_for_fit(
    x: Any,
    encoder: Encoder | None,
    weights: PerRow | None,
    where: PerRow | None,
    *,
    drop_first: bool = True,
    takes_missing: bool = False,
    takes_codes: bool = False,
    sparse_above: int | None = None,
) -> tuple[Any, Encoder | None]:
    """A frame's matrix and its encoder. Anything else comes back as it is.

    A fit that takes a sparse matrix says above how many terms it loses nothing by one.
    """
    if encoder is not None and not isinstance(encoder, Encoder):
        raise ValueError(f"`encoder` must be a `jaxclf.Encoder`, not a {type(encoder).__name__}.")
    frame = as_frame(x) if encoder is None else require_frame(x)
    if frame is None:
        return x, None
    live, checked = _live_rows(len(frame), weights, where)
    in_study = _join_study(frame) is not None
    if encoder is None or in_study or (takes_codes and encoder._form != "codes"):
        like = encoder or blank_encoder("refuse", False, drop_first, 1)
        names = [source.name for source in like._sources]
        columns = frame.columns if encoder is None else frame.select(names)
        encoder = learn(as_codes(like) if takes_codes else like, columns, live)
    if takes_missing and encoder._missing == "refuse":
        encoder = changed(encoder, _missing="keep")
    if sparse_above is None and encoder._form == "sparse":
        encoder = changed(encoder, _form="indicators")
    sparse = encoder._form == "sparse"
    if sparse_above is not None and not sparse and _suits_sparse(encoder, frame, checked):
        terms = len(encoder.names)
        sparse = terms > sparse_above and (terms >= _WIDE or _differ_clearly(encoder, frame, live))
    return encode(encoder, frame, checked, unseen_as_mean=in_study, sparse=sparse), encoder


def _suits_sparse(encoder: Encoder, frame: Frame, rows: np.ndarray) -> bool:
    """Whether the matrix is large and mostly zeros, and a sparse one would hold the same."""
    counts = level_counts(encoder)
    levels = sum(filter(None, counts))
    return (
        levels >= max(_MANY_LEVELS, 8 * len(counts), _MANY_CELLS / max(len(frame), 1))
        and encoder._form == "indicators"
        and not (encoder._scale or row_axes(len(frame)))
        and not any(map(is_wide_integer, numbers_of(encoder, frame, rows)))
    )


def _differ_clearly(encoder: Encoder, frame: Frame, rows: np.ndarray) -> bool:
    """Only a dense fit can tell that columns of numbers are all but collinear."""
    if len(numbers := numbers_of(encoder, frame, rows)) < 2:
        return True
    sample = np.array(numbers, float)[:, np.flatnonzero(rows)[:: max(1, rows.sum() // 4096)]]
    with np.errstate(all="ignore"):
        sample = np.ma.masked_invalid(sample).anom(axis=1).filled(0)
        sample = sample[sample.any(axis=1)]
        sample /= np.abs(sample).max(axis=1, keepdims=True)
    return len(sample) < 2 or bool(np.isfinite(sample).all() and np.linalg.cond(sample) < 1e3)


def _live_rows(count: int, *masks: PerRow | None) -> tuple[np.ndarray, np.ndarray]:
    """The rows to learn from, and those to check. The input check names a bad mask later."""
    live, certain = np.ones(count, bool), True
    for name, mask in zip(("weights", "where"), masks, strict=True):
        if mask is not None:
            array = as_array(name, mask)
            if is_traced(array) or array.shape != live.shape:
                certain = False
            else:
                live &= np.asarray(array) != 0
    return live if live.any() else ~live, live & certain


def _join_study(frame: Frame) -> np.ndarray | None:
    """If a study is under way, share its reading, and give the frame's rows that take part."""
    if (study := _study.get()) is None:
        return None
    for column in frame.columns:
        column.earlier = study.columns_read.setdefault(column.name, [])
    return study.taking_part if len(study.taking_part) == len(frame) else np.ones(len(frame), bool)


def encode_kept(x: Any, encoder: Encoder, where: PerRow | None) -> Any:
    """By the encoder that a model already has, which not even a study may learn again."""
    if (frame := as_frame(x)) is None:
        return x
    checked = _live_rows(len(frame), None, where)[1]
    return encode(encoder, frame, checked, unseen_as_mean=_join_study(frame) is not None)


def encode_for_model(x: Any, encoder: Encoder | None, *, takes_sparse: bool = False) -> Any:
    if encoder is None:
        return x
    if hasattr(x, "iloc") and x.ndim == 1:
        labels = set(map(str, x.index)) if x.index.dtype.kind not in "iu" else set()
        if any(source.name in labels for source in encoder._sources):  # A row of a pandas frame.
            return encode(encoder, require_frame(x.to_frame().T))[0]
    if (frame := as_frame(x)) is None:
        return x
    rows = _join_study(frame)
    checked = np.ones(len(frame), bool) if rows is None else rows
    sparse = encoder._form == "sparse" or (takes_sparse and _suits_sparse(encoder, frame, checked))
    matrix = encode(encoder, frame, checked, unseen_as_mean=rows is not None, sparse=sparse)
    if rows is None or rows.all():
        return matrix
    # A row that takes no part may hold what no model can score, such as NaN.
    if is_sparse(matrix):
        taking_part = np.repeat(rows, np.diff(matrix.indptr))
        matrix.data[~(taking_part | (np.abs(matrix.data) < _LARGEST_SCORED))] = 0
        return matrix
    return np.where(rows[:, None] | (np.abs(matrix) < _LARGEST_SCORED), matrix, 0)


def with_encoder(fit: Fit[Model], encoder: Encoder | None) -> Fit[Model]:
    if encoder is None:
        return fit
    parts: dict[str, Any] = {"model": fit.model, "standard_errors": fit.standard_errors}
    named = {k: dataclasses.replace(v, encoder=encoder) for k, v in parts.items() if v is not None}
    return dataclasses.replace(fit, **named)


def term_names(encoder: Encoder | None, columns: int) -> list[str]:
    return [f"x[{column}]" for column in range(columns)] if encoder is None else encoder.names
