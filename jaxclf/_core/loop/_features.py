"""A network's input: one array, or a pytree of arrays with the same rows."""

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxclf._core.backend import is_float, is_traced, namespace
from jaxclf._core.base import Array
from jaxclf._core.inputs import Table, as_array, fit_for_jax, require_finite


def read_feature_tree(x: Any, kept: Array | None = None) -> Any:
    """Read each array, column or frame in `x`. Nested lists of numbers are one array."""
    if isinstance(x, np.ndarray):
        return as_array("x", x, kept=kept)
    if isinstance(x, Mapping) and jax.tree_util.all_leaves([x]):
        x = dict(x)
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


def features_for_jax(table: Table) -> tuple[Any, Any]:
    """The table's pytree of features, with zeros in masked rows, and whether it is valid."""
    live, verdicts = table.weights > 0, []

    def clean(path: tuple, x: Array) -> Array:
        if table.weighted and (is_traced(live) or not live.all()):
            xp = namespace(x, live)
            x = xp.where(live.reshape(-1, *[1] * (x.ndim - 1)), x, xp.zeros((), x.dtype))
        if is_float(x):
            verdicts.append(require_finite(x.reshape(len(x), -1), name=_leaf_name(path)))
        return fit_for_jax(x, 1e-2, live)

    x = jax.tree.map_with_path(clean, table.x)
    return x, functools.reduce(operator.and_, verdicts, True)


def cells_per_row(x: Any) -> int:
    return max(1, sum(math.prod(array.shape[1:]) for array in jax.tree.leaves(x)))
