"""From the solver's optimum back to the user's units."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxclf._core.backend import is_traced, to_device, totals
from jaxclf._core.base import Array, Fit, Reason, warn_unconverged
from jaxclf._core.design import Scaled
from jaxclf._core.faces import RAN_AWAY
from jaxclf._core.inputs import nan_unless, refuse_far_origin, times_scale
from jaxclf._core.solver import Iterate, first_reason, is_spoilt, keeps_its_digits, make_fit
from jaxclf.scorers._linear._model import Linear

FAILURES = {
    Reason.MAX_STEPS: "it ran out of steps. Raise `max_steps`; if that fails too, raise `l2`.",
    Reason.SEPARATION: (
        "the data show separation. Some direction parts rows of one class from all of the other, "
        "so no finite optimum exists. Set `l2` > 0."
    ),
    Reason.RAN_AWAY: f"{RAN_AWAY} If they are right, raise `l2`.",
    Reason.ROUNDING: (
        "rounding errors stopped it. If columns are nearly collinear or the data near separation, "
        "raise `l2` or switch x64 on. If a cell or a weight is a billion times the rest, clip it. "
        "A loss with a kink must take `smoothing=` and pass it on."
    ),
}


class Solution(NamedTuple):
    coef: Float[Array, " d"]
    centre: Float[Array, " d"]
    score_at_centre: Float[Array, ""]
    objective: Float[Array, ""]
    steps: Int[Array, ""]
    reason: Int[Array, ""]

    @classmethod
    def of(cls, data: Scaled, end: Iterate, objective: Array, valid: Array) -> "Solution":
        theta = nan_unless(end.theta, valid)
        return cls(
            coef=theta[:-1] / data.design.scale,
            centre=data.design.centre,
            score_at_centre=theta[-1],
            objective=nan_unless(objective, valid) * data.unit.astype(theta.dtype),
            steps=end.steps,
            reason=end.status,
        )


def as_fit(
    name: str, solution: Solution, origin: Array, scale: Any, advice: str = "", **more: Any
) -> Fit[Linear]:
    """Go back to the user's `scale` of weights and, if untraced, warn of a failure."""
    if not is_traced(solution) and (usual := FAILURES.get(Reason(int(solution.reason)))):
        warn_unconverged(f"{name} did not converge: {advice or usual}")
    model, reason = as_linear(solution, origin)
    return make_fit(model, reason, solution.steps, times_scale(solution.objective, scale), **more)


def with_fields(fit: Fit[Linear], **fields: Any) -> Fit[Linear]:
    return dataclasses.replace(fit, model=dataclasses.replace(fit.model, **fields))


def as_linear(solution: Solution, origin: Array) -> tuple[Linear, Array]:
    """A model, or a stack with one centre, at the user's origin; and why its fit stopped."""
    coef, reason, far = solution.coef, solution.reason, False
    if is_traced(solution):
        centre = solution.centre + origin.astype(coef.dtype)
        terms = coef * jnp.broadcast_to(centre, coef.shape)
        at_centre, size = jnp.vectorize(totals, signature="(d),(d)->(),()")(terms, abs(terms))
        spoilt = (reason == Reason.CONVERGED) & (is_spoilt(size, centre.dtype) | jnp.isnan(size))
        reason = first_reason(True, (spoilt, Reason.ROUNDING), otherwise=reason)
        intercept = solution.score_at_centre - at_centre
    else:
        centre, exact = np.asarray(solution.centre, float) + origin, np.asarray(coef, float)
        converged = np.abs(exact[np.asarray(reason) == Reason.CONVERGED])
        refuse_far_origin("x", centre, converged.max(axis=0, initial=0))
        intercept = np.asarray(solution.score_at_centre, float) - exact @ centre
        far = bool(is_spoilt(abs(exact) @ abs(centre), np.float32).any())
        if keeps_its_digits(intercept):
            intercept = to_device(np.asarray(intercept, coef.dtype))
    return Linear(coef=to_device(coef), intercept=intercept, needs_float64=far), reason
