"""How a solve ended, as the `Fit` that users get."""

from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np

from jaxclf._core.base import Array, Fit, Reason

Model = TypeVar("Model")


def first_reason(
    valid: Any, *failures: tuple[Any, Reason], otherwise: Any = Reason.CONVERGED
) -> Array:
    """INVALID_INPUT unless `valid`; else the reason beside the first condition that holds."""
    reason = jnp.asarray(otherwise, np.int32)
    for happened, failure in reversed(failures):
        reason = jnp.where(happened, np.int32(failure), reason)
    return jnp.where(valid, reason, np.int32(Reason.INVALID_INPUT))


def make_fit(
    model: Model, reason: Array, steps: Array, objective: Array, **more: Any
) -> Fit[Model]:
    converged = reason == Reason.CONVERGED
    return Fit(
        model=model, converged=converged, reason=reason, steps=steps, objective=objective, **more
    )
