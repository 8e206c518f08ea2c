"""A column's levels: learnt from their counts, and found again in later rows."""

import dataclasses
from typing import Any

import numpy as np

from jaxclf._core.frames._columns import Column, Level, as_level
from jaxclf._core.frames._disguises import refuse_disguised
from jaxclf._core.frames._options import Options
from jaxclf._core.frames._spelling import Spellings, find_twins, folded, tidy

_MOST_INDICATOR_CELLS = 2**30
_MISSING, _UNSEEN = -1, -2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Source:
    """One column of the frame."""

    name: str
    levels: tuple[Level, ...] | None = None
    """None for numbers."""
    pooled: bool = False
    """Whether one more level, the last, stands for the rare ones."""
    commonest: int = 0
    shares: tuple[float, ...] | None = None
    """The training rows' mean of each level's indicator, the pool's last. A file may lack them."""
    lookalikes: tuple[Level, ...] = ()
    """Pooled levels that differ from one of `levels` only in case, and must not pass for it."""

    def titles(self) -> list[str]:
        if self.levels is None:
            return [self.name]
        pool = "(other)" if "other" in self.levels else "other"
        return [f"{self.name}[{level}]" for level in (*self.levels, *[pool] * self.pooled)]


def learn_levels(column: Column, options: Options, rows: np.ndarray) -> Source:
    """The levels of these `rows`, with their shares."""
    counts = column.level_counts(rows)
    if not column.is_categorical and column.name not in options.categorical:
        refuse_disguised(column.name, counts)
        _refuse_twins(column.name, counts)
    levels = tuple(level for level, count in counts.items() if count >= options.min_count)
    if options.form != "codes":
        _refuse_ids(column.name, options, counts, len(levels))
    rare = [level for level, count in counts.items() if count < options.min_count]
    sizes = [counts[level] for level in levels]
    sizes += [sum(counts.values()) - sum(sizes)] * bool(rare)
    commonest = int(np.argmax(sizes or [0]))
    if options.missing == "median" and sizes:
        sizes[commonest] += int(rows.sum()) - sum(sizes)
    total, kept = max(sum(sizes), 1), set(map(folded, levels))
    return Source(
        name=column.name,
        levels=levels,
        pooled=bool(rare),
        commonest=commonest,
        shares=tuple(size / total for size in sizes),
        lookalikes=tuple(level for level in rare if folded(level) in kept),
    )


def _refuse_twins(name: str, counts: dict[Level, int]) -> None:
    if twins := find_twins(counts):
        first, second = (f"{level!r} in {counts[level]:,}" for level in twins)
        raise ValueError(
            f"Column {name!r} holds {first} of its rows and {second}, which differ only in case or "
            "typography. Spell them alike or, if they are two levels, make the column categorical."
        )


def _refuse_ids(name: str, options: Options, counts: dict[Level, int], kept: int) -> None:
    if kept >= max(10, 0.8 * (total := sum(counts.values()))):
        raise ValueError(
            f"Column {name!r} has {kept:,} levels in {total:,} rows, as ids do, such as "
            f"{next(iter(counts))!r}. Drop ids, convert measurements to numbers, or else pool the "
            f"rare levels with {options.call(min_count=10)}."
        )


def find_levels(
    source: Source, column: Column, options: Options, checked: np.ndarray, unseen_as_mean: bool
) -> np.ndarray:
    """Each row's place among the titles. It is negative if the level is missing or unseen."""
    levels, (values, codes) = source.levels or (), column.distinct
    known = Spellings((*levels, *source.lookalikes))

    def place(value: Any) -> int:
        found = known.matches(as_level(value))
        if len(found) == 1:
            return min(found[0], len(levels))
        return _MISSING if tidy(value) == "" else _UNSEEN

    places = np.array([*map(place, values), _MISSING])[codes]
    if not unseen_as_mean:
        unseen = np.flatnonzero((places == _UNSEEN) & checked)
        kinds = {isinstance(level, str) for level in levels}
        for row in unseen[np.sort(np.unique(codes[unseen], return_index=True)[1])]:
            value = as_level(values[codes[row]])
            if objection := _objection(value, source, options, known, kinds):
                raise ValueError(
                    f"Column {source.name!r} holds {value!r} in row {row}, {objection}"
                )
    gaps = places == _MISSING
    if options.missing == "refuse" and (gaps & checked).any():
        raise options.refusal_of_gaps(source.name, gaps, checked)
    if options.missing == "median":
        places[gaps] = source.commonest
    if source.pooled:
        places[places == _UNSEEN] = len(levels)
    return places


def _objection(
    value: Level, source: Source, options: Options, known: Spellings, kinds: set[bool]
) -> str | None:
    """Why an unseen level cannot be scored."""
    if ties := known.matches(value):
        names = " or ".join(repr(known.names[place]) for place in ties)
        return f"which could be {names}. Spell it as one of them."
    examples = list(known.names[:5])
    if kinds and isinstance(value, str) not in kinds:
        kind = "text" if True in kinds else "numbers or booleans"
        return f"but its levels are {kind}, as in {examples}. Read the column as that."
    if options.form == "codes":
        return None
    if options.min_count == 1:
        return (
            f"a level unseen in training, unlike {examples}. Correct it, or fit with "
            f"{options.call(min_count=2)} to score rare and unseen levels."
        )
    if not source.pooled and source.shares is None:
        return (
            "a level unseen in training, and this saved encoder lacks the levels' shares that "
            f"would score it. Correct it, or fit again with {options.call()}."
        )
    return None


def terms(source: Source, places: np.ndarray, options: Options) -> np.ndarray:
    """`(terms, n)`. A missing level gives NaN, and an unseen one each indicator's mean."""
    if options.form == "codes":
        codes = np.where(places == _UNSEEN, -1, places).astype(np.int32)
        gaps = places == _MISSING
        return (np.where(gaps, np.nan, codes) if gaps.any() else codes)[None]
    _refuse_too_many_cells(source, places, options, len(places))
    terms = np.arange(options.drop_first, len(source.levels or ()) + source.pooled)
    matrix = places[None] == terms[:, None]
    if source.shares is not None and (places == _UNSEEN).any():
        matrix = np.where(places == _UNSEEN, np.array(source.shares)[terms, None], matrix)
    if (places == _MISSING).any():
        matrix = np.where(places == _MISSING, np.float32(np.nan), matrix)
    return matrix.view(np.uint8) if matrix.dtype == bool else matrix


def sparse_terms(source: Source, places: np.ndarray, options: Options) -> Any:
    """`terms`, transposed, as a SciPy matrix."""
    from scipy.sparse import csr_array

    count = len(source.levels or ()) + source.pooled
    unseen, gaps = (places == _UNSEEN) & (source.shares is not None), places == _MISSING
    # A gap that is not kept lies in a masked row, for which one NaN is mark enough.
    filled = unseen | (gaps & (options.missing == "keep"))
    _refuse_too_many_cells(source, places, options, int(filled.sum()))
    lengths = np.where(filled, count, ((places >= 0) | gaps) & (count > 0))
    terms = np.repeat(np.where(gaps, count - 1, places), lengths).astype(np.int32)
    values, whole = np.ones(len(terms)), np.repeat(filled, lengths)
    terms[whole] = np.tile(np.arange(count, dtype=np.int32), filled.sum())
    values[np.repeat(unseen, lengths)] = np.tile(source.shares or (), unseen.sum())
    values[np.repeat(gaps, lengths)] = np.nan
    matrix = csr_array((values, terms, np.append(0, lengths.cumsum())), (len(places), count))
    return matrix[:, int(options.drop_first) :]


def _refuse_too_many_cells(
    source: Source, places: np.ndarray, options: Options, full_rows: int
) -> None:
    count, room = len(source.levels or ()), _MOST_INDICATOR_CELLS // max(full_rows, 1)
    if count > room:
        too_rare = np.sort(np.bincount(places[places >= 0], minlength=count))[-room - 1]
        sparse = f", or use {options.call(form='sparse', scale=False)} with a linear model"
        raise ValueError(
            f"Column {source.name!r} has {count:,} levels, whose indicators would fill over "
            f"{_MOST_INDICATOR_CELLS:,} cells in {full_rows:,} rows. Drop it, or pool the rare "
            f"levels with {options.call(min_count=max(10, int(too_rare) + 1))}"
            f"{sparse * (full_rows == len(places))}."
        )
