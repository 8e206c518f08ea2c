"""Labels for `optax.partition` that have the structure of a model.

optax calls its labels if they can be called, and a model's can: it would run the model on its own
parameters. An optimiser is only closures, so the way to tell it otherwise is to copy those.
"""

import contextlib
import functools
import types
from typing import Any

import jax
import optax


def with_labels_as_data(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """The same object if it holds no such labels, and otherwise always the same copy."""
    return optimizer if _copied(optimizer) is optimizer else _one_copy(optimizer)


def _copied(part: Any, name: str = "", outer: tuple = ()) -> Any:
    if name == "param_labels" and callable(part) and not jax.tree_util.all_leaves([part]):
        return lambda params: part if _root(part) == _root(params) else part(params)
    if any(part is each for each in outer):
        return part
    outer = (*outer, part)
    if isinstance(part, optax.GradientTransformation) or type(part) in (tuple, list):
        new = [_copied(each, "", outer) for each in part]
        return part if _same(new, part) else getattr(part, "_make", type(part))(new)
    if type(part) is dict:
        new = [_copied(each, "", outer) for each in part.values()]
        return part if _same(new, part.values()) else dict(zip(part, new, strict=True))
    if isinstance(part, types.FunctionType) and (part.__module__ or "").startswith("optax."):
        return _copied_function(part, outer)
    return part


_one_copy = functools.lru_cache(16)(_copied)


def _copied_function(function: types.FunctionType, outer: tuple) -> types.FunctionType:
    old = function.__closure__ or ()
    cells = list(old)
    for at, name in enumerate(function.__code__.co_freevars):
        with contextlib.suppress(ValueError):  # The cell is empty.
            if (new := _copied(old[at].cell_contents, name, outer)) is not old[at].cell_contents:
                cells[at] = types.CellType(new)
    if _same(cells, old):
        return function
    code, defaults = function.__code__, function.__defaults__
    copy = types.FunctionType(code, function.__globals__, None, defaults, tuple(cells))
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _root(tree: Any) -> Any:
    structure: Any = jax.tree.structure(tree)
    return structure.node_data()


def _same(new: Any, old: Any) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))
