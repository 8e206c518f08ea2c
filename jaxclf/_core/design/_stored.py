"""A dense `Design` that is written out: a small one, or NumPy's, which cannot fuse its scaling."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import dot, host_tiles
from jaxclf._core.base import Array
from jaxclf._core.design._protocol import NarrowDesign, scale_of


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class StoredDesign(NarrowDesign):
    transposed: Float[Array, "width n"]
    """`Z.T`, written out. In this order, products are fast however few the columns are."""
    squares: Float[Array, "width n"] | None
    live: Array
    centre: Array
    spread: Array
    typical: Array
    scale: Array
    ones: Array

    @classmethod
    def of(cls, x: Array, live: Array, centre: Array, ones: Array) -> "StoredDesign":
        transposed, squares = np.empty((2, x.shape[1] + 1, len(x)), x.dtype)
        columns = transposed[:-1]
        for tile in host_tiles(len(x), min(x.shape[1], 128)):
            columns[:, tile] = x[tile].T
        columns -= centre[:, None]
        columns[:, np.flatnonzero(~live)] = 0
        spread = np.maximum(columns.max(axis=1), -columns.min(axis=1))
        scale = scale_of(spread)
        columns *= 1 / scale[:, None]
        transposed[-1] = ones * live
        np.square(transposed, out=squares)
        units = {"centre": centre, "spread": spread, "typical": scale, "scale": scale}
        return cls(transposed=transposed, squares=squares, live=live, ones=ones, **units)

    def stored(self) -> "StoredDesign":
        return self

    def dense(self) -> Array:
        return self.transposed.T

    def rows(self, index: Array) -> "StoredDesign":
        transposed = self.transposed.take(index, axis=1, mode="clip")
        live = self.live.take(index, mode="clip")
        return dataclasses.replace(self, transposed=transposed, squares=None, live=live)

    def map_blocks(self, visit: Callable[..., tuple[Any, Any]], *vectors: Array) -> tuple[Any, Any]:
        return visit(_StoredBlock(self.transposed, self.squares), *vectors)

    def by_device(self, local: Callable[..., tuple[Any, Any]], *vectors: Array) -> tuple[Any, Any]:
        totals, values = local(self, *vectors)
        return jax.tree.map(lambda total: total[None], totals), values


class _StoredBlock(NamedTuple):
    transposed: Array
    squares: Array | None

    def times(self, theta: Array) -> Array:
        if isinstance(self.transposed, np.ndarray):
            return theta @ self.transposed
        return (self.transposed * theta[:, None]).sum(axis=0)  # It compiles sooner than a matmul.

    def transposed_times(self, values: Array) -> Array:
        return dot(self.transposed, values)

    def squared(self) -> "_StoredBlock":
        return _StoredBlock(self.transposed**2 if self.squares is None else self.squares, None)
