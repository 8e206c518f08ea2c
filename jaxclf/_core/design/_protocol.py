"""What the solver expects of a feature matrix, dense or sparse."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxclf._core.backend import dot, namespace
from jaxclf._core.base import Array

_MAX_NARROW_WIDTH = 1024
_SMALLEST_SCALE = 2.0**-50
"""Keeps `l2 / scale**2` finite."""


class Block(Protocol):
    """Some rows of a `Design`."""

    def times(self, theta: Float[Array, " width"]) -> Float[Array, " rows"]: ...

    def transposed_times(self, values: Float[Array, " rows"]) -> Float[Array, " width"]: ...

    def squared(self) -> "Block":
        """The same rows, with each entry squared."""


class Design(Protocol):
    """The matrix `Z = [(x - centre) / scale, ones]`, of which only products are asked."""

    live: Bool[Array, " n"]
    """Rows that are not live read as zeros, whatever they hold."""
    centre: Float[Array, " d"]
    spread: Float[Array, " d"]
    """Each column's greatest distance from its centre; NaN or inf if it holds one."""
    typical: Float[Array, " d"]
    """Each column's usual distance from its centre, in scaled units."""
    scale: Float[Array, " d"]
    ones: Float[Array, ""]
    """The value of the last column: 0 for a model without an intercept."""

    def map_blocks(self, visit: Callable[..., tuple[Any, Any]], *vectors: Array) -> tuple[Any, Any]:
        """Call `visit(block, *slices of vectors)` on each `Block` of rows.

        It returns `(totals, row_values)`: the first are summed, and the second joined.
        """

    def narrow(self) -> "NarrowDesign | None":
        """Itself, if dense samples of rows and a square matrix of the columns are affordable."""

    @property
    def width(self) -> int:
        return len(self.scale) + 1

    def scores(self, theta: Float[Array, " width"]) -> Float[Array, " n"]:
        return self.map_blocks(lambda block: ((), block.times(theta)))[1]

    def transposed_times(self, values: Float[Array, " n"]) -> Float[Array, " width"]:
        return self.map_blocks(lambda block, own: (block.transposed_times(own), ()), values)[0]


class NarrowDesign(Design, Protocol):
    """A dense design. If it has few enough columns, its Hessian may be written out."""

    def narrow(self) -> "NarrowDesign | None":
        return self if self.width <= _MAX_NARROW_WIDTH else None

    def stored(self) -> "NarrowDesign":
        """The same, written out."""

    def rows(self, index: Int[Array, " rows"]) -> "NarrowDesign": ...

    def dense(self) -> Float[Array, "n width"]:
        """The whole matrix. Call it on a tile or a sample."""

    def by_device(self, local: Callable[..., tuple[Any, Any]], *vectors: Array) -> tuple[Any, Any]:
        """As `map_blocks`, over the part that each device holds. The totals are stacked."""

    def gram(self, weights: Float[Array, " n"]) -> Float[Array, "width width"]:
        """`Z.T @ diag(weights) @ Z`."""
        xp = namespace(weights)
        rows = self.dense() * xp.sqrt(weights)[:, None]
        return dot(rows.T, rows)


def scale_of(spread: Any) -> Any:
    """The next power of two, which scales without rounding."""
    spread = namespace(spread).maximum(spread, _SMALLEST_SCALE)
    digits = np.finfo(spread.dtype).nmant
    exponent = spread.view(f"i{spread.dtype.itemsize}") >> digits
    return ((exponent + 1) << digits).view(spread.dtype)
