"""A small fully connected network."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxclf._core.backend import is_traced
from jaxclf._core.base import Queries
from jaxclf._core.inputs import (
    LogOddsModel,
    check_choice,
    check_count,
    check_key,
    read_features,
    require_finite,
)

_ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": jax.nn.relu,
    "leaky_relu": partial(jax.nn.leaky_relu, negative_slope=0.2),
    "gelu": jax.nn.gelu,
    "tanh": jnp.tanh,
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class MLP(LogOddsModel):
    """Layers `x @ weights[i] + biases[i]`, with the `activation` between them."""

    weights: tuple[jax.Array, ...]
    biases: tuple[jax.Array, ...]
    activation: str = dataclasses.field(metadata={"static": True})

    def __call__(self, x: Queries) -> Float[jax.Array, "..."]:
        if self.weights[0].ndim > 2:
            raise ValueError("This is a stack of networks. Call `jax.vmap(lambda m: m(x))(stack)`.")
        x = read_features(x, len(self.weights[0]))
        if not is_traced(x):
            require_finite(x)
        values = jnp.asarray(x, self.weights[0].dtype)
        for layer, (weights, biases) in enumerate(zip(self.weights, self.biases, strict=True)):
            values = _ACTIVATIONS[self.activation](values) if layer else values
            values = values @ weights + jax.lax.broadcast(biases, values.shape[:-1])
        return values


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

    >>> import jax
    >>> from jaxclf.scorers import init_mlp
    >>> init_mlp(jax.random.key(0), inputs=3, hidden=(8,))([[1, 2, 3], [4, 5, 6]]).shape
    (2,)
    """
    check_key(key)
    check_choice("activation", activation, _ACTIVATIONS)
    inner = np.ravel(hidden).tolist()
    widths = [check_count("inputs", inputs), *(check_count("hidden", width) for width in inner)]
    last = (widths[-1],) if outputs is None else (widths[-1], check_count("outputs", outputs))
    shapes = [*itertools.pairwise(widths), last]
    keys = jax.random.split(key, len(shapes))
    return MLP(
        weights=tuple(
            jax.random.normal(k, s) / s[0] ** 0.5 for k, s in zip(keys, shapes, strict=True)
        ),
        biases=tuple(jnp.zeros(shape[1:]) for shape in shapes),
        activation=activation,
    )
