"""From a data frame to a matrix."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import Real

from jaxclf._core.backend import is_float
from jaxclf._core.inputs._checks import check_choice, check_count
from jaxclf._core.inputs._digits import difference, is_wide_integer
from jaxclf._core.inputs._frames._columns import (
    Column,
    Frame,
    FrameNeeded,
    Level,
    as_frame,
    as_level,
)
from jaxclf._core.inputs._reading import NamedColumns, as_array

_MOST_INDICATOR_CELLS = 2**30


@dataclasses.dataclass(frozen=True, kw_only=True)
class Source:
    """One column of the frame."""

    name: str
    levels: tuple[Level, ...] | None = None
    """None for numbers."""
    pooled: bool = False
    """Whether one more level, the last, stands for the rare ones."""
    commonest: int = 0

    def titles(self) -> list[str]:
        if self.levels is None:
            return [self.name]
        pool = "(other)" if "other" in self.levels else "other"
        return [f"{self.name}[{level}]" for level in (*self.levels, *[pool] * self.pooled)]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Encoder:
    """Turns frames into matrices, by column name. A fit makes one itself, unless it is given one.

    Numbers and booleans stay as they are. A column of strings or categories gets an indicator for
    each level that occurs, in the column's own order if it is categorical, and else sorted.

    Args:
        frame: a pandas, Polars or PyArrow frame, whose rows all count alike.
        missing: "refuse"; "median", which gives a missing number its column's median and a missing
            level the commonest one; or "keep", which leaves NaN, as only a tree can take.
        scale: give each column of the matrix mean 0 and variance 1, dividing by n.
        drop_first: make each first level the reference, which has no indicator.
        min_count: above 1, levels with fewer rows are pooled as `name[other]`. Unseen levels then
            go with them; where none was rare, they set no indicator.

    Raises:
        ValueError: if `frame` is not a frame or has no rows, an option is invalid, a value is
            missing or infinite where `missing` does not allow it, or a column has nearly as many
            levels as rows, as ids do.

    >>> import jaxclf, pandas
    >>> encoder = jaxclf.Encoder(pandas.DataFrame({"age": [30, 40], "town": ["Ely", "Ayr"]}))
    >>> print(encoder.names, encoder(pandas.DataFrame({"town": ["Ely"], "age": [50]})))
    ['age', 'town[Ely]'] [[50.  1.]]
    """

    _missing: str
    _scale: bool
    _drop_first: bool
    _min_count: int
    _sources: tuple[Source, ...]
    _medians: tuple[float, ...] | None
    _means: tuple[float, ...] | None
    _deviations: tuple[float, ...] | None

    def __init__(
        self,
        frame: Any,
        *,
        missing: str = "refuse",
        scale: bool = False,
        drop_first: bool = True,
        min_count: int = 1,
    ) -> None:
        check_choice("missing", missing, ("refuse", "median", "keep"))
        frame = require_frame(frame)
        if not len(frame):
            raise ValueError("The frame has no rows to learn from.")
        rows, least = np.ones(len(frame), bool), check_count("min_count", min_count)
        blank = blank_encoder(missing, bool(scale), bool(drop_first), least)
        vars(self).update(vars(learn(blank, frame, frame.columns, rows, rows)))
        encode(self, frame)

    @property
    def names(self) -> list[str]:
        """The names of the matrix's columns, such as "age" and "town[Ely]"."""
        return [title for _, titles, _ in terms_by_column(self) for title in titles]

    def __call__(self, frame: Any) -> Real[np.ndarray, "n d"]:
        """Encode a frame as a matrix, with the levels, medians and scales that were learnt.

        Args:
            frame: a pandas, Polars or PyArrow frame of n rows. Its columns may have any order, and
                extra ones are ignored.

        Returns:
            A NumPy array of shape `(n, d)`, with a column for each of `names`.

        Raises:
            ValueError: if `frame` is not a frame, lacks a column, or holds an unseen level or a
                missing value that the options do not allow.

        >>> import jaxclf, pandas
        >>> frame = pandas.DataFrame({"town": ["Ely", "Ayr"]})
        >>> print(jaxclf.Encoder(frame, drop_first=False)(frame))
        [[0. 1.]
         [1. 0.]]
        """
        return encode(self, require_frame(frame))

    def __repr__(self) -> str:
        return f"Encoder(<{len(self._sources)} columns as {len(self.names)}>)"


def restore_encoder(**fields: Any) -> Encoder:
    encoder = object.__new__(Encoder)
    vars(encoder).update(fields)
    return encoder


def blank_encoder(missing: str, scale: bool, drop_first: bool, min_count: int) -> Encoder:
    options = {"_missing": missing, "_scale": scale, "_drop_first": drop_first}
    unlearnt = dict.fromkeys(("_medians", "_means", "_deviations"))
    return restore_encoder(**options, **unlearnt, _min_count=min_count, _sources=())


def changed(encoder: Encoder, **fields: Any) -> Encoder:
    return restore_encoder(**vars(encoder) | fields)


def require_frame(value: Any) -> Frame:
    if (frame := as_frame(value)) is None:
        raise FrameNeeded(
            f"An encoder reads a data frame by name, but got a {type(value).__name__}. Pass the "
            "frame, or pass `encoder(frame)` without `encoder=`."
        )
    return frame


def terms_by_column(encoder: Encoder) -> list[tuple[str, list[str], str | None]]:
    """Each column's name, the titles of its columns in the matrix, and that of its reference."""

    def split(source: Source) -> tuple[str, list[str], str | None]:
        titles = source.titles()
        has_reference = encoder._drop_first and source.levels is not None and bool(titles)
        return source.name, titles[has_reference:], titles[0] if has_reference else None

    return [split(source) for source in encoder._sources]


def learn(
    like: Encoder, frame: Frame, columns: list[Column], rows: np.ndarray, known: np.ndarray
) -> Encoder:
    """With the options of `like`. If none is pooled, levels are those of the `known` rows."""
    least = like._min_count
    sources = tuple(
        _source(column, least, rows, rows if least > 1 else known) for column in columns
    )
    encoder = changed(like, _sources=sources, _medians=None, _means=None, _deviations=None)
    if like._missing == "median":
        matrix = _matrix(encoder, frame, rows)[rows].astype(float)
        if (empty := np.isnan(matrix).all(axis=0)).any():
            name = _column_of(encoder, empty.argmax())
            raise ValueError(f"Column {name!r} is all missing, so it has no median. Drop it.")
        encoder = changed(encoder, _medians=tuple(np.nanmedian(matrix, axis=0).tolist()))
    if like._scale:
        matrix = encode(encoder, frame, rows)[rows]
        finite = np.isfinite(matrix)
        first = np.nan_to_num(matrix[finite.argmax(axis=0), np.arange(matrix.shape[1])])
        gaps: Any = np.ma.masked_array(
            difference(matrix, first.astype(float)), ~finite, dtype=float
        )
        means, deviations = first + gaps.mean(axis=0).filled(0), gaps.std(axis=0).filled(0)
        deviations = np.where(deviations > 0, deviations, 1)
        return changed(
            encoder, _means=tuple(means.tolist()), _deviations=tuple(deviations.tolist())
        )
    return encoder


def _source(column: Column, least: int, rows: np.ndarray, known: np.ndarray) -> Source:
    if not column.holds_levels():
        return Source(name=column.name)
    counts = column.level_counts(known)
    column.refuse_disguised(list(counts))
    levels = tuple(level for level, count in counts.items() if count >= least)
    total = sum(counts.values())
    if len(levels) >= max(10, 0.8 * total) or len(levels) * len(rows) > _MOST_INDICATOR_CELLS:
        raise ValueError(
            f"Column {column.name!r} has {len(levels):,} levels in {total:,} rows, as ids do. Drop "
            "it, or pool the rare levels with `encoder=Encoder(frame, min_count=10)`."
        )
    own = counts if known is rows else column.level_counts(rows)
    sizes = [own.get(level, 0) for level in levels]
    commonest = int(np.argmax([*sizes, sum(own.values()) - sum(sizes)]))
    return Source(
        name=column.name, levels=levels, pooled=len(levels) < len(counts), commonest=commonest
    )


def encode(encoder: Encoder, frame: Frame, rows: np.ndarray | None = None) -> np.ndarray:
    """Only `rows` are checked. Floats, unless they would round integers."""
    matrix = _matrix(encoder, frame, rows)
    if not (is_float(matrix) or is_wide_integer(matrix)):
        matrix = matrix.astype(float)
    if is_float(matrix) and encoder._missing != "keep" and not np.isfinite(matrix).all():
        if encoder._medians is not None:
            matrix = np.where(np.isnan(matrix), np.asarray(encoder._medians, matrix.dtype), matrix)
        _refuse_gaps(encoder, matrix, rows)
    if encoder._means is None:
        return matrix
    return np.asarray(difference(matrix, np.array(encoder._means))) / np.array(encoder._deviations)


def _matrix(encoder: Encoder, frame: Frame, rows: np.ndarray | None) -> np.ndarray:
    columns = frame.select([source.name for source in encoder._sources])
    parts: list[tuple[str, Any]] = []
    for source, column in zip(encoder._sources, columns, strict=True):
        if source.levels is None:
            parts.append((source.name, column.native))
        else:
            parts += [(source.name, each) for each in _indicators(encoder, source, column, rows)]
    advice = "The model reads that column as numbers, so convert it."
    return np.asarray(as_array("x", NamedColumns(parts, len(frame)), advice=advice, kept=rows))


def _indicators(
    encoder: Encoder, source: Source, column: Column, rows: np.ndarray | None
) -> np.ndarray:
    """`(levels, n)`."""
    levels, (values, codes) = source.levels or (), column.distinct
    numbers = {level: number for number, level in enumerate(levels)}
    places = [numbers.get(as_level(value), len(levels)) for value in values]
    gap = source.commonest if encoder._missing == "median" else -1
    found = np.array([*places, gap])[codes]
    checked = np.ones(len(found), bool) if rows is None else rows
    kinds = {isinstance(level, str) for level in levels}
    pools = [
        encoder._min_count > 1 and (not kinds or isinstance(as_level(value), str) in kinds)
        for value in values
    ]
    if (unseen := (found == len(levels)) & ~np.array([*pools, True])[codes] & checked).any():
        raise ValueError(
            f"Column {source.name!r} holds {values[codes[unseen.argmax()]]!r} in row "
            f"{unseen.argmax()}, a level unseen in training, unlike {list(levels[:5])}. Correct "
            "it, or fit with `encoder=Encoder(frame, min_count=2)` to pool rare and unseen levels."
        )
    if encoder._missing == "refuse" and (gaps := (found < 0) & checked).any():
        raise _missing_value(source.name, gaps.argmax())
    indicators = found[None] == np.arange(encoder._drop_first, len(levels) + source.pooled)[:, None]
    if (found < 0).any():
        return np.where(found < 0, np.float32(np.nan), indicators)
    return indicators.view(np.uint8)


def _refuse_gaps(encoder: Encoder, matrix: np.ndarray, rows: np.ndarray | None) -> None:
    faults = ~np.isfinite(matrix) if rows is None else ~np.isfinite(matrix) & rows[:, None]
    if faults.any():
        row, column = np.unravel_index(faults.argmax(), faults.shape)
        name, value = _column_of(encoder, column), matrix[row, column]
        if np.isnan(value):
            raise _missing_value(name, row)
        raise ValueError(f"Column {name!r} holds {value} in row {row}. Clip it, or drop the row.")


def _missing_value(name: str, row: Any) -> ValueError:
    return ValueError(
        f"Column {name!r} has a missing value in row {row}. Fill it in, leave the row out, or fit "
        'with `encoder=Encoder(frame, missing="median")`. A tree also takes `missing="keep"`.'
    )


def _column_of(encoder: Encoder, term: Any) -> str:
    return [name for name, titles, _ in terms_by_column(encoder) for _ in titles][term]
