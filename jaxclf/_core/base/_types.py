"""The array types of public signatures, with their shapes.

What jaxclf returns or holds is an `Array`. What it reads may also be a list, a column or a frame.
"""

from collections.abc import Sequence
from types import UnionType
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Union, get_args, get_origin

import chex
import jax
import numpy as np
from jaxtyping import Int, Real, Shaped


class SupportsArray(Protocol):
    """Such as a column or a frame of pandas or Polars."""

    def __array__(self) -> np.ndarray: ...


class SciPySparse(Protocol):
    def tocsr(self) -> Any: ...


Array: TypeAlias = jax.Array | np.ndarray
_Cell: TypeAlias = float | SupportsArray | None
Listed: TypeAlias = SupportsArray | Sequence[_Cell | Sequence[_Cell | Sequence[_Cell]]]
"""Cells that have no shape until they are read."""
ArrayLike: TypeAlias = Array | Listed | float

Scalar: TypeAlias = Real[Array, ""] | np.number | float
"""One number, which may be traced."""
PerExample: TypeAlias = Shaped[Array, "*#batch n"] | Listed
"""Scores, labels, weights or a mask. Their leading axes broadcast."""
PerRow: TypeAlias = Shaped[Array, " n"] | Listed
"""The same for one fit, which has no leading axes."""
Features: TypeAlias = Shaped[Array, "n d"] | PerRow
Queries: TypeAlias = Shaped[Array, "*queries d"] | Listed
Stacked: TypeAlias = Shaped[Array, " n *example"] | Listed
"""Examples of any shape, along the first axis."""
Ids: TypeAlias = PerRow | Sequence[str]
Indices: TypeAlias = Int[Array, "*#cells"] | Listed | int
ArrayTree: TypeAlias = chex.ArrayTree


class _Named(type):
    """Stands for a union at run time, and prints as its name."""

    union: Any

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, get_args(cls.union))


# `help` would spell each union out, in hundreds of characters. Python 3.12's `type` statement
# does this job, and a type checker still sees the aliases above.
if not TYPE_CHECKING:
    globals().update(
        {
            name: _Named(name, (), {"union": alias, "__module__": "builtins"})
            for name, alias in globals().items()
            if get_origin(alias) in (Union, UnionType)
        }
    )
