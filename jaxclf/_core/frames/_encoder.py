"""From a data frame to a matrix."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclf._core.backend import is_float
from jaxclf._core.frames._columns import Column, Frame, FrameNeeded, as_frame
from jaxclf._core.frames._levels import Source, find_levels, learn_levels, sparse_terms, terms
from jaxclf._core.frames._options import Options, all_missing
from jaxclf._core.inputs import (
    NamedColumns,
    as_array,
    check_choice,
    check_count,
    difference,
    is_wide_integer,
    refuse_wide_integers,
)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Encoder:
    """Turns frames into matrices, by column name. A fit makes one itself, unless it is given one.

    Numbers and booleans stay as they are. A column of strings or categories gets an indicator for
    each level that occurs, in the column's own order if it is categorical, and else sorted. Stray
    spaces and Unicode's normal form never make a level, and blank text is missing. A later value
    that differs only in case or typography from just one level is that level, and one that matches
    two is refused. Levels match by value, so two frames may number their categories differently.
    The names of columns match despite stray spaces and Unicode form too.

    Text counts as numbers or dates, and is refused, if all its levels are such, apart from marks of
    a gap like "?" and "N/A". With ten levels or more, it is enough that ten of them, or most of the
    rows, are. A column counts as ids if it has ten levels or more, and four for every five rows.

    To make a column categorical, use `astype("category")` in pandas, `cast(polars.Categorical)` in
    Polars, or `dictionary_encode()` in PyArrow. In Polars only an `Enum` has an order of its own.

    Args:
        frame: a pandas, Polars or PyArrow frame, whose rows all count alike.
        missing: "refuse"; "median", which gives a missing number its column's median and a missing
            level the commonest one; or "keep", which leaves NaN. Only trees, `fit_network` and an
            `Embedding` take NaN, and they read "refuse" as "keep".
        scale: give each column of the matrix mean 0 and variance 1, dividing by n.
        drop_first: make each first level the reference, which has no indicator.
        min_count: above 1, levels with fewer rows are pooled as `name[other]`. Unseen levels then
            go with them; where none was rare, they get the mean of each of the column's indicators.
        categorical: the names of columns to read as levels whatever they hold, such as integer
            codes.
        sparse: give a SciPy sparse matrix, which suits many levels. It cannot go with `scale`.
            Linear fits may choose it for a large frame of 256 levels or more. Other models, and
            standard errors, make it dense.

    Raises:
        ValueError: if `frame` is not a frame or has no rows, an option is invalid, a value is
            missing or infinite where `missing` does not allow it, a column has nearly as many
            levels as rows, as ids do, or a column of text holds numbers, dates, or two levels that
            differ only in case.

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
    _categorical: tuple[str, ...] = ()
    _form: str = "indicators"
    """Or "sparse"; or "codes": a level is its place among its column's, or -1 if it is unseen."""

    def __init__(
        self,
        frame: Any,
        *,
        missing: str = "refuse",
        scale: bool = False,
        drop_first: bool = True,
        min_count: int = 1,
        categorical: Iterable[Any] = (),
        sparse: bool = False,
    ) -> None:
        check_choice("missing", missing, ("refuse", "median", "keep"))
        if sparse and scale:
            raise ValueError(
                "`scale=True` centres each indicator, which leaves no zeros for `sparse=True` to "
                "skip. Drop one of them: a linear fit converges without scaling."
            )
        frame = require_frame(frame)
        if not len(frame):
            raise ValueError("The frame has no rows to learn from.")
        rows, least = np.ones(len(frame), bool), check_count("min_count", min_count)
        blank = blank_encoder(missing, bool(scale), bool(drop_first), least)
        names = [categorical] if isinstance(categorical, str | int) else categorical
        blank = changed(blank, _categorical=tuple(sorted(set(map(str, names)))))
        blank = changed(blank, _form="sparse") if sparse else blank
        known = {column.name for column in frame.columns}
        if absent := [name for name in blank._categorical if name not in known]:
            raise ValueError(f"`categorical` names {absent[0]!r}, which is no column of the frame.")
        vars(self).update(vars(learn(blank, frame.columns, rows)))
        _check_cells(self, frame, rows)

    @property
    def names(self) -> list[str]:
        """The names of the matrix's columns, such as "age" and "town[Ely]"."""
        return [title for _, titles, _ in terms_by_column(self) for title in titles]

    def __call__(self, frame: Any) -> Any:
        """Encode a frame as a matrix, with the levels, medians and scales that were learnt.

        Args:
            frame: a pandas, Polars or PyArrow frame of n rows. Its columns may have any order, and
                extra ones are ignored.

        Returns:
            A NumPy array of shape `(n, d)`, with a column for each of `names`; or after
            `sparse=True`, a SciPy `csr_array`.

        Raises:
            ValueError: if `frame` is not a frame, lacks a column, holds an unseen level or a
                missing value that the options do not allow, or has a column whose indicators would
                fill over 2^30 cells. In a sparse matrix only the rows of unseen levels count.

        >>> import jaxclf, pandas
        >>> frame = pandas.DataFrame({"town": ["Ely", "Ayr"]})
        >>> print(jaxclf.Encoder(frame, drop_first=False)(frame))
        [[0. 1.]
         [1. 0.]]
        """
        return encode(self, require_frame(frame), sparse=self._form == "sparse")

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


def as_codes(encoder: Encoder) -> Encoder:
    """With these options, but a column of codes in place of each set of indicators."""
    return changed(encoder, _form="codes", _scale=False, _drop_first=False)


def level_counts(encoder: Encoder) -> list[int | None]:
    """How many levels each of the frame's columns has, or None for numbers."""
    return [None if s.levels is None else len(s.levels) + s.pooled for s in encoder._sources]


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
        titles = [source.name] if encoder._form == "codes" else source.titles()
        has_reference = encoder._drop_first and source.levels is not None and bool(titles)
        return source.name, titles[has_reference:], titles[0] if has_reference else None

    return [split(source) for source in encoder._sources]


def term_owners(encoder: Encoder | None, terms: int) -> tuple[np.ndarray, int]:
    """For each column of the matrix, the user's column behind it; and how many those are."""
    sizes = [1] * terms if encoder is None else [len(t) for _, t, _ in terms_by_column(encoder)]
    return np.repeat(np.arange(len(sizes), dtype=np.int32), sizes), len(sizes)


def term_units(encoder: Encoder | None) -> tuple[float, ...] | None:
    """If it scales, what each column of the matrix is divided by."""
    return None if encoder is None else encoder._deviations


def learn(like: Encoder, columns: list[Column], rows: np.ndarray) -> Encoder:
    """From these `rows`, with the options of `like`."""
    options = _options(like)
    sources = tuple(_source(column, options, rows) for column in columns)
    fills, scales = options.missing == "median", options.scale
    described = [
        term
        for source, column in (zip(sources, columns, strict=True) if fills or scales else ())
        for term in _describe_terms(source, column, options, rows)
    ]
    return changed(
        like,
        _sources=sources,
        _medians=tuple(term.median for term in described) if fills else None,
        _means=tuple(term.mean for term in described) if scales else None,
        _deviations=tuple(term.deviation or 1.0 for term in described) if scales else None,
    )


def _options(encoder: Encoder) -> Options:
    return Options(*(getattr(encoder, f"_{name}") for name in Options._fields))


def _source(column: Column, options: Options, rows: np.ndarray) -> Source:
    if column.name in options.categorical or column.holds_levels():
        return learn_levels(column, options, rows)
    column.refuse_row_numbers()
    return Source(name=column.name)


class _Term(NamedTuple):
    median: float
    mean: float
    deviation: float


def _describe_terms(
    source: Source, column: Column, options: Options, rows: np.ndarray
) -> list[_Term]:
    """An indicator's figures follow from its share, so no matrix is built."""
    if source.shares is not None and options.form == "codes":
        return [_Term(float(source.commonest), 0.0, 1.0)]
    if source.shares is not None:
        shares = source.shares[options.drop_first :]
        return [_Term(float(p > 0.5), p, math.sqrt(p * (1 - p))) for p in shares]
    values, median = _numbers(column, rows)[rows], math.nan
    if options.missing == "median":
        if (gaps := np.isnan(values)).all():
            raise all_missing(source.name)
        median = float(np.median(values[~gaps].astype(float)))
        values = np.where(gaps, median, values) if gaps.any() else values
    values = values[np.isfinite(values)]
    if not len(values):
        return [_Term(median, 0.0, 0.0)]
    # Measured from a value of its own, a constant column has a deviation of exactly 0.
    origin = values[:1].astype(float)
    distances = np.asarray(difference(values, origin), float)
    return [_Term(median, float(origin[0] + distances.mean()), float(distances.std()))]


def _numbers(column: Column, rows: np.ndarray) -> np.ndarray:
    return _joined([(column.name, column.native)], rows)[:, 0]


def _joined(parts: list[tuple[str, Any]], rows: np.ndarray) -> np.ndarray:
    advice = "The model reads that column as numbers, so convert it."
    return np.asarray(as_array("x", NamedColumns(parts, len(rows)), advice=advice, kept=rows))


def _check_cells(encoder: Encoder, frame: Frame, rows: np.ndarray) -> None:
    """Refuse what `encode` would, a column at a time."""
    options = _options(encoder)
    for source, column in zip(encoder._sources, frame.columns, strict=True):
        if source.levels is None:
            _refuse_gaps(options, source.name, _numbers(column, rows), rows)
        else:
            find_levels(source, column, options, rows, unseen_as_mean=False)


def encode(
    encoder: Encoder,
    frame: Frame,
    rows: np.ndarray | None = None,
    *,
    unseen_as_mean: bool = False,
    sparse: bool = False,
) -> Any:
    """Only `rows` are checked. Floats, unless they would round integers.

    With `unseen_as_mean`, no unseen level is refused. It goes with the pool if there is one, and
    else gets the training rows' mean of each indicator.
    """
    options, rows = _options(encoder), np.ones(len(frame), bool) if rows is None else rows
    columns = frame.select([source.name for source in encoder._sources])
    if sparse:
        return _encode_sparse(encoder, columns, rows, unseen_as_mean)
    parts: list[tuple[str, Any]] = []
    for source, column in zip(encoder._sources, columns, strict=True):
        if source.levels is None:
            parts.append((source.name, column.native))
        else:
            places = find_levels(source, column, options, rows, unseen_as_mean)
            parts += [(source.name, term) for term in terms(source, places, options)]
    matrix = _joined(parts, rows)
    if not (is_float(matrix) or is_wide_integer(matrix)):
        matrix = matrix.astype(float)
    if is_float(matrix) and not (finite := np.isfinite(matrix).all(axis=0)).all():
        for term in np.flatnonzero(~finite):
            _refuse_gaps(options, parts[term][0], matrix[:, term], rows)
        if encoder._medians is not None:
            matrix = np.where(np.isnan(matrix), np.asarray(encoder._medians, matrix.dtype), matrix)
    if encoder._means is None:
        return matrix
    return np.asarray(difference(matrix, np.array(encoder._means))) / np.array(encoder._deviations)


def _encode_sparse(
    encoder: Encoder, columns: list[Column], rows: np.ndarray, unseen_as_mean: bool
) -> Any:
    from scipy.sparse import csr_array, hstack

    options, blocks, dtypes, term = _options(encoder), [csr_array((len(rows), 0))], [], 0
    for source, column in zip(encoder._sources, columns, strict=True):
        if source.levels is None:
            values = _numbers(column, rows)
            dtypes.append(values.dtype)
            _refuse_gaps(options, source.name, values, rows)
            if is_wide_integer(values):
                refuse_wide_integers("x", values[rows, None])
            if encoder._medians is not None:
                values = np.where(np.isnan(values), encoder._medians[term], values)
            blocks.append(csr_array(values.astype(float)[:, None]))
        else:
            places = find_levels(source, column, options, rows, unseen_as_mean)
            blocks.append(sparse_terms(source, places, options))
        term += blocks[-1].shape[1]
    dtype = np.result_type(np.uint8, *dtypes)
    single = dtype.kind == "f" and dtype.itemsize <= 4
    return csr_array(hstack(blocks, "csr", np.float32 if single else float))


def numbers_of(encoder: Encoder, frame: Frame, rows: np.ndarray) -> list[np.ndarray]:
    """The columns that hold no levels."""
    names = [source.name for source in encoder._sources if source.levels is None]
    return [_numbers(column, rows) for column in frame.select(names)]


def _refuse_gaps(options: Options, name: str, values: np.ndarray, rows: np.ndarray) -> None:
    if options.missing == "refuse" and ((gaps := np.isnan(values)) & rows).any():
        raise options.refusal_of_gaps(name, gaps, rows)
    if options.missing != "keep" and (infinite := np.isinf(values) & rows).any():
        row = infinite.argmax()
        raise ValueError(
            f"Column {name!r} holds {values[row]} in row {row}. Clip it, or drop the row."
        )
