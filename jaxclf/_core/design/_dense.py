"""A dense matrix as a `Design`.

It is never built. Each pass standardises one tile of rows at a time, in cache.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxclf._core.backend import Tile, TileCells, by_shard, dot, map_tiles, row_axes, within_shard
from jaxclf._core.base import Array
from jaxclf._core.design._protocol import NarrowDesign, scale_of
from jaxclf._core.design._stored import StoredDesign


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class DenseDesign(NarrowDesign):
    x: Array
    live: Array
    centre: Array
    spread: Array
    typical: Array
    scale: Array
    ones: Array

    @classmethod
    def of(cls, x: Array, live: Array, centre: Array, ones: Array) -> "DenseDesign":
        unit = jnp.ones_like(centre)
        design = cls(
            x=x, live=live, centre=centre, spread=unit, typical=unit, scale=unit, ones=ones
        )

        def magnitudes(block: _DenseBlock) -> tuple[Array, tuple]:
            # A maximum may pass over NaN.
            return jnp.where(jnp.isnan(block.columns), jnp.inf, jnp.abs(block.columns)).max(0), ()

        spread, _ = design.map_blocks(magnitudes, combine=jnp.max)
        return dataclasses.replace(design, spread=spread, scale=scale_of(spread))

    def with_all_rows(self) -> "DenseDesign":
        """The same units, with every finite row live."""
        usable = jnp.isfinite(self.x).all(axis=1)
        return dataclasses.replace(self, x=jnp.where(usable[:, None], self.x, 0), live=usable)

    def dense(self) -> Array:
        block = self._standardised()
        return jnp.concatenate([block.columns, block.ones[:, None]], axis=1)

    def stored(self) -> StoredDesign:
        block, units = self._standardised(), vars(self).copy()
        del units["x"]
        transposed = jnp.concatenate([block.columns.T, block.ones[None]])
        return StoredDesign(transposed=transposed, squares=None, **units)

    def rows(self, index: Array) -> "DenseDesign":
        return dataclasses.replace(self, x=self.x[index], live=self.live[index])

    def map_blocks(
        self,
        visit: Callable[..., tuple[Any, Any]],
        *vectors: Array,
        combine: Callable[..., Array] = jnp.sum,
    ) -> tuple[Any, Any]:
        def local(part: DenseDesign, *vectors: Array) -> tuple[Any, Any]:
            def visit_tile(tile: Tile) -> tuple[Any, Any]:
                x, live, *slices = tile.of((part.x, part.live, *vectors))
                rows = dataclasses.replace(part, x=x, live=tile.own(live))
                return visit(rows._standardised(), *slices)

            return TileCells.DESIGN.tile(
                lambda cells: min(len(part.x), max(32, cells // self.width)),
                lambda most: map_tiles(visit_tile, len(part.x), most, jnp, combine),
            )

        totals, values = self.by_device(local, *vectors)
        return jax.tree.map(lambda parts: combine(parts, axis=0), totals), values

    def by_device(self, local: Callable[..., tuple[Any, Any]], *vectors: Array) -> tuple[Any, Any]:
        axes = row_axes(len(self.live))

        def visit(x: Array, live: Array, *vectors: Array) -> tuple[tuple, tuple]:
            part = within_shard(dataclasses.replace(self, x=x, live=live))
            totals, values = local(part, *vectors)
            return (), (jax.tree.map(lambda total: total[None], totals), values)

        return by_shard(visit, axes, self.x, self.live, *vectors)[1]

    def _standardised(self) -> "_DenseBlock":
        columns = (self.x - self.centre[None]) * (1 / self.scale)[None]
        return _DenseBlock(
            jnp.where(self.live[:, None], columns, 0), jnp.where(self.live, self.ones, 0)
        )


@dataclasses.dataclass(frozen=True)
class _DenseBlock:
    """Some standardised rows, with their last column held apart."""

    columns: Array
    ones: Array

    def times(self, theta: Array) -> Array:
        return dot(self.columns, theta[:-1]) + self.ones * theta[-1]

    def transposed_times(self, values: Array) -> Array:
        return jnp.append(dot(values, self.columns), dot(values, self.ones))

    def squared(self) -> "_DenseBlock":
        return _DenseBlock(self.columns**2, self.ones)
