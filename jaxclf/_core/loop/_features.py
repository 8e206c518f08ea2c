"""A network's input: one array, or a pytree of arrays with the same rows."""

import dataclasses
import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxclf._core.backend import is_float, is_traced, namespace
from jaxclf._core.base import Array
from jaxclf._core.frames import as_frame
from jaxclf._core.inputs import NamedColumns, Table, as_array, fit_for_jax, require_finite

_MOST_CELLS, _MOST_ROWS = 2**30, 2**24
_HARMLESS = 1e15
"""A cell below this can be squared in float32."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Columns:
    """The column names of the frames that a network was trained on, to read later ones by.

    Unlike an `Encoder` it leaves the values as they are, so ids stay integers.
    """

    names: tuple[tuple[str, tuple[str, ...]], ...]
    """For each frame, its place, such as "x" or "x['table']", and its columns."""

    @classmethod
    def of(cls, x: Any, labels: Any) -> "Columns | None":
        leaves = jax.tree.leaves_with_path(_as_tree(x), _is_listed)
        tables = [*((_leaf_name(path), leaf) for path, leaf in leaves), ("labels", labels)]
        found = [(place, names) for place, table in tables if (names := _names(table))]
        return cls(names=tuple(found)) if found else None

    def arranged(self, x: Any) -> Any:
        """`x`, with each frame's columns in the order of training. Arrays go by position."""

        def arrange(path: tuple, leaf: Any) -> Any:
            if (names := dict(self.names).get(_leaf_name(path))) is None:
                return leaf
            is_series = hasattr(leaf, "iloc") and leaf.ndim == 1
            named = is_series and leaf.index.dtype.kind not in "iu"
            if named and not set(names).isdisjoint(map(str, leaf.index)):
                return as_array("x", arrange(path, leaf.to_frame().T))[0]  # A row of a frame.
            if (frame := as_frame(leaf)) is None:
                return leaf
            return NamedColumns([(c.name, c.native) for c in frame.select(list(names))], len(frame))

        return jax.tree.map_with_path(arrange, _as_tree(x), is_leaf=_is_listed)

    def check_labels(self, labels: Any) -> None:
        own, given = dict(self.names).get("labels", ()), _names(labels)
        if own != given and set(own) == set(given):
            raise ValueError(
                "`labels` has the columns that the model was trained on, but in another order. "
                f"Select them in the order {list(own)}."
            )


def table_reader(model: Any, x: Any = None) -> Any:
    """The part of a model that says that it `reads_raw_tables`, with their gaps, or None.

    Its `encoder`, if it has one, reads the frames that the whole model is given. So in `x`, a
    frame is refused wherever it would reach such a part in a form that the part does not expect.
    """

    def reads(part: Any) -> bool:
        return getattr(type(part), "reads_raw_tables", False)

    readers = list(filter(reads, jax.tree.leaves(model, reads)))
    if not (named := [part for part in readers if part.encoder is not None]):
        return next(iter(readers), None)
    advice = "Make `x` a dict that holds `embedding.encoder(frame)` for each, and other arrays."
    for path, leaf in jax.tree.leaves_with_path(_as_tree(x), _is_listed):
        if as_frame(leaf) is None:
            continue
        if path:
            raise ValueError(
                f"`{_leaf_name(path)}` is a frame, but an `Embedding` reads one only if it is the "
                f"whole of `x`. {advice}"
            )
        if any(part.encoder != named[0].encoder for part in named):
            raise ValueError(
                f"The model's embeddings were made from frames with other columns or levels, so "
                f"one frame cannot serve them all. {advice}"
            )
    return named[0]


def _names(table: Any) -> tuple[str, ...]:
    frame = as_frame(table)
    return () if frame is None else tuple(column.name for column in frame.columns)


def _as_tree(x: Any) -> Any:
    return dict(x) if isinstance(x, Mapping) and jax.tree_util.all_leaves([x]) else x


def read_feature_tree(x: Any, kept: Array | None = None) -> Any:
    """Read each array, column or frame in `x`. Nested lists of numbers are one array."""
    if isinstance(x, np.ndarray):
        return as_array("x", x, kept=kept)
    x = _as_tree(x)
    return jax.tree.map_with_path(
        lambda path, leaf: as_array(_leaf_name(path), leaf, kept=kept), x, is_leaf=_is_listed
    )


@functools.lru_cache
def _leaf_name(path: tuple) -> str:
    return f"x{jax.tree_util.keystr(path)}"


def _is_listed(tree: Any) -> bool:
    if type(tree) not in (list, tuple):
        return False
    while type(tree) in (list, tuple) and tree:
        tree = tree[0]
    if tree is None or type(tree) in (list, tuple):
        return True
    return jax.tree_util.all_leaves([tree]) and not getattr(tree, "shape", ())


def count_rows(x: Any) -> int:
    """The length of the first axis, which all the arrays must share."""
    lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(x)}
    if len(lengths) != 1 or () in lengths:
        leaves = jax.tree.leaves_with_path(x)
        found = ", ".join(f"`{_leaf_name(path)}` has shape {leaf.shape}" for path, leaf in leaves)
        raise ValueError(
            f"Each array of `x` must have a row for each example, but {found or 'it holds none'}."
        )
    return lengths.pop()[0]


def along_rows(values: Array, like: Array) -> Array:
    """`(n,)` values, shaped to broadcast against `(n, ...)`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def cleared(table: Table, array: Array, fill: Array) -> Array:
    """`(n, ...)`, with `fill` in the rows that do not count, which may hold anything."""
    kept = along_rows(table.weights > 0, array)
    if is_traced(table.weights):  # The derivative in a weight of 0 needs that row as it is.
        unmasked = True if table.where is None else along_rows(table.where, array)
        kept = kept | unmasked & (namespace(array).abs(array.astype(float)) < _HARMLESS)
    elif kept.all():
        return array
    return namespace(array, kept, fill).where(kept, array, fill)


def features_for_jax(table: Table, *, finite: bool = True) -> tuple[Any, Any]:
    """The table's pytree of features, with zeros in masked rows, and whether it is valid."""
    verdicts = []

    def clean(path: tuple, x: Array) -> Array:
        x = cleared(table, x, np.zeros((), x.dtype)) if table.weighted else x
        if finite and is_float(x):
            verdicts.append(require_finite(x.reshape(len(x), -1), name=_leaf_name(path)))
        return fit_for_jax(x, 1e-2, table.weights > 0)

    x = jax.tree.map_with_path(clean, table.x)
    return x, functools.reduce(operator.and_, verdicts, True)


def cells_per_row(x: Any) -> int:
    return max(1, sum(math.prod(array.shape[1:]) for array in jax.tree.leaves(x)))


def most_rows(cells: int, network: Any) -> int:
    """The limit on rows of so many cells that go through a network at once."""
    widths = (min(np.shape(leaf)[-2:]) for leaf in jax.tree.leaves(network) if np.ndim(leaf) > 1)
    biases = (np.size(leaf) for leaf in jax.tree.leaves(network) if np.ndim(leaf) == 1)
    return max(2, min(_MOST_ROWS, _MOST_CELLS // (cells + max([0, *widths, *biases]))))
