"""How a solve ended, as the `Fit` that users get."""

import dataclasses
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np

from jaxclf._core.backend import namespace, to_device
from jaxclf._core.base import Array, Fit, Reason

Model = TypeVar("Model")

_MOST_ROUNDING = 0.02
"""A score that rounding might move by more than this is of no use, unless it is far from 0."""


def first_reason(
    valid: Any, *failures: tuple[Any, Reason], otherwise: Any = Reason.CONVERGED
) -> Array:
    """INVALID_INPUT unless `valid`; else the reason beside the first condition that holds."""
    xp = namespace(valid, failures, otherwise)
    reason = xp.asarray(otherwise, np.int32)
    for happened, failure in reversed(failures):
        reason = xp.where(happened, np.int32(failure), reason)
    return xp.where(valid, reason, np.int32(Reason.INVALID_INPUT))


def is_spoilt(size: Array, dtype: Any, scores: Any = 0) -> Array:
    """Whether floats of this dtype spoil `scores` that are sums of terms of this total `size`."""
    xp = namespace(size, scores)
    allowed = _MOST_ROUNDING * xp.maximum(1, abs(scores) / 16)
    return xp.abs(size) * float(jnp.finfo(dtype).eps) > allowed


def keeps_its_digits(intercept: Array) -> bool:
    """Whether rounding it to float32 moves scores by less than 1e-5."""
    return bool((np.abs(intercept) < 256).all())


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
