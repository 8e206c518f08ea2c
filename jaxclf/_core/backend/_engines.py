"""The choice between the two engines, NumPy on the host and XLA.

XLA takes seconds to compile a fit for each new shape. NumPy runs the same source at once, and more
slowly. A public function calls `choose_engine` and `move`s its data there. All that follows goes by
the type of its arrays.
"""

import functools
import math
from collections.abc import Callable, Hashable
from types import ModuleType
from typing import Any, TypeVar, cast

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import get_abstract_mesh

from jaxclf._core.backend._arrays import (
    default_float,
    is_too_wide,
    is_traced,
    is_transformed,
    namespace,
)
from jaxclf._core.backend._mesh import on_input_device
from jaxclf._core.backend._platform import has_accelerator, is_cpu
from jaxclf._core.backend._random import has_numpy_twin, is_key, random_normal, typed_key
from jaxclf._core.backend._threads import threads_for

Function = TypeVar("Function", bound=Callable[..., Any])
T = TypeVar("T")

_BESIDE_ACCELERATOR = 1 / 8
"""Of each limit. NumPy keeps what it does in a moment, and an idle card gets the rest."""
_QUICK_TO_FETCH = 2**20
"""Copying so many numbers from an accelerator takes far less time than compiling anything."""
_WORK_SO_FAR: dict[Hashable, float] = {}


class HostLimit:
    """The most work that NumPy is given: about what it does in the time that XLA would compile."""

    LINEAR = 1.2e8
    """Rows x (columns + 8). A sparse matrix counts each entry eight times."""
    TREE = 1.4e8
    """Rows x (columns + 4) x depth, which counts as 8 at least. A shallow tree counts for less."""
    ENSEMBLE = 5e7
    """Trees x levels x (rows x columns + 1e4), twice for a forest. To score, a fifth of it."""
    NEIGHBOURS = 7.2e10
    """Queries (512 at least) x rows x (columns + 32), for each pass. See `search_work`."""
    ROWS = 2e6
    """Rows, for work that is a sort or a few passes over vectors."""
    SCORES = 3e7
    """Rows x a network's units, or x the columns to recommend from."""
    PADDED = 4e7
    """Cells of a table that training pads, to share a program with other row counts."""
    RESAMPLES = 5e7
    """Resamples x rows."""
    STUDY = 2e8
    """Fits x cells, where a fit counts as 1e5 cells at least."""
    ITEM_RESPONSE = 2.5e6
    """Responses + 40 x rows + columns. A short test leaves wide posteriors, with more nodes."""
    LOW_RANK = 1.6e6
    """(Responses + rows + columns) x (rank + 4), for 80 sweeps."""


def choose_engine(work: float, limit: float, *inputs: Any, shapes: Hashable = None) -> ModuleType:
    """`numpy` for small work on concrete data near the host, and `jax.numpy` for all else.

    Calls with the same `shapes` would share a program. If they are large their work adds up, so
    that they are compiled once that would have paid.
    """
    concrete = in_host_memory(inputs) and get_abstract_mesh().empty and not is_transformed()
    if concrete and shapes is not None and not _is_small(work, limit / 4):
        _WORK_SO_FAR[shapes] = work = _WORK_SO_FAR.get(shapes, 0) + work
    return np if concrete and _is_small(work, limit) else jnp


def _is_small(work: float, limit: float) -> bool:
    return work <= (np.ceil(limit * _BESIDE_ACCELERATOR) if has_accelerator() else limit)


def in_host_memory(tree: Any) -> bool:
    """Whether NumPy can read all of a pytree at little cost, and repeat its random keys.

    Small arrays on an accelerator count. Keys and the results of small fits lie there, and each
    eager operation on them would compile.
    """
    return all(_is_near(leaf) for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array))


def _is_near(array: jax.Array) -> bool:
    if is_traced(array) or len(devices := array.devices()) > 1:
        return False
    cheap = is_cpu(*devices) or array.size <= _QUICK_TO_FETCH
    return cheap and (not is_key(array) or has_numpy_twin(array))


def move(tree: T, engine: ModuleType) -> T:
    """The same pytree, as arrays of that engine."""
    return _to_host(tree) if engine is np else to_device(tree)


def _to_host(tree: T) -> T:
    def view(leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array):
            return leaf
        return np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)

    return jax.tree.map(view, tree)


def fetch(tree: T) -> T:
    """Concrete arrays as NumPy's, from whichever devices hold them. Traced ones stay."""

    def own(leaf: Any) -> Any:
        concrete = isinstance(leaf, jax.Array) and not is_traced(leaf)
        whole = concrete and (leaf.is_fully_addressable or leaf.is_fully_replicated)
        return np.asarray(leaf) if whole else leaf

    return jax.tree.map(own, tree)


def to_device(tree: Any) -> Any:
    """NumPy leaves and numbers as JAX arrays. Unlike `jnp.asarray`, this never compiles."""
    leaves, structure = jax.tree.flatten(tree)
    placed = iter(jax.device_put([_narrowed(a) for a in leaves if isinstance(a, _HOST_TYPES)]))
    leaves = [next(placed) if isinstance(leaf, _HOST_TYPES) else leaf for leaf in leaves]
    return jax.tree.unflatten(structure, leaves)


def program(*static: str) -> Callable[[Function], Function]:
    """As `jax.jit` with these static arguments, but NumPy runs it if no argument is a JAX array.

    Either way 64-bit arguments and results are narrowed unless x64 is on.
    """

    def wrap(function: Function) -> Function:
        compiled = jax.jit(function, static_argnames=static)

        @functools.wraps(function)
        def run(*args: Any, **options: Any) -> Any:
            fixed = {name: options.pop(name) for name in static}
            if namespace(args, options) is jnp:
                return compiled(*args, **options, **fixed)
            _let_malloc_reuse_memory()
            with np.errstate(all="ignore"), threads_for(args, options):
                args, options = jax.tree.map(_narrowed, (args, options))
                return jax.tree.map(_narrowed, function(*args, **options, **fixed))

        return cast(Function, run)

    return wrap


@functools.cache
def _let_malloc_reuse_memory() -> None:
    """Free one large block, never touched.

    Until it has seen one, glibc hands each freed array back to the system, and the page faults of
    the next take two thirds of an item response fit's time.
    """
    np.empty(24 * 2**20, np.uint8)


@on_input_device
def without_compiling(function: Callable[..., Any], *arrays: Any) -> Any:
    """A little arithmetic that returns JAX arrays. Eager JAX would compile each operation."""
    if not in_host_memory(arrays):
        return function(*arrays)
    with np.errstate(all="ignore"):
        return to_device(function(*_to_host(arrays)))


def eager_on_host(function: Function) -> Function:
    """`without_compiling`, for arithmetic whose results are NumPy's if its arguments are."""

    @functools.wraps(function)
    def run(*args: Any, **options: Any) -> Any:
        if namespace(args, options) is np:
            return function(*args, **options)
        return without_compiling(lambda args, options: function(*args, **options), args, options)

    return cast(Function, run)


_HOST_TYPES = np.ndarray, np.generic, bool, int, float


def _narrowed(leaf: Any) -> Any:
    if not isinstance(leaf, _HOST_TYPES):
        return leaf
    array = np.asarray(leaf)
    if not is_too_wide(array):
        return array
    with np.errstate(over="ignore"):
        return array.astype(jax.dtypes.canonicalize_dtype(array.dtype))


@on_input_device
def random_weights(key: chex.PRNGKey, shape: tuple[int, ...], spread: float) -> jax.Array:
    """Normal numbers to start a layer from. XLA would compile for half a second for each shape."""
    key = typed_key(key)
    engine = choose_engine(math.prod(shape), HostLimit.ROWS, key)
    return to_device(spread * random_normal(move(key, engine), shape, default_float()))
