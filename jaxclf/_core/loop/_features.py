"""A network's input: one array, or a pytree of arrays with the same rows."""

from collections.abc import Mapping
from typing import Any

import jax

from jaxclf._core.base import Array
from jaxclf._core.inputs import as_array


def read_feature_tree(x: Any, kept: Array | None = None) -> Any:
    """Read each array, column or frame in `x`. Nested lists of numbers are one array."""
    if isinstance(x, Mapping) and jax.tree_util.all_leaves([x]):
        x = dict(x)
    return jax.tree.map_with_path(
        lambda path, leaf: as_array(leaf_name(path), leaf, kept=kept), x, is_leaf=_is_listed
    )


def leaf_name(path: tuple) -> str:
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
    shapes = {leaf_name(path): leaf.shape for path, leaf in jax.tree.leaves_with_path(x)}
    lengths = {shape[:1] for shape in shapes.values()}
    if len(lengths) != 1 or () in lengths:
        found = ", ".join(f"`{name}` has shape {shape}" for name, shape in shapes.items())
        raise ValueError(
            f"Each array of `x` must have a row for each example, but {found or 'it holds none'}."
        )
    return lengths.pop()[0]
