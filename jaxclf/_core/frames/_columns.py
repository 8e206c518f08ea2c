"""What a frame's columns hold: numbers, levels, or something that no model can read."""

import collections
import copy
import datetime
import functools
import re
import sys
from typing import Any

import numpy as np

from jaxclf._core.frames._disguises import DATE_FIX
from jaxclf._core.frames._spelling import tidy
from jaxclf._core.inputs import frame_columns, python_cells

Level = str | int | float

_NAMELESS = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
"""What pandas, Polars and PyArrow call a column without a header."""


class FrameNeeded(ValueError):
    """An array, which has no names, was given to something that reads by name."""


class Column:
    def __init__(self, name: str, series: Any) -> None:
        self.name, self.native, self._series = name, series.to_native(), series
        self._kind = type(series.dtype).__name__
        self.earlier: list[tuple] | None = None
        """If the frame is read many times, this name's latest cells, each with its `distinct`."""

    @property
    def is_categorical(self) -> bool:
        return self._kind in ("Categorical", "Enum")

    def holds_levels(self) -> bool:
        """False for numbers. Anything that is neither is refused."""
        if self._series.dtype.is_numeric() or self._kind == "Boolean":
            return False
        if self.is_categorical:
            return True
        if self._kind in ("List", "Array", "Struct", "Binary"):
            raise ValueError(f"Column {self.name!r} holds {self._kind} cells. Unpack or drop it.")
        values = self.distinct[0]
        dates = datetime.date, datetime.time, datetime.timedelta, np.datetime64
        dated = any(isinstance(v, dates) or type(v).__name__ == "Period" for v in values)
        if self._series.dtype.is_temporal() or dated:
            raise ValueError(f"Column {self.name!r} holds dates or times. {DATE_FIX}")
        others = [value for value in values if not isinstance(value, str)]
        if others and len(others) < len(values):
            raise ValueError(
                f"Column {self.name!r} mixes text with other values, such as {others[0]!r}. "
                "Convert it to numbers or, if they are codes, to text and then to categories."
            )
        return len(others) < len(values)

    @functools.cached_property
    def distinct(self) -> tuple[list, np.ndarray]:
        """The values that occur, and each row's place among them: -1 if it is missing."""
        if self.earlier is None:
            return self._find_distinct()
        for cells, distinct in self.earlier:
            if type(cells) is type(self.native) and self.native.equals(cells):
                return distinct
        # A study reads its whole frame and one fold's rows in turn.
        self.earlier[:] = [*self.earlier[-1:], (copy.copy(self.native), self._find_distinct())]
        return self.earlier[-1][1]

    def _find_distinct(self) -> tuple[list, np.ndarray]:
        cells = python_cells(self.native).tolist()
        try:
            places = dict.fromkeys(cells, -1)
        except TypeError as error:
            raise ValueError(f"Column {self.name!r} cannot be read: {error}. Drop it.") from None
        values = [value for value in places if not _is_missing(value)]
        places.update(zip(values, range(len(values)), strict=True))
        return values, np.fromiter(map(places.__getitem__, cells), np.int32, len(cells))

    def level_counts(self, rows: np.ndarray) -> dict[Level, int]:
        """How often each level occurs in these rows, in the column's own order, or else sorted.

        Levels are tidy, and blank text is none.
        """
        values, codes = self.distinct
        counts = np.bincount(codes[rows] + 1, minlength=len(values) + 1)[1:].tolist()
        found: collections.Counter[Level] = collections.Counter()
        for value, count in zip(values, counts, strict=True):
            if count and (level := tidy(as_level(value))) != "":
                found[level] += count
        # A Polars Categorical sorts as text. Its codes are in the order that the process met them.
        if self._kind == "Enum":
            order = self._series.dtype.categories
        elif hasattr(getattr(self.native, "dtype", None), "pyarrow_dtype") and self.is_categorical:
            order = self.native.array.__arrow_array__().combine_chunks().dictionary.to_pylist()
        elif self.is_categorical and not self._series.implementation.is_polars():
            order = python_cells(self._series.cat.get_categories().to_native())
        else:
            order = sorted(found)
        return {level: found[level] for level in map(tidy, map(as_level, order)) if level in found}

    def refuse_row_numbers(self) -> None:
        """In a file that is sorted by its labels, they would give the labels away."""
        series = self._series
        nameless = _NAMELESS.fullmatch(tidy(self.name)) and series.dtype.is_integer()
        if nameless and series.n_unique() == len(series) > 1:
            raise ValueError(
                f"Column {self.name!r} has no name of its own, and seems to hold the row numbers "
                "that were saved with the table. Drop it or, if it is a feature, rename it."
            )


class Frame:
    """The columns of any library's frame. Each is read at most once."""

    def __init__(self, columns: list[tuple[Any, Any]], rows: int) -> None:
        self.rows = rows
        self.columns = [Column(str(name), series) for name, series in columns]

    def __len__(self) -> int:
        return self.rows

    def holds_only_numbers(self) -> bool:
        try:
            return not any(column.holds_levels() for column in self.columns)
        except ValueError:  # An encoder need not read that column.
            return False

    def select(self, names: list[str]) -> list[Column]:
        """A name that pandas repeats stands for each of its columns in turn."""
        found: dict[str, list[Column]] = {name: [] for name in names}
        present = {column.name for column in self.columns}
        respelt = {tidy(name): name for name in names if name not in present}
        for column in self.columns:
            if column.name in found:
                found[column.name].append(column)
            elif respelt and tidy(column.name) in respelt:
                found[respelt[tidy(column.name)]].append(column)
        if absent := [repr(name) for name, columns in found.items() if not columns]:
            raise ValueError(
                f"The frame lacks the column{'s' * (len(absent) > 1)} {', '.join(absent[:8])}, "
                "which the model reads by name. Add or rename, or pass an array to go by position."
            )
        queues = {name: iter(columns) for name, columns in found.items()}
        chosen = [next(queues[name], None) for name in names]
        for name, match in zip(names, chosen, strict=True):
            if match is None or next(queues[name], None):
                raise ValueError(
                    f"The frame has {len(found[name])} columns named {name!r}, and the model "
                    f"{names.count(name)}. Give each column a name of its own."
                )
        return [column for column in chosen if column]


def as_frame(value: Any) -> Frame | None:
    if isinstance(value, Frame):
        return value
    if type(value).__name__ == "RecordBatch":  # Narwhals reads only PyArrow's tables.
        value = sys.modules["pyarrow"].Table.from_batches([value])
    columns = frame_columns(value)
    return None if columns is None else Frame(columns, len(value))


def as_level(value: Any) -> Level:
    """A value that a file can hold. Others, such as pandas' intervals, go by their text."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if type(value) in (str, int, float, bool) else str(value)


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or value != value
