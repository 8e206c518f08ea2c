"""What a GAN knows of a frame: how to read one as rows of floats, and to write one from them."""

import dataclasses
import functools
import re
from typing import Any

import jax
import numpy as np

from jaxclf._core.frames import (
    Column,
    Encoder,
    as_frame,
    as_level,
    encode_for_fit,
    encode_for_model,
)
from jaxclf._core.inputs import frame_columns
from jaxclf.gan._tables._dtypes import Dtype, dtype_of, frame_of, library_of
from jaxclf.gan._tables._marginals import fewest_rows
from jaxclf.gan._tables._rows import TableUnits, table_units

_MOST_INDICATORS = 64
"""A column with more levels is read as a number: its level's rank by frequency."""
_MOST_LEVELS, _MOST_DECIMALS = 4096, 6
_ID = re.compile(r"(?i:(?:^|[^a-z])(?:id|uuid))$|[a-z]I[dD]$")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Field:
    """One column."""

    name: str | int | float | tuple
    dtype: Dtype
    gaps: bool
    levels: tuple | None = None
    """Those that are kept, the commonest first, as the frame spells them. None for numbers."""
    codes: tuple[int, ...] = ()
    """The encoder's, for those levels."""
    rare: float = 0.0
    """The share of the rows whose level is not kept."""
    decimals: int | None = None
    """How many the numbers have, unless that is many."""

    @property
    def indicators(self) -> int:
        """A gap is one more level."""
        if self.levels is None or len(self.levels) > _MOST_INDICATORS:
            return 0
        return len(self.levels) + self.gaps


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Schema:
    library: str
    fields: tuple[Field, ...]
    encoder: Encoder

    @property
    def _order(self) -> list[int]:
        """The numbers come first."""
        return sorted(range(len(self.fields)), key=lambda at: self.fields[at].indicators > 0)

    def read(self, name: str, frame: Any) -> np.ndarray:
        if as_frame(frame) is None:
            raise ValueError(
                f"This GAN was made `like=` a frame, so `{name}` must be a frame with its columns, "
                f"not a {type(frame).__name__}."
            )
        if not len(frame):
            raise ValueError(f"`{name}` has no rows.")
        matrix = _matrix(frame, self.encoder)
        return np.stack([_read(self.fields[at], matrix[:, at]) for at in self._order], axis=1)

    def units(self, rows: np.ndarray) -> TableUnits:
        fields = [self.fields[at] for at in self._order]
        levels = tuple(field.indicators for field in fields if field.indicators)
        gapped = (at for at, field in enumerate(fields) if field.gaps and not field.indicators)
        return table_units(rows, levels, tuple(gapped))

    def write(self, rows: np.ndarray) -> Any:
        columns = zip(self.fields, rows.T[np.argsort(self._order)], strict=True)
        return frame_of(self.library, [(f.name, f.dtype, _cells(f, each)) for f, each in columns])


def schema_of(like: Any) -> Schema:
    if (named := frame_columns(like)) is None or (frame := as_frame(like)) is None:
        raise ValueError(
            f"`like` must be a data frame, not a {type(like).__name__}. For an array, pass "
            "`shape=x.shape[1:]`."
        )
    if len(frame) < 2 or not frame.columns:
        raise ValueError("`like` must have columns and two or more rows. Pass the training frame.")
    fewest = max(fewest_rows(len(frame)), len(frame) // _MOST_LEVELS)
    kept, coded = [], []
    for column, (_, series) in zip(frame.columns, named, strict=True):
        counts = {}
        if column.holds_levels() or (not series.dtype.is_numeric() and _holds_booleans(column)):
            counts = column.level_counts(np.ones(len(frame), bool))
            refuse_ids_and_text(column.name, counts, fewest)
            _refuse_named_ids(column.name, len(counts), sum(counts.values()))
            coded += [column.name] * (not column.holds_levels())
        elif series.dtype.is_numeric():
            _refuse_unfit_numbers(column.name, series.drop_nulls())
        else:  # Numbers that pandas holds as objects.
            _refuse_named_ids(column.name, len(column.distinct[0]), len(frame))
        kept.append(sum(count >= fewest for count in counts.values()))
    encoder = Encoder(like, missing="keep", min_count=fewest, categorical=coded)
    encoder = encode_for_fit(frame, encoder, None, None, takes_codes=True)[1] or encoder
    columns = zip(named, frame.columns, _matrix(frame, encoder).T, kept, strict=True)
    fields = (
        _field(name, series, column, values, count)
        for (name, series), column, values, count in columns
    )
    return Schema(library=library_of(named[0][1]), fields=tuple(fields), encoder=encoder)


def _holds_booleans(column: Column) -> bool:
    """With gaps, pandas holds them as objects."""
    return {type(as_level(value)) for value in column.distinct[0][:3]} == {bool}


def refuse_ids_and_text(name: str, counts: dict, fewest: int) -> None:
    """`counts` has the rows of each level, and one with under `fewest` is rare."""
    sizes = np.array(list(counts.values()), int)
    rows = sizes.sum()
    rare = sizes[sizes < fewest].sum()
    unique = (sizes == 1).sum()
    if unique > max(10, rows / 5) or (rare > rows / 2 and len(sizes) >= 10):
        raise ValueError(
            f"Column {name!r} has {len(sizes):,} levels in {rows:,} rows, as ids and free text do, "
            "and they could only be copied. Drop it, or group its values into fewer levels."
        )
    if 0 < rare == rows:
        raise ValueError(
            f"Column {name!r} has no level in {fewest} or more rows, and rarer ones could only be "
            "copied. Drop it, group its values, or pass more rows."
        )


def _refuse_named_ids(name: str, distinct: int, rows: int) -> None:
    """One that recurs, as a patient's does at each visit, would pass for a common value."""
    if _ID.search(name.strip()) and distinct > min(max(10, rows / 2), _MOST_INDICATORS):
        raise ValueError(
            f"Column {name!r} has {distinct:,} values in {rows:,} rows, as ids do. Drop it or, if "
            "they may be shared, give it a name that does not end in 'id'."
        )


def _refuse_unfit_numbers(name: str, series: Any) -> None:
    rows, distinct = len(series), series.n_unique()
    _refuse_named_ids(name, distinct, rows)
    if not (rows and series.dtype.is_integer()):
        return
    least, most = int(series.min()), int(series.max())
    if max(-least, most) > 2**53:
        raise ValueError(
            f"Column {name!r} holds integers past 2^53, which samples would round. Subtract an "
            "offset or convert it to floats; or, if they are ids, drop it."
        )
    # Chance alone would have tied about this many pairs.
    if distinct == rows and rows**2 / 2 / (most - least + 1) >= 10:
        raise ValueError(
            f"Column {name!r} has {distinct:,} numbers in {rows:,} rows, as ids do. Drop it or, if "
            "it is a measurement, convert it to floats."
        )


def _matrix(frame: Any, encoder: Encoder) -> np.ndarray:
    matrix = encode_for_model(frame, encoder).astype(float)
    if (beyond := np.argwhere(abs(matrix) > 1e37)).size:
        row, column = beyond[0]
        raise ValueError(
            f"Column {encoder.names[column]!r} holds {matrix[row, column]} in row {row}. Clip it, "
            "or make it a gap."
        )
    return matrix


def _decimals(values: np.ndarray, held: type) -> int | None:
    """Those of the shortest numbers that give these values when they are `held` in that type."""
    places = range(_MOST_DECIMALS + 1)
    return next((d for d in places if (values.round(d).astype(held) == values).all()), None)


def _field(name: Any, series: Any, column: Column, values: np.ndarray, kept: int) -> Field:
    present = values == values
    name = tuple(map(as_level, name)) if isinstance(name, tuple) else as_level(name)
    field = functools.partial(Field, name=name, gaps=not present.all())
    if not kept:
        held = np.float32 if type(series.dtype).__name__ == "Float32" else np.float64
        return field(dtype=dtype_of(series, ()), decimals=_decimals(values[present], held))
    cells, places = column.distinct
    counts = np.bincount(values[present].astype(int), minlength=kept)
    codes = np.argsort(-counts[:kept], kind="stable")
    # Several spellings may be one level. The commonest stands for it.
    spellings = np.argsort(np.bincount(places[places >= 0]), kind="stable")
    code_of = dict(zip(places[present], values[present], strict=True))
    spelt = {code_of[place]: as_level(cells[place]) for place in spellings if place in code_of}
    levels = tuple(spelt[code] for code in codes)
    return field(
        dtype=dtype_of(series, levels),
        levels=levels,
        codes=tuple(codes.tolist()),
        rare=float(counts[kept:].sum() / len(values)),
    )


def _read(field: Field, values: np.ndarray) -> np.ndarray:
    gaps = np.isnan(values)
    if gaps.any() and not field.gaps:
        raise ValueError(
            f"Column {field.name!r} has a gap in row {gaps.argmax()}, but had none in the frame "
            "that the GAN was made `like=`. Fill it in, or make the GAN like this frame."
        )
    if field.levels is None:
        rounded = values if field.decimals is None else values.round(field.decimals)
        if (finer := abs(rounded - values) > 1e-6 * abs(values) + 1e-12).any():
            raise ValueError(
                f"Column {field.name!r} holds {values[finer][0]} in row {finer.argmax()}, but had "
                f"{field.decimals} decimals in the frame that the GAN was made `like=`. Round it, "
                "or make the GAN like this frame."
            )
        return values
    # The encoder's code for a rare level is the last, and for an unseen one -1.
    ranks = np.append(np.argsort(field.codes), -1)[np.where(gaps, 0, values).astype(int)]
    known, rare = ranks[(ranks >= 0) & ~gaps], ranks < 0
    if rare.sum() > (field.rare + 0.05) * len(values) + 3 * len(values) ** 0.5:
        raise ValueError(
            f"Column {field.name!r} has {rare.sum():,} rows of levels that were rare or absent in "
            "the frame that the GAN was made `like=`. Make the GAN like the whole training frame."
        )
    # A row of a rare level takes the level of another row.
    ranks[rare] = (
        known[np.arange(rare.sum()) * len(known) // max(rare.sum(), 1)] if known.size else 0
    )
    return np.where(gaps, len(field.levels) if field.indicators else np.nan, ranks)


def _cells(field: Field, values: np.ndarray) -> np.ndarray:
    gaps = np.isnan(values)
    if field.levels is not None:
        places = np.where(gaps, len(field.levels), values).astype(int)
        return np.array([*field.levels, None], object)[places]
    values = np.where(gaps, 0, values)
    cells = (values if field.decimals is None else values.round(field.decimals)).astype(object)
    cells = np.frompyfunc(int, 1, 1)(cells) if "int" in field.dtype.name.lower() else cells
    cells[gaps] = None
    return cells
