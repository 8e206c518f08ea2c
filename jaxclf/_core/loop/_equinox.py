"""An Equinox model as the parts of a `Network`."""

import dataclasses
from typing import Any

import chex
import equinox as eqx
import jax

from jaxclf._core.loop._conventions import call_parameters, flatten_column, mode_options
from jaxclf._core.loop._features import count_rows


def equinox_parts(model: Any, state: Any) -> dict[str, Any]:
    if not isinstance(model, eqx.Module):
        raise ValueError(f"`model` must be an Equinox module, not a {type(model).__name__}.")
    if state is None and _layers(model, eqx.nn.StateIndex):
        raise ValueError(
            "`model` keeps state, such as batch statistics. Pass both of what "
            "`equinox.nn.make_with_state(Model)(...)` gives."
        )
    names = {layer.axis_name for layer in _layers(model, eqx.nn.BatchNorm)}
    arrays, rest = eqx.partition(model, eqx.is_array)
    leaves, structure = jax.tree.flatten(rest)
    apply = _Apply(structure, tuple(leaves), names.pop() if len(names) == 1 else "batch")
    return {"apply": apply, "params": arrays, "state": state}


def _layers(model: Any, kind: type) -> list:
    leaves = jax.tree.leaves(model, lambda part: isinstance(part, kind))
    return [leaf for leaf in leaves if isinstance(leaf, kind)]


@dataclasses.dataclass(frozen=True)
class _Apply:
    structure: Any
    constants: tuple
    """The leaves that are not arrays, such as activation functions."""
    axis_name: Any

    def __call__(
        self, params: Any, state: Any, x: Any, *, key: chex.PRNGKey, training: bool
    ) -> tuple[jax.Array, Any]:
        model = eqx.combine(params, jax.tree.unflatten(self.structure, self.constants))
        model, names = eqx.nn.inference_mode(model, not training), call_parameters(model)

        def one(x: Any, state: Any, key: chex.PRNGKey) -> tuple[jax.Array, Any]:
            options = mode_options(names, training) | ({"key": key} if "key" in names else {})
            if state is None:
                return model(x, **options), None
            if "state" in names:
                return model(x, state=state, **options)
            return model(x, state, **options)

        over_rows = jax.vmap(one, (0, None, 0), (0, None), axis_name=self.axis_name)
        # An Equinox state may be used only once, so the model gets a copy.
        state = jax.tree.map(lambda leaf: leaf, state)
        scores, state = over_rows(x, state, jax.random.split(key, count_rows(x)))
        return flatten_column(scores), state
