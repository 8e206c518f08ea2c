"""Any callable pytree under an optax optimiser."""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxclf._core.backend import as_loop_state, is_float

_RECIPE = """Wrap a function and its arrays in `jax.tree_util.Partial`:
    Flax:     Partial(lambda params, x: network.apply(params, x)[:, 0], params)
    Equinox:  arrays, rest = equinox.partition(network, equinox.is_array)
              Partial(lambda arrays, x: jax.vmap(equinox.combine(arrays, rest))(x), arrays)"""


def check_network(name: str, network: Any) -> None:
    for path, leaf in jax.tree.leaves_with_path(network):
        if not isinstance(leaf, jax.Array | np.ndarray | np.number | float):
            raise ValueError(
                f"`{name}` must be a pytree of arrays, but `{name}{jax.tree_util.keystr(path)}` "
                f"is a {type(leaf).__name__}. {_RECIPE}"
            )
    if not callable(network):
        raise ValueError(f"`{name}` must be callable, but is a {type(network).__name__}. {_RECIPE}")


def check_optimizer(name: str, optimizer: Any) -> optax.GradientTransformation:
    if isinstance(optimizer, optax.MultiSteps):
        return optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)
    if not isinstance(optimizer, optax.GradientTransformation):
        raise ValueError(f"`{name}` must be such as `optax.adam(1e-3)`, not {optimizer!r}.")
    return optimizer


class Learner(NamedTuple):
    """A network and its optimiser's state. Only its float arrays are trained."""

    network: Any
    optimizer_state: Any

    @classmethod
    def start(cls, network: Any, optimizer: optax.GradientTransformation) -> "Learner":
        network = as_loop_state(network)
        return cls(network, _initialise(optimizer, _floats(network)))

    def check_resumes(self, name: str, network: Any, optimizer: Any) -> None:
        def shapes(tree: Any) -> list:
            return [jnp.shape(leaf) for leaf in jax.tree.leaves(tree)]

        fresh = jax.eval_shape(lambda: optimizer.init(_floats(self.network)))
        layouts = {jax.tree.structure(state) for state in (fresh, self.optimizer_state)}
        if len(layouts) > 1 or shapes((network, fresh)) != shapes(self):
            raise ValueError(f"`state` comes from a run with another `{name}` or optimiser.")

    def descend(
        self, optimizer: optax.GradientTransformation, loss: Callable[[Any], tuple[jax.Array, Any]]
    ) -> tuple["Learner", jax.Array, Any]:
        """One step down `loss(network) -> (value, extra)`. Also returns those two."""

        def whole(floats: Any) -> Any:
            return jax.tree.map(lambda old, new: old if new is None else new, self.network, floats)

        floats = _floats(self.network)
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
        return Learner(whole(optax.apply_updates(floats, updates)), state), value, extra


@jax.jit(static_argnums=0)
def _initialise(optimizer: optax.GradientTransformation, floats: chex.ArrayTree) -> optax.OptState:
    """One small program, where eager JAX would compile one for each shape."""
    return optimizer.init(floats)


def _floats(network: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf if is_float(leaf) else None, network)
