"""A Flax Linen module as the parts of a `Network`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import chex
import flax
import jax
import jax.numpy as jnp

from jaxclf._core.loop._conventions import call_parameters, flatten_column, mode_options

_FIX = (
    "Give its `__call__` an argument `train`, and pass `not train` to BatchNorm's "
    "`use_running_average` and Dropout's `deterministic`."
)


def linen_parts(module: Any, variables: Any) -> dict[str, Any]:
    if not isinstance(module, flax.linen.Module):
        raise ValueError(f"`module` must be a Linen module, not a {type(module).__name__}.")
    if not isinstance(variables, Mapping) or "params" not in variables:
        raise ValueError('`variables` must be all that `module.init` gave, with the key "params".')
    state = dict(flax.core.unfreeze(flax.core.freeze(variables)))
    fields = (field.name for field in dataclasses.fields(module))
    if "batch_stats" in state and not mode_options([*call_parameters(module), *fields], True):
        raise ValueError(f"`module` keeps batch statistics, but cannot be told its mode. {_FIX}")
    return {"apply": _Apply(module), "params": state.pop("params"), "state": state}


@dataclasses.dataclass(frozen=True)
class _Apply:
    module: flax.linen.Module

    def __call__(
        self, params: Any, state: Any, x: Any, *, key: chex.PRNGKey, training: bool
    ) -> tuple[jax.Array, Any]:
        fields = (field.name for field in dataclasses.fields(self.module))
        module = self.module.clone(**mode_options(fields, training))
        options = mode_options(call_parameters(module), training)
        # Linen takes any stream that it is not given, such as "dropout", from "params".
        options |= (
            {"mutable": list(state), "rngs": {"params": key}} if training else {"mutable": []}
        )
        try:
            scores, after = module.apply({"params": params, **state}, x, **options)
        except (flax.errors.InvalidRngError, flax.errors.ModifyScopeVariableError) as error:
            raise ValueError(
                f"`module` draws random numbers or changes its state as it infers. {_FIX}"
            ) from error
        except flax.errors.ScopeCollectionNotFound as error:
            raise ValueError("`variables` must hold all that `module.init` gave.") from error
        return flatten_column(scores), _without_sown(state, after)


def _without_sown(old: Any, new: Any) -> Any:
    """The next state. What `sow` gathers grows or changes its shape, and is left behind."""
    if isinstance(old, Mapping):
        return {name: _without_sown(part, new.get(name, part)) for name, part in old.items()}
    before, after = (jax.tree.flatten(jax.tree.map(jnp.shape, each)) for each in (old, new))
    return new if before == after else old
