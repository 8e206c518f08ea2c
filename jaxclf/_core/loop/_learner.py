"""Any callable pytree under an optax optimiser."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxclf._core.backend import is_float, to_device
from jaxclf._core.faces import Calibration
from jaxclf._core.loop._conventions import keyed_by_class
from jaxclf._core.loop._network import Network, with_dtypes_of
from jaxclf._core.loop._optax import evaluation_weights, skips_bad_steps, with_labels_as_data

NETWORK_RECIPE = """Wrap a function and its arrays in `jax.tree_util.Partial`. To train a network,
with any dropout and batch statistics, pass:
    Flax NNX:    the module itself
    Flax Linen:  training.Network.from_linen(module, variables)
    Equinox:     training.Network.from_equinox(model, state)
    Any other:   training.Network(apply=, params=, state=)"""


def check_network(name: str, network: Any) -> None:
    numbers = (int, float) if isinstance(network, Network) else float
    for path, leaf in jax.tree.leaves_with_path(network):
        if not isinstance(leaf, (jax.Array, np.ndarray, np.number, numbers)):
            raise ValueError(
                f"`{name}` must be a pytree of arrays, but `{name}{jax.tree_util.keystr(path)}` "
                f"is a {type(leaf).__name__}. {NETWORK_RECIPE}"
            )
    if not callable(function := network.apply if isinstance(network, Network) else network):
        raise ValueError(
            f"`{name}` must be callable, but is a {type(function).__name__}. {NETWORK_RECIPE}"
        )


def check_optimizer(name: str, optimizer: Any) -> optax.GradientTransformation:
    if isinstance(optimizer, optax.MultiSteps):
        return optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)
    if not isinstance(optimizer, optax.GradientTransformation):
        raise ValueError(f"`{name}` must be such as `optax.adam(1e-3)`, not {optimizer!r}.")
    return with_labels_as_data(optimizer)


def as_loop_state(tree: Any) -> Any:
    """JAX arrays without weak types, which would change in a loop's first step."""

    def strengthen(leaf: jax.Array) -> jax.Array:
        return leaf.astype(leaf.dtype) if getattr(leaf, "weak_type", False) else leaf

    return jax.tree.map(strengthen, to_device(tree))


class Learner(NamedTuple):
    """A network and its optimiser's state."""

    network: Any
    optimizer_state: Any

    @classmethod
    def start(cls, network: Any, optimizer: optax.GradientTransformation) -> "Learner":
        network = as_loop_state(network)
        return cls(network, _initialise(optimizer, trained_part(network)))

    @property
    def skips_bad_steps(self) -> bool:
        """If so, a loss that is not finite does not end the run."""
        return skips_bad_steps(self.optimizer_state)

    def evaluated(self) -> Any:
        """The network to validate and to use."""
        floats = trained_part(self.network)
        better = evaluation_weights(self.optimizer_state, floats)
        return self.network if better is floats else _with_trained_part(self.network, better)

    def check_resumes(self, name: str, network: Any, optimizer: Any) -> None:
        def shapes(tree: Any) -> list:
            return [jnp.shape(leaf) for leaf in jax.tree.leaves(tree)]

        fresh = jax.eval_shape(lambda: optimizer.init(trained_part(self.network)))
        layouts = {jax.tree.structure(state) for state in (fresh, self.optimizer_state)}
        given, own = (uncalibrated(each) for each in (network, self.network))
        if len(layouts) > 1 or shapes((given, fresh)) != shapes((own, self.optimizer_state)):
            raise ValueError(
                f"`state` comes from a run with another `{name}` or optimiser. Go on from that "
                "run's own `model`, with the optimiser that it had."
            )

    def descend(
        self, optimizer: optax.GradientTransformation, loss: Callable[[Any], tuple[jax.Array, Any]]
    ) -> tuple["Learner", jax.Array, Any]:
        """One step down `loss(network) -> (value, extra)`. Also returns those two."""

        whole = functools.partial(_with_trained_part, self.network)
        floats = trained_part(self.network)
        (value, extra), gradient = jax.value_and_grad(lambda f: loss(whole(f)), has_aux=True)(
            floats
        )
        # optax mixes dtypes and ranks, which the caller may have forbidden in their own code.
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            updates, state = optax.with_extra_args_support(optimizer).update(
                gradient,
                self.optimizer_state,
                floats,
                value=value,
                grad=gradient,
                value_fn=lambda floats: loss(whole(floats))[0],
            )
        state = with_dtypes_of(self.optimizer_state, state)
        return Learner(whole(optax.apply_updates(floats, updates)), state), value, extra


@keyed_by_class
@jax.jit(static_argnums=0)
def _initialise(optimizer: optax.GradientTransformation, floats: chex.ArrayTree) -> optax.OptState:
    """One small program, where eager JAX would compile one for each shape."""
    return optimizer.init(floats)


def uncalibrated(network: Any) -> Any:
    """A calibration is no parameter, and holds only for the weights that it was fitted to."""
    if isinstance(getattr(network, "calibration", None), Calibration):
        return dataclasses.replace(network, calibration=None)
    return network


def trained_part(network: Any) -> Any:
    """The model, or the `params` of a `Network`, with None for all that is not a float."""
    params = network.params if isinstance(network, Network) else network
    return jax.tree.map(lambda leaf: leaf if _is_trained(leaf) else None, params)


def _is_trained(leaf: Any) -> bool:
    return isinstance(leaf, float) or (hasattr(leaf, "dtype") and is_float(leaf))


def _with_trained_part(network: Any, floats: Any) -> Any:
    if isinstance(network, Network):
        return dataclasses.replace(network, params=_with_trained_part(network.params, floats))
    return jax.tree.map(lambda old, new: old if new is None else new, network, floats)
