"""Categories as numbers, with no indicators.

A column with few levels is split one level against the rest. One with many becomes two numbers: how
many rows its level has, and their excess share of positives (Micci-Barreca, 2001). Pairs of such
columns get that share too. A training row's share comes from the other folds' rows alone.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxclf._core.backend import indexed, map_in_turn, namespace, ratio, searchsorted
from jaxclf._core.base import Array
from jaxclf.scorers._tables._rows import whole

FEW_LEVELS = 32
_FOLDS = 5
_PRIOR_ROWS = 5.0
"""A level's share is drawn towards the overall one, as if by this many rows."""
_MOST_PAIRS, _MOST_PAIR_CELLS = 36, 2**24
_PADDING = 2**31 - 1


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """Which of the user's columns each feature comes from.

    The features are the `numbers`, a count for each of `many`, a share for each of `groups`, and
    the codes of `few`.
    """

    numbers: tuple[int, ...]
    many: tuple[int, ...]
    pairs: tuple[tuple[int, int], ...]
    few: tuple[int, ...]

    @property
    def columns(self) -> int:
        return len(self.numbers) + len(self.many) + len(self.few)

    @property
    def groups(self) -> list[tuple[int, int]]:
        return [*zip(self.many, self.many, strict=True), *self.pairs]

    @property
    def owners(self) -> list[tuple[int, int]]:
        """For each feature, its column twice, or its two columns."""
        alone = [[(c, c) for c in each] for each in (self.numbers + self.many, self.few)]
        return [*alone[0], *self.groups, *alone[1]]

    @property
    def nominal(self) -> np.ndarray | None:
        return np.arange(len(self.owners))[::-1] < len(self.few) if self.few else None


def lay_out(levels: Sequence[int | None], rows: int, bins: int) -> Layout:
    """`levels` has each column's number of them, or None for numbers."""
    limit = min(FEW_LEVELS, bins - 1)
    many = tuple(c for c, count in enumerate(levels) if count is not None and count > limit)
    # Pairs of the columns with the fewest levels are the likeliest to recur.
    pairs = sorted(
        itertools.combinations(many, 2), key=lambda p: math.prod(levels[c] or 0 for c in p)
    )
    return Layout(
        numbers=tuple(c for c, count in enumerate(levels) if count is None),
        many=many,
        pairs=tuple(pairs[: min(_MOST_PAIRS, _MOST_PAIR_CELLS // rows)]),
        few=tuple(c for c, count in enumerate(levels) if count is not None and count <= limit),
    )


def codes_of_few(layout: Layout, x: Array, bins: int) -> Array:
    """`(few, n)`. Missing is the level 0. An unseen one goes to the heavier side, as NaN does."""
    xp, codes = namespace(x), x[:, np.array(layout.few, int)].T
    known = xp.where(codes == codes, codes + 1, 0)
    return xp.where((codes < 0) | (known >= bins), bins, known).astype(np.min_scalar_type(bins))


def keys_of(layout: Layout, x: Array) -> Array:
    """`(groups, n)`: an int32 for each level, or pair of levels. Missing is a level."""
    xp = namespace(x)
    first, second = (
        xp.where(codes == codes, codes, -2).astype(np.int32)
        for codes in (x[:, columns].T for columns in np.array(layout.groups).T)
    )
    # No two pairs of the first 40,000 levels share a key, and few others do.
    return first * np.int32(-1640531527) + second


class Levels(NamedTuple):
    """For each group, its ascending keys and then padding; and what is known of each."""

    keys: Array
    counts: Array
    shares: Array


class Index(NamedTuple):
    """For each group, its ascending keys and then padding; and each row's place among them."""

    keys: Array
    places: Array


def index_levels(layout: Layout, x: Array) -> Index:
    found = [np.unique(row, return_inverse=True) for row in keys_of(layout, x)]
    size = 1 + max(len(distinct) for distinct, _ in found)
    keys = np.stack([np.pad(k, (0, size - len(k)), constant_values=_PADDING) for k, _ in found])
    return Index(keys, np.stack([place for _, place in found]).astype(np.int32))


def count_levels(
    layout: Layout, index: Index, positive: Array, weights: Array, chance: Array
) -> tuple[Levels, Array]:
    """Also the rows' own counts and shares, `(n, many + groups)`. `chance` deals out the folds."""
    xp, size = namespace(positive, weights, chance), index.keys.shape[1]
    fold = (chance * _FOLDS).astype(np.int32)

    mass, unit = whole(weights)  # Floats would keep a trace of a fold that is taken out.

    def of_group(place: Array) -> tuple[Array, ...]:
        def sums(values: Array) -> tuple[Array, Array, Array, Array]:
            cells = indexed(xp.zeros(size * _FOLDS, np.int32))[place * _FOLDS + fold].add(values)
            table = cells.reshape(size, _FOLDS)
            by_level, by_fold = (table.sum(axis, dtype=np.int32) for axis in (1, 0))
            others = by_level[place] - cells[place * _FOLDS + fold]
            total = by_fold.sum(dtype=np.int32)
            return tuple(
                a.astype(np.float32) / unit
                for a in (by_level, total, others, (total - by_fold)[fold])
            )

        rows, positives = sums(mass), sums(xp.where(positive, mass, 0))
        known, own = (_excess(*positives[i : i + 2], *rows[i : i + 2]) for i in (0, 2))
        # A new row's count leaves that row out, and so does a training row's.
        return rows[0], known, rows[0][place] - mass.astype(np.float32) / unit, own

    counts, shares, own_counts, own_shares = map_in_turn(of_group, xp.asarray(index.places))
    many = len(layout.many)
    own = xp.concatenate([own_counts[:many], own_shares]).T
    return Levels(index.keys, counts[:many], shares), own


def _excess(positives: Array, all_positives: Array, rows: Array, all_rows: Array) -> Array:
    overall = ratio(all_positives, all_rows.clip(min=1e-9)).astype(np.float32)
    return ratio(positives - rows * overall, rows + _PRIOR_ROWS).astype(np.float32)


def look_up(levels: Levels, keys: Array) -> Array:
    """`(n, many + groups)`: new rows' counts and shares, which are 0 for an unseen level."""
    xp = namespace(levels, keys)

    def place_of(group: tuple[Array, Array]) -> Array:
        known, wanted = group
        place = searchsorted(known, wanted)
        return xp.where(known[place] == wanted, place, len(known) - 1)

    places = map_in_turn(place_of, (levels.keys, keys))
    parts = levels.counts, levels.shares
    return xp.concatenate([xp.take_along_axis(p, places[: len(p)], axis=1) for p in parts]).T
