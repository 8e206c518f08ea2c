"""How a solve ended, as the `Fit` that users get."""

import dataclasses
from typing import Any, TypeVar

import numpy as np

from jaxclf._core.backend import namespace, to_device
from jaxclf._core.base import Array, Fit, Reason

Model = TypeVar("Model")


def first_reason(
    valid: Any, *failures: tuple[Any, Reason], otherwise: Any = Reason.CONVERGED
) -> Array:
    """INVALID_INPUT unless `valid`; else the reason beside the first condition that holds."""
    xp = namespace(valid, failures, otherwise)
    reason = xp.asarray(otherwise, np.int32)
    for happened, failure in reversed(failures):
        reason = xp.where(happened, np.int32(failure), reason)
    return xp.where(valid, reason, np.int32(Reason.INVALID_INPUT))


def make_fit(
    model: Model, reason: Array, steps: Array, objective: Array, **more: Any
) -> Fit[Model]:
    """All but the model become JAX arrays."""
    fields = {"converged": reason == Reason.CONVERGED, "reason": reason, "steps": steps}
    return Fit(model=model, **to_device(fields | {"objective": objective} | more))


def cut_short(fit: Fit[Model]) -> Fit[Model]:
    """An untraced fit that Ctrl-C stopped, unless it had ended for another reason."""
    if np.asarray(fit.reason) != Reason.MAX_STEPS:
        return fit
    return dataclasses.replace(fit, reason=to_device(np.int32(Reason.INTERRUPTED)))
