"""Rows that are spread over a mesh of devices.

A public function runs with every mesh axis set to Auto, so the compiler divides its work. Where the
compiler would gather the rows, `by_shard` says how each device treats its own.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax import lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec, get_abstract_mesh

from jaxclf._core.backend._arrays import is_compiling, is_traced

Arguments = ParamSpec("Arguments")
T = TypeVar("T")
MeshAxes = tuple[str, ...]

_LONGEST_PYTREE_LIST = 256
"""A longer list is data, and searching it for arrays would take longer than reading it."""


def on_input_device(function: Callable[Arguments, T]) -> Callable[Arguments, T]:
    """Return results on the one device that the arguments were put on, even if NumPy made them.

    JAX reads a host array after its call has returned, and the caller may refill it by then. So a
    call that is given one waits for its results.
    """

    @functools.wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> T:
        leaves = jax.tree.leaves((args, kwargs), _is_data)
        result = call(list(filter(_is_placed, leaves)), args, kwargs)
        if any(map(_is_borrowed, leaves)):
            for leaf in jax.tree.leaves(result, _is_data):
                if isinstance(leaf, jax.Array) and not is_traced(leaf):
                    leaf.block_until_ready()
        return result

    def call(placed: list, args: Any, kwargs: Any) -> T:
        if not placed or any(not _mesh_of(x).empty or len(x.devices()) > 1 for x in placed):
            return function(*args, **kwargs)
        if is_compiling():
            return function(*args, **kwargs)
        (device,) = placed[-1].devices()  # A model comes before its data.
        with jax.default_device(device):
            result = function(*args, **kwargs)
        return _map_arrays(
            lambda x: x if is_traced(x) or x.committed else jax.device_put(x, device), result
        )

    return wrapper


def _is_borrowed(leaf: Any) -> bool:
    """Whether it may be the caller's own memory. Columns and frames can be read without a copy."""
    return hasattr(leaf, "__array__") and not isinstance(leaf, jax.Array | np.generic)


def _is_placed(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and not is_traced(leaf) and leaf.committed


def on_mesh(function: Callable[Arguments, T]) -> Callable[Arguments, T]:
    """Let a function take sharded arrays. Under Explicit axes its results are replicated."""

    @functools.wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> T:
        leaves, structure = jax.tree.flatten((args, kwargs), _is_data)
        meshes = [_mesh_of(leaf) for leaf in leaves if isinstance(leaf, jax.Array)]
        mesh = next((m for m in (get_abstract_mesh(), *meshes) if not m.empty), None)
        if mesh is None or mesh.manual_axes or get_abstract_mesh() == _automatic(mesh):
            return function(*args, **kwargs)

        def call(leaves: list) -> T:
            args, kwargs = jax.tree.unflatten(structure, leaves)
            return function(*args, **kwargs)

        if is_traced(leaves) or is_compiling():
            return _call_traced(call, leaves, mesh)
        return _call_concrete(call, leaves)

    return on_input_device(wrapper)


def is_sharded(tree: Any) -> bool:
    """Whether a mesh is set, or some concrete array lies on several devices."""
    arrays = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array))
    return not get_abstract_mesh().empty or any(len(each.devices()) > 1 for each in arrays)


def _is_data(tree: Any) -> bool:
    is_long = isinstance(tree, list | tuple) and len(tree) > _LONGEST_PYTREE_LIST
    return is_long or isinstance(tree, Iterator)


def _mesh_of(array: jax.Array) -> AbstractMesh:
    return jax.typeof(array).sharding.mesh


def _automatic(mesh: Any) -> Any:
    return mesh.update(axis_types=(AxisType.Auto,) * len(mesh.axis_names))


def _map_arrays(change: Callable[[jax.Array], jax.Array], tree: Any) -> Any:
    return jax.tree.map(
        lambda x: change(x) if isinstance(x, jax.Array) else x, tree, is_leaf=_is_data
    )


def _call_traced(call: Callable[[list], T], leaves: list, mesh: AbstractMesh) -> T:
    def recast(tree: Any, target: AbstractMesh) -> Any:
        if not mesh.explicit_axes:
            return _map_arrays(_pinned, tree)
        sharding = NamedSharding(target, PartitionSpec())
        return _map_arrays(lambda x: jax.reshard(x, sharding), tree)

    with jax.sharding.use_abstract_mesh(_automatic(mesh)):
        result = call(recast(leaves, _automatic(mesh)))
    with jax.sharding.use_abstract_mesh(mesh):
        return recast(result, mesh)


def _pinned(x: jax.Array) -> jax.Array:
    """Tell `jit` the devices of an array that it closes over."""
    known = not is_traced(x) and isinstance(x.sharding, NamedSharding)
    return lax.with_sharding_constraint(x, x.sharding) if known else x


def _call_concrete(call: Callable[[list], T], leaves: list) -> T:
    shardings = [x.sharding for x in leaves if isinstance(x, jax.Array)]
    placed = [each.mesh for each in shardings if isinstance(each, NamedSharding)]
    mesh: Any = placed[0] if placed else jax.sharding.get_mesh()

    def relabel(x: jax.Array) -> jax.Array:
        if not isinstance(x.sharding, NamedSharding):
            return x
        return jax.device_put(x, NamedSharding(_automatic(mesh), x.sharding.spec))

    with jax.set_mesh(_automatic(mesh)):
        result = call(_map_arrays(relabel, leaves))
    if mesh == _automatic(mesh):
        return result
    return _map_arrays(lambda x: jax.device_put(x, NamedSharding(mesh, PartitionSpec())), result)


def row_axes(rows: int) -> MeshAxes:
    """The mesh axes over which this many rows are divided evenly. None, off a mesh."""
    mesh, axes = get_abstract_mesh(), []
    for name in () if mesh.manual_axes else mesh.auto_axes:
        if mesh.shape[name] > 1 and rows % mesh.shape[name] == 0:
            axes.append(name)
            rows //= mesh.shape[name]
    return tuple(axes)


def shard_count(axes: MeshAxes) -> int:
    return math.prod(get_abstract_mesh().shape[name] for name in axes)


def by_shard(local: Callable[..., tuple[Any, Any]], axes: MeshAxes, *rows: Any) -> tuple[Any, Any]:
    """Call `local` on each device's part of `rows`. It returns `(shared, own)`.

    The first must be the same on every device, and the second is joined along its first axis.
    """
    if not axes:
        return local(*rows)
    spec = PartitionSpec(axes)
    return jax.shard_map(local, in_specs=spec, out_specs=(PartitionSpec(), spec), check_vma=False)(
        *rows
    )


def within_shard(tree: T) -> T:
    """Arrays that `by_shard`'s function closes over must pass through this to be indexed."""
    mesh = get_abstract_mesh()
    if not mesh.manual_axes:
        return tree

    def recast(x: jax.Array) -> jax.Array:
        foreign = not _mesh_of(x).empty and _mesh_of(x) != mesh
        return jax.reshard(x, PartitionSpec()) if foreign else x

    return _map_arrays(recast, tree)


def sum_over_devices(tree: T, axes: MeshAxes) -> T:
    """Within `by_shard`: the total of every device's value."""
    return lax.psum(tree, axes) if axes else tree


def divided(rows: T) -> T:
    """Have each device compute on its part of these arrays."""
    axes = row_axes(len(jax.tree.leaves(rows)[0]))
    return lax.with_sharding_constraint(rows, PartitionSpec(axes)) if axes else rows
