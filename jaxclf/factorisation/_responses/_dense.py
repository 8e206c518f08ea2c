"""A table that is nearly full, as matrices. It needs no sort, and its sums are plain matmuls."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxclf._core.backend import (
    Tile,
    TileCells,
    bincount,
    hide_constants,
    indexed,
    join_tiles,
    namespace,
    program,
)
from jaxclf._core.base import Array
from jaxclf.factorisation._responses._cells import Cells
from jaxclf.factorisation._responses._triples import Triples


class Dense(NamedTuple):
    """The weight of each label, `(groups, partners)`. The methods are those of `Groups`."""

    positive: Array
    negative: Array

    @property
    def size(self) -> int:
        return len(self.positive)

    @program()
    def transposed(self) -> "Dense":
        return Dense(self.positive.T.copy(), self.negative.T.copy())

    def total(self, value: Callable[[Array, Array], Array] = operator.add) -> Array:
        return value(*self).sum(axis=1)

    def scaled(self, factor: Callable[[Array, Array], Array]) -> "Dense":
        groups, partners = (namespace(self).arange(n, dtype=np.int32) for n in self.positive.shape)
        factors = factor(groups[:, None], partners[None])
        return Dense(self.positive * factors, self.negative * factors)

    def dense(self, groups: Array, partners: int) -> "Dense":
        return Dense(*(indexed(part)[groups].get(mode="clip") for part in self))

    def sum(
        self,
        visit: Callable[[Cells, Any], Any],
        own: Any,
        finish: Callable[[Any, Any], Any] = lambda totals, own: totals,
        *,
        width: int = 0,
    ) -> Any:
        xp = namespace(self)

        def sum_tile(tile: Tile) -> Any:
            part, mine = (self, own) if tile.size == self.size else tile.of((self, own))
            return finish(visit(Cells(*part), mine), mine)

        def lines_at_once(cells: tuple[int, int]) -> int:
            lines = cells[0] // self.positive.shape[1]
            return min(self.size, lines, cells[1] // max(width, 1))

        return TileCells.GROUP_SUMS.tile(
            lines_at_once, lambda most: join_tiles(sum_tile, self.size, most, xp), xp
        )

    def sum_and_reweigh(self, visit: Callable[[Cells, Any], Any], own: Any) -> tuple[Any, "Dense"]:
        totals, weights = self.sum(visit, own)
        return totals, Dense(weights, namespace(weights).zeros_like(weights))


@program("shape")
def dense_table(responses: Triples, *, shape: tuple[int, int]) -> Dense:
    xp, (rows, columns, signed) = namespace(responses), hide_constants(responses)
    places, cells = rows * shape[1] + columns, shape[0] * shape[1]
    sums = (bincount(places, xp.maximum(sign * signed, 0), cells) for sign in (1, -1))
    return Dense(*(part.astype(signed.dtype).reshape(shape) for part in sums))
