"""A network's scores: of one batch, and of many rows a part at a time."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import (
    TileCells,
    by_shard,
    is_transformed,
    join_tiles,
    lies_on_cpu,
    row_axes,
    within_shard,
)
from jaxclf._core.base import Array
from jaxclf._core.inputs import StaticFunction
from jaxclf._core.loop import (
    NETWORK_RECIPE,
    Network,
    apply_network,
    cells_per_row,
    count_rows,
    flatten_column,
    keyed_by_class,
)

_MOST_ROWS_AT_ONCE = 1024


def score(
    network: Any, x: Any, row: tuple[int, ...], key: chex.PRNGKey | None = None
) -> tuple[jax.Array, Any]:
    """Scores of shape `(n, *row)` in float32 or wider, and the next state. No key: infer."""
    shape, state = (count_rows(x), *row), None
    if isinstance(network, Network):
        given = jax.random.key(0) if key is None else key
        scores, state = apply_network(network, x, given, training=key is not None)
        scores = flatten_column(scores)
    else:
        scores = _call(network, x)
    if not isinstance(scores, jax.Array | np.ndarray):
        raise ValueError(f"`model` must give an array, not a {type(scores)}. {NETWORK_RECIPE}")
    if (shape == (1,) and not scores.ndim) or shape == (*scores.shape, 1):
        scores = scores.reshape(shape)
    if scores.shape != shape:
        raise ValueError(
            f"`model` must give one score for each {'label' if row else 'row'}, shape {shape}, but "
            f"gave {scores.shape}. Flatten a column with `[:, 0]`."
        )
    return jnp.asarray(scores, np.float32 if scores.itemsize < 4 else None), state


def rows_at_once(x: Any) -> int:
    return min(_MOST_ROWS_AT_ONCE, max(16, TileCells.VALIDATION // cells_per_row(x)))


def score_rows(
    network: Any, x: Any, row: tuple[int, ...], most: int, augment: StaticFunction | None = None
) -> Array:
    """Infer, `most` rows at a time. Host features stay on the host, and go over call by call."""
    count = count_rows(x)
    # A CPU convolves slowly in a compiled loop. An accelerator would wait for Python's.
    size = most if lies_on_cpu(network) else max(most, TileCells.TRANSFER // cells_per_row(x))
    if is_transformed() or row_axes(count) or count <= size:
        return _score_all(network, x, row, most, augment)
    return join_tiles(
        lambda tile: _score_all(network, tile.of(x), row, most, augment), count, size, np
    )


@keyed_by_class
@jax.jit(static_argnums=(2, 3, 4))
def _score_all(
    network: Any, x: Any, row: tuple[int, ...], most: int, augment: StaticFunction | None
) -> jax.Array:
    def infer(network: Any, x: Any) -> jax.Array:
        x = x if augment is None else augment.function(jax.random.key(0), x)
        return score(network, x, row)[0]

    def local(x: Any) -> tuple[tuple, jax.Array]:
        own = within_shard(network)
        return (), join_tiles(lambda tile: infer(own, tile.of(x)), count_rows(x), most)

    count = count_rows(x)
    return infer(network, x) if count <= most else by_shard(local, row_axes(count), x)[1]


def _call(model: Any, x: Any) -> Any:
    try:
        return model(x)
    except Exception as error:
        if type(error).__module__ == "flax.errors" or "requires a key" in str(error):
            raise ValueError(f"`model` failed: {error}\n{NETWORK_RECIPE}") from error
        raise


def check_inference(
    network: Any, x: Any, augment: StaticFunction | None, rows: int | None = None
) -> None:
    """Fail now, and not after the run, if a network cannot infer."""
    if not isinstance(network, Network):
        return
    x = jax.tree.map(lambda array: array[:rows], x)
    if not getattr(network.apply, "may_vary", False) or is_transformed():
        jax.eval_shape(lambda: _try(network, x, 0, augment))
        return
    (first, state), (second, _) = (_try(network, x, seed, augment) for seed in range(2))
    pairs = zip(*map(jax.tree.leaves, ((first, state[1]), (second, network.state[1]))), strict=True)
    if not all(np.array_equal(a, b, equal_nan=True) for a, b in pairs):
        raise ValueError(
            "After `model.eval()`, its call still draws random numbers or changes its state. Let "
            "`eval()` set `deterministic` and `use_running_average`, and do not fix them in the "
            "call. Or say what inference is, with `training.Network`."
        )


@keyed_by_class
@jax.jit(static_argnums=3)
def _try(network: Network, x: Any, seed: int, augment: StaticFunction | None) -> tuple:
    x = x if augment is None else augment.function(jax.random.key(0), x)
    return network.apply(network.params, network.state, x, key=jax.random.key(seed), training=False)
