"""Samples that are to be compared, as arrays with the same columns."""

import collections
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclf._core.backend import default_float, namespace, to_device
from jaxclf._core.base import Array
from jaxclf._core.frames import as_frame, as_level, tidy
from jaxclf._core.inputs import as_array, refuse_crossed, refuse_wide_integers
from jaxclf.gan._examples import read_examples, scale_examples
from jaxclf.gan._tables import refuse_ids_and_text, table_units
from jaxclf.gan._units import units_of

_MOST_INDICATORS, _FURTHEST = 64, 8


class Samples(NamedTuple):
    arrays: list[Array]
    valid: Any
    names: tuple[str | int, ...]
    """Of a table's columns. Other examples have none."""
    owners: np.ndarray
    """For each column of the arrays, the one that it stands for."""
    indicators: np.ndarray
    """Which of them mark a level or a gap."""

    def as_scores(self) -> list[jax.Array]:
        """On the scale that a GAN would give them all together, which no outlier can spoil."""
        xp = namespace(self.arrays)
        pooled = xp.concatenate([xp.asarray(each, float) for each in self.arrays])
        units = table_units(pooled) if self.names else units_of(pooled)
        return [scale_examples(each, units) for each in self.arrays]

    def standardised(self) -> list[jax.Array]:
        """By the first sample. Indicators stay: two levels lie as far apart as two numbers do."""
        if not self.names:
            return [scale_examples(each, units_of(self.arrays[0])) for each in self.arrays]
        xp = namespace(self.arrays)
        origin = xp.asarray(self.arrays[0][:1], float)
        arrays = [xp.asarray(each, float) - origin for each in self.arrays]
        centre, spread = (find(arrays[0], axis=0, keepdims=True) for find in (xp.mean, xp.std))
        spread = xp.where((spread > 0) & ~self.indicators[None], spread, 1)
        scaled = (xp.clip((each - centre) / spread, -_FURTHEST, _FURTHEST) for each in arrays)
        return [to_device(each.astype(default_float())) for each in scaled]


def read_samples(samples: dict[str, Any], *, fewest: int) -> Samples:
    """Frames may hold levels and gaps. Every sample then has a say in how they are read."""
    refuse_crossed(samples, rows=False)
    frames = [as_frame(each) for each in samples.values()]
    names = next(([c.name for c in each.columns] for each in frames if each is not None), None)
    given, widths = list(samples.values()), None
    if names and None not in frames and (_are_crossed(frames) or any(map(_is_mixed, given))):
        aligned = zip(*(each.select(names) for each in frames if each is not None), strict=True)
        blocks, numbers = zip(*map(_terms, aligned), strict=True)
        given = np.split(np.hstack(blocks), np.cumsum([len(each) for each in given[:-1]]))
        widths = [block.shape[1] for block in blocks]
    arrays: list[Array] = []
    valid = True
    for name, sample in zip(samples, given, strict=True):
        array, ok = read_examples(
            name, sample, arrays[0].shape[1:] if arrays else None, fewest=fewest
        )
        arrays, valid = [*arrays, array], valid & ok
    columns = arrays[0].shape[1] if arrays[0].ndim == 2 else 0
    owners = np.arange(columns) if widths is None else np.repeat(np.arange(len(widths)), widths)
    is_number = (np.diff(owners, prepend=-1) > 0) & (widths is None or np.array(numbers)[owners])
    return Samples(arrays, valid, tuple(names or range(columns)), owners, ~is_number)


def _are_crossed(frames: list) -> bool:
    """Whether a name stands at different places, so that columns cannot pair up by position."""
    titles = [[tidy(column.name) for column in each.columns] for each in frames]
    places = {(name, each.index(name)) for each in titles for name in each}
    return len(places) > len(dict(places))


def _is_mixed(frame: Any) -> bool:
    levels = any(column.holds_levels() for column in getattr(as_frame(frame), "columns", ()))
    return levels or bool(np.isnan(as_array("a frame", frame)).any())


def _terms(columns: tuple) -> tuple[np.ndarray, bool]:
    """One column of all the frames, as `(rows, terms)`; and whether the first term is a number."""
    name = columns[0].name
    if not any(each.holds_levels() for each in columns):
        values = np.concatenate([as_array(name, each.native) for each in columns])
        refuse_wide_integers(name, values)
        if np.isinf(values := values.astype(float)).any():
            raise ValueError(f"Column {name!r} holds an infinite value. Clip it, or make it a gap.")
        if not (gaps := np.isnan(values)).any():
            return values[:, None], True
        filled = np.where(gaps, 0 if gaps.all() else np.median(values[~gaps]), values)
        return np.column_stack([filled, gaps]), True
    if len({isinstance(as_level(v), str) for each in columns for v in each.distinct[0][:1]}) > 1:
        raise ValueError(
            f"Column {name!r} holds text in one frame and numbers in another. Give it one dtype."
        )
    counts: collections.Counter = collections.Counter()
    for each in columns:
        counts.update(each.level_counts(np.ones(len(each.native), bool)))
    refuse_ids_and_text(name, counts, 1)
    # Ties go by name, so that the order does not tell which frame a level came from.
    rank = {level: at for at, level in enumerate(sorted(counts, key=lambda v: (-counts[v], v)))}
    ranks = np.concatenate(
        [
            np.array([*(rank.get(tidy(as_level(value)), -1) for value in values), -1])[codes]
            for values, codes in (each.distinct for each in columns)
        ]
    )
    marked = np.unique(ranks[ranks < _MOST_INDICATORS])
    many = len(rank) > _MOST_INDICATORS
    return np.column_stack([*[ranks] * many, ranks[:, None] == marked]).astype(float), many
