"""A network with state and randomness, from any library."""

import dataclasses
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxclf._core.backend import on_input_device, to_device
from jaxclf._core.base import ArrayTree
from jaxclf._core.faces import Calibration, Faces
from jaxclf._core.frames import encode_for_model
from jaxclf._core.loop._features import Columns, read_feature_tree, table_reader


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Network(Faces):
    """A scorer that may keep batch statistics and use dropout. `network(x)` infers.

    Attributes:
        apply: `apply(params, state, x, *, key, training) -> (scores, state)`. `training` is a
            Python bool. When it is False, a row's score must depend on that row alone.
        params: a pytree whose floats are trained. It is what an optax mask is laid over.
        state: a pytree that `apply` alone changes, keeping its shapes. None means no state.
        calibration: after training, the line from scores to log-odds. Its contents are private.
            None means that the scores are log-odds.
        columns: after training on frames, their column names, by which later frames are read. Its
            contents are private. None reads columns by position.

    >>> import jax, jax.numpy as jnp, optax
    >>> from jaxclf import losses, training
    >>> def apply(params, mean, x, *, key, training):
    ...     if training:
    ...         mean = 0.9 * mean + 0.1 * x.mean(axis=0)
    ...     return (x - mean[None]) @ params, mean
    >>> network = training.Network(apply=apply, params=jnp.zeros(1), state=jnp.zeros(1))
    >>> x, options = [[9.0], [11.0]], {"loss": losses.auc_loss, "optimizer": optax.sgd(0.1)}
    >>> run = training.train(jax.random.key(0), network, x, [0, 1], steps=100, **options)
    >>> print(run.model.state.round(), run.model.predict(x))
    [10.] [False  True]
    """

    apply: Callable[..., tuple[Any, Any]] = dataclasses.field(metadata={"static": True})
    params: ArrayTree
    state: Any = None
    calibration: Calibration | None = None
    columns: Columns | None = None

    @on_input_device
    def __call__(self, x: Any) -> Float[jax.Array, "..."]:
        """The scores of `x` in inference mode, with `training=False`. The state does not change.

        Args:
            x: `(n, ...)` examples, or a pytree of such arrays or frames.

        Returns:
            The scores that `apply` gives, usually of shape `(n,)`.

        Raises:
            ValueError: if a frame lacks a column, or `apply` does not return `(scores, state)`.

        >>> from jaxclf.training import Network
        >>> def apply(params, state, x, *, key, training):
        ...     return params * x[:, 0], state
        >>> print(Network(apply=apply, params=2.0)([[1.0], [3.0]]))
        [2. 6.]
        """
        x = x if self.columns is None else self.columns.arranged(x)
        x = encode_for_model(x, getattr(table_reader(self.params, x), "encoder", None))
        return apply_network(self, to_device(read_feature_tree(x)), jax.random.key(0), False)[0]

    @classmethod
    def from_linen(cls, module: Any, variables: Any) -> "Network":
        """Wrap a Flax Linen module as a `Network`, for `train` and `train_stream`.

        An argument or a field named `train`, `training`, `deterministic` or the like is set for
        the mode. `variables["params"]` become `params`, and the other collections `state`.

        Args:
            module: a Linen module that maps `(n, ...)` examples to `(n,)` or `(n, 1)` scores.
            variables: all that `module.init` gave.

        Returns:
            A `Network`.

        Raises:
            ValueError: if `module` is not a Linen module, `variables` lacks "params", or the module
                keeps batch statistics but cannot be told its mode.

        >>> import flax.linen as nn, numpy as np
        >>> from jaxclf.training import Network
        >>> variables = {"params": {"kernel": np.ones((2, 1), np.float32)}}
        >>> print(Network.from_linen(nn.Dense(1, use_bias=False), variables)([[1.0, 2.0]]))
        [3.]
        """
        from jaxclf._core.loop._linen import linen_parts

        return cls(**linen_parts(module, variables))

    @classmethod
    def from_equinox(cls, model: Any, state: Any = None) -> "Network":
        """Wrap an Equinox model as a `Network`, for `train` and `train_stream`.

        `equinox.combine(network.params, model)` gives the trained model back.

        Args:
            model: an Equinox module that scores one example. It is mapped over the batch.
            state: what `equinox.nn.make_with_state` gave beside the model, or None if it keeps no
                state.

        Returns:
            A `Network`.

        Raises:
            ValueError: if `model` is not an Equinox module, or keeps state and none is given.

        >>> import equinox, jax
        >>> from jaxclf.training import Network
        >>> model = equinox.nn.Linear(2, "scalar", key=jax.random.key(0))
        >>> Network.from_equinox(model)([[1.0, 2.0], [3.0, 4.0]]).shape
        (2,)
        """
        from jaxclf._core.loop._equinox import equinox_parts

        return cls(**equinox_parts(model, state))


def came_from_nnx(network: Any) -> bool:
    return isinstance(network, Network) and hasattr(network.apply, "module_of")


def apply_network(
    network: Network, x: Any, key: chex.PRNGKey, training: bool
) -> tuple[jax.Array, Any]:
    """The scores, and the next state in the dtypes of the last."""
    result = network.apply(network.params, network.state, x, key=key, training=training)
    if not isinstance(result, tuple) or len(result) != 2:
        raise ValueError("A network's `apply` must return `(scores, state)`, even if that is None.")
    scores, state = result
    if not training:
        return scores, network.state
    before, after = (jax.tree.map(jnp.shape, each) for each in (network.state, state))
    if jax.tree.flatten(before) != jax.tree.flatten(after):
        raise ValueError(
            f"A network's `apply` must return a state like the one that it got, with shapes "
            f"{before}, but gave {after}. Pass the first one as `Network(state=)`."
        )
    return scores, with_dtypes_of(network.state, state)


def with_dtypes_of(old: Any, new: Any) -> Any:
    """A loop's state may not widen, as bfloat16 does when it meets float32."""

    def cast(old: jax.Array, new: jax.Array) -> jax.Array:
        return new if getattr(new, "dtype", None) == old.dtype else jnp.asarray(new, old.dtype)

    return jax.tree.map(cast, old, new)
