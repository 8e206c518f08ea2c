"""A feature matrix as the solver sees it: centred, scaled, with a last column of ones.

It is never built. Each pass standardises one block of rows at a time, in cache.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxclf._core._algebra import dot
from jaxclf._core._arrays import namespace
from jaxclf._core._mesh import by_shard, row_axes, within_shard
from jaxclf._core._sampling import evenly_spaced
from jaxclf._core._sort import order_keys

SAMPLE_ROWS = 31
_MAX_NARROW_WIDTH = 1024
_BLOCK_CELLS = 2**19
_SMALLEST_SCALE = 2.0**-50
"""Keeps `l2 / scale**2` finite."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Design:
    x: jax.Array
    live: jax.Array
    """Rows that are not live read as zeros, whatever they hold."""
    centre: jax.Array
    spread: jax.Array
    """Each column's greatest distance from its centre; NaN or inf if it holds one."""
    typical: jax.Array
    """Each column's usual distance from its centre, in scaled units."""
    scale: jax.Array
    ones: jax.Array
    """The value of the last column: 0 for a model without an intercept."""

    @property
    def width(self) -> int:
        return self.x.shape[1] + 1

    @property
    def is_narrow(self) -> bool:
        """Whether dense samples of rows, and a square matrix of the columns, are affordable."""
        return self.width <= _MAX_NARROW_WIDTH

    def with_all_rows(self, x: jax.Array) -> "Design":
        """The same units for `x`, in which every finite row is live."""
        usable = jnp.isfinite(x).all(axis=1)
        return dataclasses.replace(self, x=jnp.where(usable[:, None], x, 0), live=usable)

    def scores(self, theta: jax.Array) -> jax.Array:
        return self.sweep(lambda block: ((), block.times(theta)))[1]

    def transposed_times(self, values: jax.Array) -> jax.Array:
        return self.sweep(lambda block, values: (block.transposed_times(values), ()), values)[0]

    def gram(self, weights: jax.Array) -> jax.Array:
        """`Z.T @ diag(weights) @ Z`."""
        rows = self.dense() * jnp.sqrt(weights)[:, None]
        return dot(rows.T, rows)

    def dense(self) -> jax.Array:
        """The whole matrix. Call it on a block or a sample."""
        block = self._standardised()
        return jnp.concatenate([block.columns, block.ones[:, None]], axis=1)

    def rows(self, index: jax.Array) -> "Design":
        return dataclasses.replace(self, x=self.x[index], live=self.live[index])

    def sweep(
        self,
        visit: Callable[..., tuple[Any, Any]],
        *vectors: jax.Array,
        combine: Callable[..., jax.Array] = jnp.sum,
    ) -> tuple[Any, Any]:
        """Call `visit(block, *slices of vectors)` on blocks of rows.

        It returns `(totals, row_values)`: the first are combined, and the second concatenated.
        """

        def local(part: Design, *vectors: jax.Array) -> tuple[Any, Any]:
            return part._sweep_blocks(visit, vectors, combine)

        totals, values = self.by_device(local, *vectors)
        return jax.tree.map(lambda parts: combine(parts, axis=0), totals), values

    def by_device(
        self, local: Callable[..., tuple[Any, Any]], *vectors: jax.Array
    ) -> tuple[Any, Any]:
        """As `sweep`, over the part that each device holds. The totals are stacked."""
        axes = row_axes(len(self.live))

        def visit(x: jax.Array, live: jax.Array, *vectors: jax.Array) -> tuple[tuple, tuple]:
            totals, values = local(
                within_shard(dataclasses.replace(self, x=x, live=live)), *vectors
            )
            return (), (jax.tree.map(lambda total: total[None], totals), values)

        return by_shard(visit, axes, self.x, self.live, *vectors)[1]

    def _sweep_blocks(
        self,
        visit: Callable[..., tuple[Any, Any]],
        vectors: tuple,
        combine: Callable[..., jax.Array],
    ) -> tuple[Any, Any]:
        rows = self.x.shape[0]
        on_cpu = jax.default_backend() == "cpu"
        count = -(-rows // max(32, _BLOCK_CELLS // self.width)) if on_cpu else 1
        if count <= 1:
            return visit(self._standardised(), *vectors)
        size = -(-rows // count)

        def visit_block(first: jax.Array) -> tuple[Any, Any]:
            # The last block overlaps the one before. A shorter one would be compiled apart.
            start = jnp.minimum(first, rows - size)
            x, live, *slices = (
                lax.dynamic_slice_in_dim(array, start, size, allow_negative_indices=False)
                for array in (self.x, self.live, *vectors)
            )
            live &= jnp.arange(size, dtype=start.dtype) >= first - start
            return visit(dataclasses.replace(self, x=x, live=live)._standardised(), *slices)

        def joined(blocks: jax.Array) -> jax.Array:
            return jnp.append(blocks[:-1], blocks[-1, -rows % size :])

        totals, values = lax.map(visit_block, jnp.arange(0, rows, size))
        totals = jax.tree.map(lambda parts: combine(parts, axis=0), totals)
        return totals, jax.tree.map(joined, values)

    def _standardised(self) -> "Block":
        columns = (self.x - self.centre[None]) * (1 / self.scale)[None]
        return Block(jnp.where(self.live[:, None], columns, 0), jnp.where(self.live, self.ones, 0))


@dataclasses.dataclass(frozen=True)
class Block:
    """Some standardised rows, with their last column held apart."""

    columns: jax.Array
    ones: jax.Array

    def times(self, theta: jax.Array) -> jax.Array:
        return dot(self.columns, theta[:-1]) + self.ones * theta[-1]

    def transposed_times(self, values: jax.Array) -> jax.Array:
        return jnp.append(dot(values, self.columns), dot(values, self.ones))

    def squared(self) -> "Block":
        return Block(self.columns**2, self.ones)


def scale_of(spread: Any) -> Any:
    """The next power of two, which scales without rounding."""
    xp = namespace(spread)
    return xp.ldexp(xp.ones_like(spread), xp.frexp(xp.maximum(spread, _SMALLEST_SCALE))[1])


def standardise(x: jax.Array, live: jax.Array, *, intercept: bool) -> Design:
    """Centre on medians, which outliers cannot drag and which keep a rare indicator sparse."""
    picked = evenly_spaced(live.astype(x.dtype), SAMPLE_ROWS)
    sample = jnp.where(live[picked, None], x[picked], 0)
    ones = jnp.ones(x.shape[1], x.dtype)
    centre = jnp.sort(sample, axis=0)[SAMPLE_ROWS // 2] if intercept else 0 * ones
    last = jnp.asarray(intercept, x.dtype)
    design = Design(x=x, live=live, centre=centre, spread=ones, typical=ones, scale=ones, ones=last)

    # As integers, NaN is the greatest magnitude on every backend.
    magnitudes, _ = design.sweep(
        lambda block: (order_keys(jnp.abs(block.columns)).max(axis=0), ()), combine=jnp.max
    )
    spread = magnitudes.view(x.dtype)
    scale = scale_of(spread)
    distances = jnp.abs(sample - centre[None])
    typical = jnp.nanquantile(jnp.where(distances > 0, distances, jnp.nan), 0.5, 0, method="lower")
    typical = jnp.where(typical > 0, typical, jnp.where(spread > 0, spread, scale)) / scale
    return dataclasses.replace(design, spread=spread, typical=typical, scale=scale)
