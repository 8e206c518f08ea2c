"""A network with state and randomness, from any library."""

import dataclasses
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxclf._core.backend import to_device
from jaxclf._core.inputs import LogOddsModel
from jaxclf._core.loop._features import read_feature_tree


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Network(LogOddsModel):
    """A scorer that may keep batch statistics and use dropout. `network(x)` infers.

    Attributes:
        apply: `apply(params, state, x, *, key, training) -> (scores, state)`. `training` is a
            Python bool. When it is False, a row's score must depend on that row alone.
        params: a pytree whose floats are trained. It is what an optax mask is laid over.
        state: a pytree that `apply` alone changes, keeping its shapes.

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
    params: chex.ArrayTree
    state: Any = None

    def __call__(self, x: Any) -> Float[jax.Array, "..."]:
        return apply_network(self, to_device(read_feature_tree(x)), jax.random.key(0), False)[0]

    @classmethod
    def from_linen(cls, module: Any, variables: Any) -> "Network":
        """A Flax Linen module, with the `variables` that its `init` gave.

        An argument or a field named `train`, `training`, `deterministic` or the like is set for
        the mode. `variables["params"]` become `params`, and the other collections `state`.
        """
        from jaxclf._core.loop._linen import linen_parts

        return cls(**linen_parts(module, variables))

    @classmethod
    def from_equinox(cls, model: Any, state: Any = None) -> "Network":
        """An Equinox model of one example, with the `state` that `make_with_state` gave.

        `equinox.combine(network.params, model)` gives the trained model back.
        """
        from jaxclf._core.loop._equinox import equinox_parts

        return cls(**equinox_parts(model, state))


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
