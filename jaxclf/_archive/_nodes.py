"""A pytree as JSON nodes that refer to named arrays, and back."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxclf._archive._migrations import (
    Node,
    parts_of_module,
    predates_network,
    with_learnt_parts_as_saved,
    with_model_as_given,
    with_new_fields,
)
from jaxclf._archive._types import TAGS, TYPES
from jaxclf._core.backend import is_too_wide
from jaxclf._core.base import Run
from jaxclf._core.frames import Encoder, restore_encoder
from jaxclf.factorisation._responses._ids import restore_id_map
from jaxclf.gan._tables import Schema

Tensors = dict[str, np.ndarray]

_NATIVE = {
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("bfloat16", "float16", "float32", "float64"),
}
_SEQUENCES = {"list": list, "tuple": tuple}
_RESTORERS: dict[str, Any] = {"Encoder": restore_encoder, "IdMap": restore_id_map}
"""For the types whose constructors learn from data."""


_MOST_TEXT_BYTES = 99_900_000
"""safetensors reads a header of up to 100 MB, which holds all but the arrays."""
_LEAST_NODE_BYTES = 50


def check_size(text_bytes: int) -> None:
    if text_bytes > _MOST_TEXT_BYTES:
        raise ValueError(
            "A file holds at most 100 MB of text, which is all but its arrays: `metadata`, and "
            "some 60 bytes for each entry of a list or a dict. Save many ids as an `IdMap`, and "
            "many numbers as one array."
        )


def encode(tree: Any, tensors: Tensors, path: str = "tree") -> Node:
    """Describe `tree`, and add its arrays to `tensors`."""

    kind = type(tree)
    if kind is float:
        return {"type": "float", "value": tree.hex()}
    if tree is None or kind in (bool, int, str):
        return {"type": "value", "value": tree}
    if kind in (list, tuple, dict):
        check_size(_LEAST_NODE_BYTES * len(tree) + sum(len(c) for c in tree if type(c) is str))

    def each(children: Any) -> list:
        return [[key, encode(child, tensors, f"{path}/{key}")] for key, child in children]

    if isinstance(tree, jax.Array | np.ndarray | np.generic):
        return _encode_array(tree, tensors, path)
    if kind in _SEQUENCES.values():
        return {"type": kind.__name__, "children": each(enumerate(tree))}
    if kind is dict:
        children = [
            [encode(key, tensors, f"a key of {path}"), encode(child, tensors, f"{path}/{key}")]
            for key, child in tree.items()
        ]
        return {"type": "dict", "children": children}
    if kind in TAGS:
        return {"type": TAGS[kind], "children": each(vars(tree).items())}
    if jax.tree_util.all_leaves([tree]):
        raise ValueError(
            f"{path} is a {kind.__name__}, which cannot be saved. Save arrays, numbers, strings "
            "and pytrees of them: of an index, its `list`; of an estimator, its `model_`."
        )
    return {"type": "foreign", "name": kind.__name__, "children": each(_open(tree)[0])}


def _open(tree: Any) -> tuple[list[tuple[str, Any]], Any]:
    """A pytree's named children, and the structure that joins them."""
    children, structure = jax.tree.flatten_with_path(tree, is_leaf=lambda part: part is not tree)
    return [(jax.tree_util.keystr(key, simple=True), child) for key, child in children], structure


def _encode_array(array: Any, tensors: Tensors, path: str) -> Node:
    name = path if path not in tensors else f"{path}#{len(tensors)}"
    if isinstance(array, jax.core.Tracer):
        raise ValueError(f"{path} is traced. Call `save` outside `jit`, `vmap` and `grad`.")
    if isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        data = _encode_array(jax.random.key_data(array), tensors, path)
        return data | {"type": "key", "generator": str(jax.random.key_impl(array))}
    kind = "scalar" if isinstance(array, np.generic) else "numpy"
    kind = "jax" if isinstance(array, jax.Array) else kind
    if isinstance(array, np.ma.MaskedArray) or array.dtype.hasobject or array.dtype.names:
        raise ValueError(f"{path} holds objects, fields or a mask. Make it a plain array.")
    array = np.asarray(array, None if array.dtype.isnative else array.dtype.newbyteorder(), "C")
    dtype = array.dtype.str if array.dtype.kind in "SU" else array.dtype.name
    tensors[name] = array if dtype in _NATIVE else array.reshape(-1).view(np.uint8)
    return {"type": kind, "tensor": name, "dtype": dtype, "shape": list(array.shape)}


def decode(node: Node, tensors: Tensors, like: Any, path: str = "tree", bare: bool = False) -> Any:
    """Build what `node` describes. `like` lends the types that a file cannot name.

    If `bare`, such a type may come back as a tuple of its children.
    """
    tag = node["type"]
    if like is not None and _is_foreign(like):
        if predates_network(node, like):
            return parts_of_module(node, like, lambda at, *rest: decode(at, tensors, *rest), path)
        node, like = with_learnt_parts_as_saved(node, like)
        return _fill(node, tensors, like, path)
    if "tensor" in node:
        shape = node["shape"][:-1] if tag == "key" else node["shape"]
        if list(getattr(like, "shape", shape)) != shape:
            raise ValueError(
                f"`like` has shape {like.shape} at {path}, but the file has {tuple(shape)}."
            )
        return _decode_array(node, tensors)
    if tag in ("value", "float"):
        return float.fromhex(node["value"]) if tag == "float" else node["value"]
    if tag == "foreign" and not bare:
        if node["name"] == "MaskedNode" and not node["children"]:
            return optax.MaskedNode()  # An older generator's, for which `like` has no place.
        raise ValueError(
            f"{path} is a {node['name']}, which is not one of jaxclf's types, or holds code. "
            "Pass `like=`, a pytree of the same structure."
        )
    if tag not in {*TYPES, *_SEQUENCES, "dict", "foreign"}:
        raise ValueError(f"{path} is a {tag!r}, which this version does not know. Upgrade jaxclf.")

    guides, children = _guides(with_model_as_given(node, like)), {}
    for key, child in node["children"]:
        key = decode(key, tensors, None) if tag == "dict" else key
        is_state = (tag, key) == ("Run", "state")
        children[key] = decode(child, tensors, guides.get(key), f"{path}/{key}", bare or is_state)
    if isinstance(like, dict | list | tuple) and (absent := guides.keys() - children.keys()):
        raise ValueError(f"`like` has {absent.pop()!r} at {path}, but the file does not.")
    if tag in TYPES:
        return _RESTORERS.get(tag, TYPES[tag])(**with_new_fields(tag, children))
    return children if tag == "dict" else _SEQUENCES.get(tag, tuple)(children.values())


def _is_foreign(tree: Any) -> bool:
    known = type(tree) in (dict, list, tuple) or type(tree) in TAGS
    return not known and not jax.tree_util.all_leaves([tree])


def _guides(like: Any) -> dict:
    if isinstance(like, list | tuple):
        return dict(enumerate(like))
    if type(like) in (Encoder, Schema):
        return {}
    if type(like) is Run:  # Its records are as long as the run was.
        return {"model": like.model, "state": like.state}
    return like if isinstance(like, dict) else vars(like) if type(like) in TAGS else {}


def _fill(node: Node, tensors: Tensors, like: Any, path: str) -> Any:
    """Put saved children into a user's own type, if they fit it."""
    (guides, structure), saved = _open(like), node.get("children", [])
    names = [name for name, _ in guides]
    found = [name for name, _ in saved] if node["type"] == "foreign" else names
    if node["type"] not in ("foreign", "tuple") or len(saved) != len(names) or found != names:
        kind = node.get("name", node["type"])
        raise ValueError(
            f"`like` has a {type(like).__name__} of {names} at {path}, but the file has a {kind} "
            f"of {[name for name, _ in saved]}."
        )
    children = [
        decode(child, tensors, guide, f"{path}/{name}")
        for (name, guide), (_, child) in zip(guides, saved, strict=True)
    ]
    tree = jax.tree.unflatten(structure, children)
    wanted, got = (jax.tree.leaves_with_path(each) for each in (like, tree))
    shapes = {key: np.shape(leaf) for key, leaf in got}
    for key, leaf in wanted:
        if shapes.get(key) != np.shape(leaf):
            raise ValueError(
                f"`like` has shape {np.shape(leaf)} at {path}{jax.tree_util.keystr(key)}, "
                f"but the file has {shapes.get(key, 'nothing')}."
            )
    return tree


def _decode_array(node: Node, tensors: Tensors) -> Any:
    array = tensors[node["tensor"]].view(np.dtype(node["dtype"])).reshape(node["shape"])
    if node["type"] == "key":
        return jax.random.wrap_key_data(jnp.asarray(array), impl=node["generator"])
    if node["type"] == "jax" and not is_too_wide(array):
        return jnp.asarray(array)
    return array[()] if node["type"] == "scalar" else array
