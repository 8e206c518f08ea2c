"""A small fully connected network."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import (
    HostLimit,
    TileCells,
    choose_engine,
    default_float,
    is_sharded,
    is_traced,
    is_transformed,
    move,
    namespace,
    on_input_device,
    program,
    random_normal,
    split_key,
    to_device,
    typed_key,
)
from jaxclf._core.base import Array, Queries, sigmoid
from jaxclf._core.faces import Calibration, Faces
from jaxclf._core.inputs import check_choice, check_count, check_key, read_features, require_finite
from jaxclf._core.loop import Columns
from jaxclf.scorers._tables import by_rows

MOST_WEIGHTS, _MOST_LAYERS = 2**28, 1000

_ACTIVATIONS: dict[str, Callable[[Any], Array]] = {
    "relu": jax.nn.relu,
    "leaky_relu": partial(jax.nn.leaky_relu, negative_slope=0.2),
    "gelu": jax.nn.gelu,
    "tanh": jnp.tanh,
}
_HOST_ACTIVATIONS: dict[str, Callable[[Any], Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.maximum(x, 0.2 * x),
    "gelu": lambda x: x * sigmoid((8 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)),
    "tanh": np.tanh,
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class MLP(Faces):
    """A multilayer perceptron: layers `x @ weights[i] + biases[i]`, with an activation between.

    `init_mlp` makes one, and `training.train` trains it.

    Attributes:
        weights: `(inputs, outputs)` for each layer. The last is `(inputs,)` if a row gets one
            score.
        biases: `(outputs,)` for each layer. The last is `()` if a row gets one score.
        activation: "relu", "leaky_relu" (slope 0.2), "gelu" or "tanh".
        calibration: after training, the line from scores to log-odds. Its contents are private.
            None means that the scores are log-odds.
        columns: after training on a frame, its column names, by which later frames are read. Its
            contents are private. None reads columns by position.

    >>> import jax
    >>> from jaxclf.scorers import init_mlp
    >>> [layer.shape for layer in init_mlp(jax.random.key(0), inputs=3, hidden=8).weights]
    [(3, 8), (8,)]
    """

    weights: tuple[jax.Array, ...]
    biases: tuple[jax.Array, ...]
    activation: str = dataclasses.field(metadata={"static": True})
    calibration: Calibration | None = None
    columns: Columns | None = None

    @on_input_device
    def __call__(self, x: Queries) -> Float[jax.Array, "..."]:
        """The network's scores. No activation follows the last layer.

        Args:
            x: `(..., inputs)` features, or a frame.

        Returns:
            Shape `(...)`, or `(..., outputs)` if `init_mlp` was given `outputs`.

        Raises:
            ValueError: if this is a stack of networks, or `x` has the wrong columns or is not
                finite. Under `jit` the values are not checked, and NaN gives NaN.

        >>> import jax
        >>> from jaxclf.scorers import init_mlp
        >>> print(init_mlp(jax.random.key(0), inputs=2)([[0.0, 0.0]]))
        [0.]
        """
        if self.weights[0].ndim > 2:
            raise ValueError("This is a stack of networks. Call `jax.vmap(lambda m: m(x))(stack)`.")
        x = x if self.columns is None else self.columns.arranged(x)
        x = read_features(x, len(self.weights[0]))
        if not is_traced(x):
            require_finite(x)
        dtype = jax.dtypes.canonicalize_dtype(self.weights[0].dtype)
        units = sum(biases.size for biases in self.biases)
        if is_transformed() or is_sharded((self, x)):
            return _forward(to_device(self), jnp.asarray(x, dtype))
        # NumPy has no fast products of 16-bit floats.
        work = math.prod(x.shape[:-1]) * units if dtype.itemsize >= 4 else np.inf
        with np.errstate(over="ignore"):
            rows = x.reshape(-1, x.shape[-1]).astype(dtype)
        scores = _in_tiles(*move((self, rows), choose_engine(work, HostLimit.SCORES, self, x)))
        return to_device(scores.reshape(x.shape[:-1] + scores.shape[1:]))


def _forward(network: MLP, values: Array) -> Any:
    xp = namespace(network, values)
    activation = (_HOST_ACTIVATIONS if xp is np else _ACTIVATIONS)[network.activation]
    for layer, weights in enumerate(network.weights):
        values = (activation(values) if layer else values) @ weights
        values += xp.broadcast_to(network.biases[layer], values.shape)
    return values


@program()
def _in_tiles(network: MLP, rows: Array) -> Array:
    """A table's hidden layers are many times its size."""
    units = sum(biases.size for biases in network.biases)

    def run(most: int) -> Array:
        return by_rows(lambda tile: _forward(network, tile.of(rows)), rows, most)

    return TileCells.TABLE_SCORES.tile(lambda cells: cells // units, run, namespace(rows))


def init_mlp(
    key: chex.PRNGKey,
    *,
    inputs: int,
    hidden: int | Sequence[int] = (64, 64),
    outputs: int | None = None,
    activation: str = "relu",
) -> MLP:
    """An untrained network, with weights drawn from N(0, 1 / fan-in) and biases of 0.

    Args:
        key: a JAX random key.
        inputs: the number of columns. They should be standardised.
        hidden: the width of each hidden layer.
        outputs: by default each row gets one score, `(..., inputs) -> (...)`. With a number, it
            gets that many: `(..., outputs)`.
        activation: "relu", "leaky_relu" (slope 0.2), "gelu" or "tanh".

    Returns:
        An `MLP`, for `training.train`.

    Raises:
        ValueError: if `key` is not one random key, a size is not a whole number above 0, the
            network would have over 2^28 weights or 1,000 layers, or `activation` is unknown.

    >>> import jax
    >>> from jaxclf.scorers import init_mlp
    >>> init_mlp(jax.random.key(0), inputs=3, hidden=(8,))([[1, 2, 3], [4, 5, 6]]).shape
    (2,)
    """
    check_key(key)
    check_choice("activation", activation, _ACTIVATIONS)
    shapes = layer_shapes(inputs, hidden, outputs)
    key, dtype = typed_key(key), default_float()
    engine = choose_engine(sum(map(math.prod, shapes)), HostLimit.ROWS, key)
    layers = zip(split_key(move(key, engine), len(shapes)), shapes, strict=True)
    weights = tuple(random_normal(own, shape, dtype) / shape[0] ** 0.5 for own, shape in layers)
    biases = tuple(np.zeros(shape[1:], dtype) for shape in shapes)
    return MLP(weights=to_device(weights), biases=to_device(biases), activation=activation)


def layer_shapes(inputs: Any, hidden: Any, outputs: Any) -> list[tuple[int, ...]]:
    """Each size may take what weights the layers before it have left."""
    if isinstance(hidden, Sequence):
        check_count("len(hidden)", len(hidden), least=0, most=_MOST_LAYERS)
    sizes = [("hidden", width) for width in np.ravel(hidden).tolist()]
    sizes += [] if outputs is None else [("outputs", outputs)]
    fan_in, left = check_count("inputs", inputs, most=MOST_WEIGHTS // 64), MOST_WEIGHTS
    shapes: list[tuple[int, ...]] = []
    for name, size in sizes:
        width = check_count(name, size, most=max(1, left // (fan_in + 2)))
        shapes.append((fan_in, width))
        fan_in, left = width, left - fan_in * width
    return [*shapes, (fan_in,)] if outputs is None else shapes
