"""What an optimiser's state says, however deeply it is chained, masked or wrapped."""

from typing import Any

import jax
import optax
from optax.contrib import ScheduleFreeState, schedule_free_eval_params

from jaxclf._core.loop._conventions import keyed_by_class


def evaluation_weights(state: optax.OptState, floats: Any) -> Any:
    """A schedule-free optimiser takes its gradients at other weights than those to use."""
    for part in _parts(state, ScheduleFreeState):
        floats = _schedule_free(part.b1, part.z, floats)
    return floats


@keyed_by_class
@jax.jit
def _schedule_free(b1: jax.Array, z: Any, floats: Any) -> Any:
    def is_masked(part: Any) -> bool:
        return isinstance(part, optax.MaskedNode)

    def one(z: Any, y: Any) -> Any:
        if is_masked(z):
            return y
        state = ScheduleFreeState(*[b1] * 4, base_optimizer_state=(), z=z)
        return schedule_free_eval_params(state, y).astype(y.dtype)

    with jax.numpy_dtype_promotion("standard"):
        return jax.tree.map(one, z, floats, is_leaf=is_masked)


def skips_bad_steps(state: optax.OptState) -> bool:
    """Whether the optimiser was built to outlive a gradient that is not finite."""
    accumulating = _parts(state, optax.MultiStepsState)
    guards = _parts(state, (optax.ApplyIfFiniteState, optax.ZeroNansState))
    return bool(guards) or any(part.skip_state for part in accumulating)


def _parts(state: Any, kind: Any) -> list:
    parts = jax.tree.leaves(state, lambda part: isinstance(part, kind))
    return [part for part in parts if isinstance(part, kind)]
